"""A Ray cluster on two hosts that this machine pretends to be, and a comparison on it."""
