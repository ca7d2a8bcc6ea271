"""The three workloads of speed.py. Every library gets these same numbers."""

from dataclasses import dataclass

HIDDEN = (64, 64)
TAU = 0.005
FINAL_EPSILON = 0.05
GAE_LAMBDA, CLIP, VALUE_COEF, PPO_GRAD_NORM = 0.95, 0.2, 0.5, 0.5
DQN_GRAD_NORM = 10.0


@dataclass(frozen=True)
class Workload:
    """
    Attributes:
        slack: How far below a peer's return still counts as about the same.
        block: Steps between rounds of as many updates, for the libraries that compile the loop.
    """

    algorithm: str
    env: str
    steps: int
    batch_size: int
    learning_rate: float
    slack: float
    gamma: float = 0.99
    copies: int = 1
    learning_starts: int = 0
    exploration_steps: int = 0
    rollout_depth: int = 0
    epochs: int = 0
    block: int = 1

    @property
    def rollout_size(self):
        return self.copies * self.rollout_depth


WORKLOADS = {
    "W1": Workload("SAC", "Pendulum-v1", 10_000, 100, 1e-3, 25, learning_starts=100, block=50),
    "W2": Workload(
        "DQN",
        "CartPole-v1",
        20_000,
        64,
        5e-4,
        50,
        learning_starts=1_000,
        exploration_steps=10_000,
        block=50,
    ),
    # The first whole number of rollouts past 300,000 steps.
    "W3": Workload(
        "PPO", "Pendulum-v1", 74 * 4_096, 256, 1e-3, 50, 0.9, 4, rollout_depth=1_024, epochs=2
    ),
}


UNSCALED = {"normalize_observations": False, "normalize_rewards": False}
"""No peer scales by default, so Trimtab is timed without it too."""
