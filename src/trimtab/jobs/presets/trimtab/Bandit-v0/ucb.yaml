# Sutton and Barto's settings for the 10-armed testbed.
algorithm:
  name: ucb
  c: 2
run:
  steps: 1000
