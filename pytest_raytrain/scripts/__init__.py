"""Measuring a script as it is."""
