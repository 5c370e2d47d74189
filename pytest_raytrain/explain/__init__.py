"""Stages, causes, hot spots and trends. It is pure, and returns data."""
