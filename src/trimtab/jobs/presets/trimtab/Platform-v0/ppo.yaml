# As many steps as mpdqn.yaml has, so that the two can be compared.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 7e4}
  rollout_size: 512
  batch_size: 128
  epochs: 10
  entropy_coef: {type: linear, start: 0.03, end: 0, steps: 7e4}
normalize_observations: true
normalize_rewards: true
run:
  steps: 7e4
  num_envs: 16
