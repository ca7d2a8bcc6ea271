# A sequence must be longer than the corridor, for the gradient to reach the cue.
algorithm:
  name: dqn
  memory: gru
  memory_size: 32
  sequence_length: 12
  hidden: [32]
  learning_rate: {type: linear, start: 2e-3, end: 0, steps: 2e4}
  batch_size: 384
  tau: 0.05
run:
  steps: 2e4
  num_envs: 16
