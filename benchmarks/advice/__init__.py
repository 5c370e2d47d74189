"""Whether the named limit, the predicted rate and the best case of a ranking are right."""
