# `trimtab train` finds Taxi's action mask by itself.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 3e-3, end: 0, steps: 3e5}
  gamma: 0.95
  gae_lambda: 0.8
  rollout_size: 2048
  batch_size: 256
  epochs: 4
  entropy_coef: {type: linear, start: 0.03, end: 0, steps: 3e5}
normalize_rewards: true
run:
  steps: 3e5
  num_envs: 32
