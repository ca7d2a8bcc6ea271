# Sutton and Barto's settings for the 10-armed testbed.
algorithm:
  name: epsilon_greedy
  epsilon: 0.1
run:
  steps: 1000
