"""A test's inputs: the project's files that count for it, and the installed packages."""
