"""Every private import of Ray, and every patch. Each belongs to a `Feature` that can be lost."""
