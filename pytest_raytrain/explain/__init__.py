"""Stages, causes, hot spots, predictions and trends. It is pure, and returns data."""
