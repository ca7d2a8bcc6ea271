"""What defines an agent and a run, and the files that hold it."""
