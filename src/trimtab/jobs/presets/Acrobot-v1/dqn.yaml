# Random play hardly ever reaches the goal. One-step targets without `double` keep untried
# states looking good for longer, and the squared loss lets the rare goal count in full.
algorithm:
  name: dqn
  learning_rate: {type: linear, start: 1e-3, end: 0, steps: 1e5}
  batch_size: 128
  buffer_size: 100000
  train_every: 32
  gradient_steps: 12
  tau: 0.02
  double: false
  dueling: true
  huber_delta: null
  epsilon: {type: linear, start: 1, end: 0.05, steps: 8e3}
run:
  steps: 1e5
  num_envs: 8
