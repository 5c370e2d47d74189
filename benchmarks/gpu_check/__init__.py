"""Everything that needs a GPU, in the few minutes for which one may be at hand."""
