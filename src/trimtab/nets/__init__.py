"""Networks. They take any leading axes, and their first weights come from NumPy, uncompiled."""
