"""Steady jobs: a pool whose rate is known, and an embedding job with a real model."""
