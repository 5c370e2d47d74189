"""How fast images can come, from the reference loader to the limit of the machine."""
