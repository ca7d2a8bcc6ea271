"""The engine of bandits and tabular algorithms. NumPy only."""
