"""Frames through a model, and whole jobs."""
