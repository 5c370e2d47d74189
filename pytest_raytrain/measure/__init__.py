"""Timed rounds, and what the machine did during them."""
