"""Labelled images: reading them in every common form, scoring a model on them, and clustering their boxes."""
