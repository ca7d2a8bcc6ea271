algorithm:
  name: expected_sarsa
  learning_rate: 0.5
  gamma: 0.99
  epsilon: 0.1
run:
  steps: 1e4
