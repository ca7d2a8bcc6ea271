# Keep `gamma` and `initial_sigma` as they are: at 0.995 and 0.6 it can learn to stand still.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 6e-4, end: 0, steps: 6e5}
  rollout_size: 2048
  batch_size: 256
  epochs: 10
normalize_observations: true
normalize_rewards: true
run:
  steps: 6e5
  num_envs: 16
