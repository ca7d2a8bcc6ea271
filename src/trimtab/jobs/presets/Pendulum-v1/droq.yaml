# DroQ: SAC with 20 critic steps for each transition, kept stable by layer norm and dropout.
# With only 25 episodes, the warm-up and three-step returns help with starts it has not met.
algorithm:
  name: sac
  learning_rate: {type: linear, start: 3e-3, end: 1e-3, steps: 5e3}
  critic_learning_rate: {type: linear, start: 1e-3, end: 2e-4, steps: 5e3}
  layer_norm: true
  dropout: 0.01
  gradient_steps: 20
  policy_delay: 20
  batch_size: 64
  learning_starts: 1000
  n_step: 3
run:
  steps: 5e3
