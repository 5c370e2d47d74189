"""Working with pytest-benchmark, pytest-timeout and xdist."""
