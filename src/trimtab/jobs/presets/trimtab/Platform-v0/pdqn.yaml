# The settings of mpdqn.yaml, in a single pass.
algorithm:
  name: pdqn
  learning_rate: {type: linear, start: 3e-4, end: 0, steps: 7e4}
  critic_learning_rate: {type: linear, start: 2e-3, end: 0, steps: 7e4}
  gamma: 0.9
  batch_size: 128
  buffer_size: 20000
  learning_starts: 1000
  train_every: 8
  gradient_steps: 4
  tau: 0.05
  epsilon: {type: linear, start: 1, end: 0.02, steps: 2e4}
  noise_sigma: {type: linear, start: 0.3, end: 0.02, steps: 7e4}
normalize_observations: true
run:
  steps: 7e4
  num_envs: 8
