# The rate is RL Baselines3 Zoo's for this task; smaller networks are enough, and faster.
algorithm:
  name: sac
  learning_rate: 1e-3
  hidden: [64, 64]
  batch_size: 128
  learning_starts: 500
  train_every: 8
  gradient_steps: 8
run:
  steps: 2e4
