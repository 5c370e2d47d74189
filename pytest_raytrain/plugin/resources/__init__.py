"""What the fixtures start or prepare for a test."""
