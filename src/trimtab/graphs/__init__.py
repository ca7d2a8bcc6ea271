"""Networks as plain data, which need no PyTorch and hold no code."""
