# The discount is RL Baselines3 Zoo's; smaller networks and faster targets are enough.
algorithm:
  name: td3
  learning_rate: {type: linear, start: 2e-3, end: 2e-4, steps: 2e4}
  gamma: 0.98
  batch_size: 128
  train_every: 8
  gradient_steps: 8
  tau: 0.02
  noise_sigma: 0.2
run:
  steps: 2e4
  num_envs: 4
