"""From a measurement to a whole result: judging it, explaining it, and saving it."""
