# A critic that learns faster than the actor keeps the policy from swinging back and forth.
algorithm:
  name: a2c
  learning_rate: {type: linear, start: 1e-3, end: 0, steps: 3e5}
  critic_learning_rate: {type: linear, start: 3e-3, end: 0, steps: 3e5}
  gamma: 0.99
  rollout_size: 256
  entropy_coef: 0
normalize_rewards: true
run:
  steps: 3e5
  num_envs: 16
