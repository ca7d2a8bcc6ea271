"""How the linear bandits' regret grows, with 10 arms, 10 features and noise of deviation 1.

python benchmarks/contextual.py
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

import trimtab as tt

ARMS = FEATURES = 10
MARKS, SEEDS = (1000, 4000, 16_000), range(5)


def regrets(algorithm: tt.LinUCB | tt.LinearThompson, seed: int) -> np.ndarray:
    """The features come in units from 1e-3 to 1e3, far from 0."""
    rng, units = np.random.default_rng(seed), np.logspace(-3, 3, FEATURES)
    weights, contexts = rng.normal(size=(FEATURES, ARMS)), rng.normal(size=(MARKS[-1], FEATURES))
    space = Box(-np.inf, np.inf, (FEATURES,), np.float64)
    agent, lost = tt.Agent(algorithm, space, Discrete(ARMS), seed=seed), []
    for seen, means in zip((contexts + 100) * units, contexts @ weights, strict=True):
        arm = agent.act(seen)
        agent.observe(seen, means[arm] + rng.normal(), terminated=True)
        lost.append(means.max() - means[arm])
    return np.cumsum(lost)[np.subtract(MARKS, 1)]


if __name__ == "__main__":
    for algorithm in (tt.LinUCB(), tt.LinearThompson()):
        mean = np.mean([regrets(algorithm, seed) for seed in SEEDS], axis=0)
        power = np.polyfit(np.log(MARKS), np.log(mean), 1)[0]
        print(f"{type(algorithm).__name__}: {mean.round()}, as the steps to the power {power:.2f}")
