"""Other versions of packages: which ones, getting them, and finding one that is slower."""
