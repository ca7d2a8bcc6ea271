# Steps are cheap here, so it uses many streams and large minibatches.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 1e6}
  rollout_size: 8192
  batch_size: 512
  epochs: 6
  entropy_coef: {type: linear, start: 0.02, end: 0, steps: 1e6}
  initial_sigma: 0.5
normalize_observations: true
normalize_rewards: true
run:
  steps: 1e6
  num_envs: 64
