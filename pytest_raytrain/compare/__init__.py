"""Two sides in turn: against a ref or a Python, in a replay, to bisect or to rank."""
