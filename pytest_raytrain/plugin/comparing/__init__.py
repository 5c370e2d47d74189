"""Comparing with other code, in the run that controls it and in each side."""
