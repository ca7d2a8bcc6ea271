# Sutton and Barto's settings, but the rate falls: at a constant 0.5 the greedy path can loop.
algorithm:
  name: sarsa
  learning_rate: {type: linear, start: 0.5, end: 0, steps: 1e4}
  gamma: 1
  epsilon: 0.1
run:
  steps: 1e4
