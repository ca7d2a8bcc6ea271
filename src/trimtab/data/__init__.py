"""The store, its windows and priorities, and file formats. NumPy only."""
