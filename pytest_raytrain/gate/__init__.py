"""The data model, the statistics and baseline files. No Ray, torch or pytest."""
