"""Counts the work that torch does, in whichever process runs it."""
