"""DQN on 20-bit flipping, with and without hindsight. The settings were chosen on seeds from 100.

python benchmarks/goals.py
"""

import gymnasium

import trimtab as tt

STEPS, SEEDS, EPISODES = 40_000, range(3), 200
DQN = tt.DQN(
    hidden=256, gamma=0.95, learning_rate=2e-3, tau=0.05, batch_size=128, train_every=2, epsilon=0.2
)


def solved(algorithm: tt.DQN, seed: int) -> float:
    """The share of greedy episodes that reach the goal."""
    env = gymnasium.make("trimtab/BitFlipping-v0")
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=seed)
    tt.train(agent, env, STEPS)
    return float((tt.evaluate(agent, env, EPISODES, seed=1000 + seed).returns > -20).mean())


if __name__ == "__main__":
    for share in (0.8, 0.0):
        shares = [solved(DQN.replace(hindsight=share), seed) for seed in SEEDS]
        print(f"hindsight={share}: {', '.join(f'{x:.1%}' for x in shares)}", flush=True)
