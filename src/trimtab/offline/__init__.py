"""Learning and judging a policy from a log, with no environment."""
