# Sutton and Barto's settings for the 10-armed testbed.
algorithm:
  name: gradient_bandit
  learning_rate: 0.1
run:
  steps: 1000
