"""What a run shows and the files that it writes."""
