"""Learns a line from noisy sensor readings."""
