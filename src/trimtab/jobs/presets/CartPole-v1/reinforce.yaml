# Each stream gives 128 steps to a rollout, which is more than the discount's horizon.
algorithm:
  name: reinforce
  learning_rate: {type: linear, start: 3e-3, end: 0, steps: 3e5}
  rollout_size: 2048
  entropy_coef: 0
normalize_rewards: true
run:
  steps: 3e5
  num_envs: 16
