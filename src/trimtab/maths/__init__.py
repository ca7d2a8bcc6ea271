"""Pure functions of arrays. `returns` and `moments` need NumPy only."""
