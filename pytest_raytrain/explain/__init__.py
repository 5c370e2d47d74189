"""Stages, causes, hot spots, predictions and trends. The package is pure, and returns data."""
