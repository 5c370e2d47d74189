"""Measuring a train function that has no `metered`."""
