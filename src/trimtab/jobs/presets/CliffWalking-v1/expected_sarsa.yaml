# Sutton and Barto's settings for the cliff walk.
algorithm:
  name: expected_sarsa
  learning_rate: 0.5
  gamma: 1
  epsilon: 0.1
run:
  steps: 1e4
