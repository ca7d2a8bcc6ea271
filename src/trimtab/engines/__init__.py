"""What runs the programs that `learning` defines. Each engine owns its own state."""
