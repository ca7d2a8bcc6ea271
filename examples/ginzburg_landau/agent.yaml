algorithm:
  name: sac
  hidden: [64, 64]
  gamma: 0.95
  initial_temperature: 0.05
  learning_rate: 1e-3
  batch_size: 128
  learning_starts: 500
  buffer_size: 1e5
observation: {shape: [64], dtype: complex128}
action: {shape: [6], low: -1, high: 1}
normalize_observations: false  # The field is already of size 1.
seed: 0
run: {out: logs, report_every: 1000}
