"""The tabular workloads: their generated rows, their shuffling and their embedding model."""
