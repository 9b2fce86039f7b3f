"""Shares the datasets' model and images."""

from tests.datasets.conftest import grid  # noqa: F401
