"""Whether `raytrain run` is right about ordinary scripts, and what it costs."""
