"""A test's inputs: the project's files and the installed packages that it reached."""
