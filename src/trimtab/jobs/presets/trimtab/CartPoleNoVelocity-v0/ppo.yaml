# Velocities follow from the last few positions, so a small memory and short sequences do.
algorithm:
  name: ppo
  memory: gru
  memory_size: 32
  sequence_length: 8
  hidden: [32]
  learning_rate: {type: linear, start: 3e-3, end: 0, steps: 2e5}
  gamma: 0.98
  gae_lambda: 0.9
  rollout_size: 1024
  batch_size: 256
  epochs: 8
  entropy_coef: 0
normalize_observations: true
normalize_rewards: true
run:
  steps: 2e5
  num_envs: 16
