"""Injects faults into a fit, and audits its recovery."""
