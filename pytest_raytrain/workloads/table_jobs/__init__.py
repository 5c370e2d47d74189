"""The transform suite: its case, its tables, its jobs and the check of their output."""
