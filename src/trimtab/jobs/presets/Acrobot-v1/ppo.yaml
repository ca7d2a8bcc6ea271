# λ and the normalisers are RL Baselines3 Zoo's; larger minibatches make it faster.
algorithm:
  name: ppo
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 2.5e5}
  gae_lambda: 0.94
  rollout_size: 2048
  batch_size: 256
  epochs: 8
  entropy_coef: 0
normalize_observations: true
normalize_rewards: true
run:
  steps: 2.5e5
  num_envs: 16
