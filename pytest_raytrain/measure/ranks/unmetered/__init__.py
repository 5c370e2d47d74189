"""This package measures a train function that has no `metered`."""
