"""A copy of the project, and what code that runs in it may write."""
