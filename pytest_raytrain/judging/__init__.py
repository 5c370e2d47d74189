"""Making a whole result of two measurements: its verdict, its cause and its words."""
