"""A run that outlives its process: its folder, logs and checkpoints, and how it resumes."""
