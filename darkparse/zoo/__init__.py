"""From what a user typed to a loaded body."""
