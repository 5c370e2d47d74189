"""Whether a failure names the function, and the stage, that was slowed."""
