algorithm:
  name: sarsa
  buffer_size: 100000
  learning_rate: 0.1
  gamma: 0.99
  epsilon: 0.1
  initial_value: 0.0
order: c
observation: {discrete: 16, start: 0, dtype: int64}
action: {discrete: 4, start: 0, dtype: int64}
seed: 0
encoder: null
frame_stack: 1
normalize_observations: false
normalize_rewards: false
mask: null
critic_only: []
shared: []
observation_limit: null
reward_limit: null
weights: null
auto_update: null
device: null
run:
  env: FrozenLake-v1
  env_options: {}
  num_envs: 1
  steps: 200
  out: null
  resume: false
  seeds: 1
  report_every: 20
  tensorboard: false
  checkpoint_every: null
  checkpoint_seconds: null
  eval_every: 60
  interim_eval_episodes: 2
  eval_episodes: 2
  eval_env_options: {}
  eval_max_steps: null
