algorithm:
  name: sarsa
  learning_rate: {type: linear, start: 0.5, end: 0, steps: 1e4}
  gamma: 0.99
  epsilon: 0.1
run:
  steps: 1e4
