"""`trimtab tune`: a search over settings with Optuna, and a check of its winner on fresh seeds."""
