"""What is measured and stored: rounds, runs and results, and their plain figures."""
