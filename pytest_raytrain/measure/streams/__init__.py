"""One long iteration, cut into rounds while it runs."""
