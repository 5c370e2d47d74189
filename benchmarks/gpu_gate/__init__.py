"""The gate's verdicts on work that a GPU bounds."""
