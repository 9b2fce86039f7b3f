"""Structured pruning: a cfg with fewer filters, and the weights that make it answer as the original does."""
