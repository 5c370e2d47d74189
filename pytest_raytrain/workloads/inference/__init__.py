"""The batch inference suite's case, and its job."""
