"""Many agents behind one set of calls, each policy with the internals of an `Agent`."""
