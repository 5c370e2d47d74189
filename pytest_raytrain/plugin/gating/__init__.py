"""A measured test's path, from its baseline to its verdict."""
