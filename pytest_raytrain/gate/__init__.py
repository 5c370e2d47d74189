"""The statistics, from measurements to a verdict. It is pure, and returns data."""
