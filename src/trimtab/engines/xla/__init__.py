"""The engine that compiles with XLA: the only code that knows of devices and donation."""
