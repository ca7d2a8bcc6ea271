# The recipe of Schwarzer et al. (2021), for any game: set run.env_options.game.
# It runs, but its published scores have not been reproduced here.
algorithm:
  name: dqn
  hidden: [512]
  dueling: true
  atoms: 51
  value_range: [-10, 10]
  noisy: true
  n_step: 10
  tau: 1
  learning_rate: 1e-4
  optimizer: {type: adam, eps: 1.5e-4}
  batch_size: 32
  gradient_steps: 2
  learning_starts: 2000
  buffer_size: 110000  # Every step, and each episode's final frame.
  prioritized: true
  priority_alpha: 0.5
  priority_beta: {type: linear, start: 0.4, end: 1, steps: 1e5}
  spr_weight: 5
  shift: 4
  intensity: 0.05
encoder: {type: nature, channel_axis: none, features: null}
frame_stack: 4
run:
  steps: 1e5
  env_options: {clip_rewards: true, end_on_life_loss: true}
  eval_env_options: {clip_rewards: false, end_on_life_loss: false}
  eval_max_steps: 27000
