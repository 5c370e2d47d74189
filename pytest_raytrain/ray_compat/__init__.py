"""This package has every private import of Ray, and every patch. Each belongs to a `Feature`."""
