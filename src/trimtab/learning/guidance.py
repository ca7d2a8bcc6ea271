"""How firmly an agent is held to actions that are known to work, while its critic catches up.

A controller's log shows one action in each state, so a critic that is fitted to it knows nothing of
any other. An actor that climbed that critic would leave the controller at once, for the worse. So
it first stands still, and is then pulled towards its *anchor*, the policy that it started
with, ever more weakly.
"""

from typing import Literal, NamedTuple

_FIRST_PULL, _FADING_UPDATES, _STILL_UPDATES = 1.0, 600, 400

Guide = Literal["log", "anchor"] | None
"""Whose actions the actor imitates: those of its batches, those of its anchor, or nobody's."""


class Guidance(NamedTuple):
    """The weights of the two losses of an actor. Each gradient step finds them in its `now`."""

    imitation: float
    improvement: float

    @property
    def now(self) -> dict[str, float]:
        return dict(zip(WEIGHTS, self, strict=True))


WEIGHTS = IMITATION, IMPROVEMENT = "guidance/imitation", "guidance/improvement"
IMITATING = Guidance(1.0, 0.0)
FITTING = Guidance(0.4, 1.0)
"""TD3+BC's balance (Fujimoto and Gu, 2021), for values of about 1."""


def fading(updates: int) -> Guidance:
    """After so many gradient steps of learning online."""
    return Guidance(_FIRST_PULL / (1 + updates / _FADING_UPDATES) ** 2, updates >= _STILL_UPDATES)
