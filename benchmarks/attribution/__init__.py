"""Whether a failure names the stage that was slowed."""
