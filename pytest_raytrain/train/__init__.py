"""Trainers that fit the cluster, cannot hang, and are measured from inside."""
