"""Scripts for developers. Run one from the repository root, as `python -m tools.NAME`."""
