"""Running, timing, inspecting and ending processes, both our own and its children."""
