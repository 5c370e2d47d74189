"""The sample training loop, its loaders, and what it asks of a task."""
