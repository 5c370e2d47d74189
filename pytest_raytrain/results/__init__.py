"""Results and baselines, and their files."""
