# After RL Baselines3 Zoo's settings for this task, which are for unscaled values.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 1e-3, end: 0, steps: 1e5}
  gamma: 0.98
  gae_lambda: 0.8
  rollout_size: 256
  batch_size: 256
  epochs: 20
  entropy_coef: 0
normalize_observations: false
normalize_rewards: false
run:
  steps: 1e5
  num_envs: 8
