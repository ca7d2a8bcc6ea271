"""One file for each algorithm: settings, networks, act, loss. Pure: no store, file or logger."""
