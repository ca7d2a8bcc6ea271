# A swing-up takes a few dozen steps, so a short horizon is enough and lowers the variance.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 2e5}
  gamma: 0.95
  gae_lambda: 0.9
  rollout_size: 2048
  batch_size: 256
  epochs: 10
normalize_observations: true
normalize_rewards: true
run:
  steps: 2e5
  num_envs: 16
