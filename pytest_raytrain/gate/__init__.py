"""Rounds, their statistics, and the judge. Pure: no files, Ray, torch or pytest."""
