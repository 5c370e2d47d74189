"""This package takes timed rounds, and reads what the machine did during them."""
