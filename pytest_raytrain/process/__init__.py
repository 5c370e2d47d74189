"""Owning child processes, and interrupting our own."""
