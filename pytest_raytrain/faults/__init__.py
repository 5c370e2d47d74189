"""Injecting faults into a fit, and auditing its recovery."""
