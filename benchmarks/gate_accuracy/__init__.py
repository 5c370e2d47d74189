"""How often the gate is wrong, on real pytest runs."""
