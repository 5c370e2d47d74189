"""Running tests on two sides in turn: against a ref or a Python, in a replay, or to bisect."""
