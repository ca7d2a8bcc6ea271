"""One learner for independent jobs. Nothing that a client imports may load JAX."""
