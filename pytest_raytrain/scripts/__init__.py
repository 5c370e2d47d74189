"""Measures a script without any edit to it."""
