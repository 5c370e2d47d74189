"""How often a side-by-side comparison is wrong, and how long it takes."""
