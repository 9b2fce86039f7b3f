"""A model on a dataset: its scores as tables, plots and a report."""
