"""Labelled images: reading every common label format, checking it, clustering its boxes and scoring against it."""
