# The squared loss, ten-step returns and dueling steady it. A seed can still end low.
algorithm:
  name: dqn
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 8e4}
  batch_size: 128
  buffer_size: 80000
  train_every: 32
  gradient_steps: 8
  n_step: 10
  dueling: true
  huber_delta: null
  tau: 0.02
  epsilon: {type: linear, start: 1, end: 0.05, steps: 2e4}
run:
  steps: 8e4
  num_envs: 8
