# The preset that `trimtab train ENV_ID` uses when --algo is not given.
Acrobot-v1: ppo
CartPole-v1: ppo
CliffWalking-v1: q_learning
Hopper-v5: ppo
LunarLander-v3: ppo
Pendulum-v1: sac
trimtab/Atari100k-v0: spr
trimtab/Bandit-v0: thompson
trimtab/CartPoleNoVelocity-v0: ppo
trimtab/CliffWalk-v0: q_learning
trimtab/CueRecall-v0: dqn
trimtab/GridWorld-v0: q_learning
trimtab/Moving-v0: ppo
trimtab/Platform-v0: mpdqn
