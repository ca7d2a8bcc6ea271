"""The mutable shell round the algorithms: `Agent`, `Policy`, their config and checkpoints."""
