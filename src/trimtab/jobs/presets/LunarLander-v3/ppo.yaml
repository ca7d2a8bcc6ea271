# The entropy bonus ends early, because a landing counts only once the engines stay off.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 5e5}
  gamma: 0.995
  gae_lambda: 0.95
  rollout_size: 2048
  batch_size: 256
  epochs: 8
  entropy_coef: {type: linear, start: 0.01, end: 0, steps: 2e5}
normalize_observations: true
normalize_rewards: true
run:
  steps: 5e5
  num_envs: 16
