"""What only a cluster that was already running needs."""
