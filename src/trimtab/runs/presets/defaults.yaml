# The preset that `trimtab train ENV_ID` uses when --algo is not given.
CartPole-v1: ppo
Pendulum-v1: sac
