"""Keeps the mean cost of an episode under a limit, by a price on cost that is taken off the reward.

The price is the Lagrange multiplier, and a PI controller sets it (Stooke et al., 2020). Departures:
the controller moves the price's logarithm by the cost's relative excess, so it has no units to
tune. And there is no second critic, since batches are built from rewards at the present price.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.errors import warn
from trimtab.maths.moments import Moments, merge, moments_of, no_moments, over_ranks
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Array

_AIM = 0.9
"""The share of the limit that it aims at, since a policy goes on changing as it learns."""
_PROPORTIONAL, _INTEGRAL, _MOST_EXCESS = 1.0, 0.15, 2.0
_FALLING = 0.4
"""The price falls this much slower than it rises, so a cost that swings does so below the aim."""
_AFTER_CROSSING, _OTHERWISE, _LEAST_GAIN = 0.7, 1.05, 0.25
"""The gains shrink each time that the cost crosses its aim, since how steeply it answers a price is
not known (Kesten, 1958). They grow back while it stays on one side."""
_SMALL, _FIRST, _LARGE = 0.02, 0.5, 1e3
"""Prices, in the usual reward for each usual cost. Below the smallest, one falls evenly to 0."""
_STEPS_WITHOUT_AN_END = 50_000
_LONGEST_AVERAGE = 3_000
_SAVED = ("price", "dilution", "_rate", "_integral", "_excess", "_gain", "_cost", "_moved_at")


def averaging_share(updates: int) -> float:
    """How far an off-policy agent's policy moves towards its actor at each gradient step.

    The actor answers a price sooner than an episode can measure the answer, so it swings about the
    limit. Its average over about the last tenth of the run does not.
    """
    return 1 / (1 + min(updates / 10, _LONGEST_AVERAGE))


class CostPrice:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.price = 0.0
        """In reward for each unit of cost."""
        self.dilution = 1.0
        """What priced rewards are divided by, so that they stay as large as plain ones."""
        self._rate = self._integral = self._excess = 0.0
        self._gain = 1.0
        self._cost: float | None = None
        self._moved_at = 0
        self._sizes = self._fresh = no_moments((2,))  # Of rewards and costs: settled, and not yet.
        self._ended = np.zeros(2)  # The episodes since the last move, and their total cost.

    def see(self, reward: Array, cost: Array, episodes: Array) -> None:
        """Take in some steps, and the costs of the episodes that they end."""
        self._fresh = merge(self._fresh, moments_of(np.stack([reward, cost], axis=-1)))
        self._ended = self._ended + np.array([len(episodes), episodes.sum()])

    def move(self, ranks: Ranks, updates: int, patience: int) -> None:
        """If the policy has had `patience` gradient steps to answer the last move. Collective."""
        if self._cost is not None and updates < self._moved_at + patience:
            return
        episodes, total = ranks.sum(self._ended)
        earlier, self._sizes = (
            self._sizes.samples,
            merge(self._sizes, over_ranks(self._fresh, ranks)),
        )
        self._fresh = no_moments((2,))
        if not episodes:
            if self._cost is None and earlier < _STEPS_WITHOUT_AN_END <= self._sizes.samples:
                warn(
                    f"no episode has ended in {self._sizes.samples:,} steps, so cost_limit has had "
                    "no effect. Give observe truncated=True at the end of each stretch that counts."
                )
            return
        self._cost, self._moved_at, self._ended = float(total / episodes), updates, np.zeros(2)
        self._control(min(max(self._cost / (_AIM * self.limit) - 1, -1.0), _MOST_EXCESS))

    def _control(self, excess: float) -> None:
        size = np.hypot(self._sizes.mean, spread := np.sqrt(self._sizes.variance))
        if not self._rate:
            if excess <= 0:
                return
            # Only what varies can be traded. A constant counts too, by the length of an episode.
            reward, cost = np.where(spread > 1e-6 * size, spread, size)
            self._rate, self._integral = float((reward or 1.0) / cost), math.log(_FIRST / _SMALL)
        before, self._excess = self._excess, (self._excess + excess) / 2
        self._gain *= _AFTER_CROSSING if before * self._excess < 0 else _OTHERWISE
        self._gain = min(max(self._gain, _LEAST_GAIN), 1.0)
        push = self._gain * self._excess * (1 if self._excess > 0 else _FALLING)
        self._integral = min(max(self._integral + _INTEGRAL * push, 0.0), math.log(_LARGE / _SMALL))
        level = max(self._integral + _PROPORTIONAL * push, 0.0)
        self.price = self._rate * _SMALL * math.expm1(level)
        self.dilution = math.hypot(1, self.price * size[1] / (size[0] or 1.0))

    @property
    def metrics(self) -> dict[str, float]:
        return {} if self._cost is None else {"episode_cost": self._cost, "cost_price": self.price}

    def state(self) -> dict[str, Any]:
        numbers = {name.lstrip("_"): getattr(self, name) for name in _SAVED}
        return numbers | {"sizes": self._sizes._asdict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: state[name.lstrip("_")] for name in _SAVED})
        self._sizes = Moments(**state["sizes"])

    def local_state(self) -> dict[str, Any]:
        return {"fresh": self._fresh._asdict(), "ended": self._ended}

    def add_local(self, state: Mapping[str, Any]) -> None:
        self._fresh = merge(self._fresh, Moments(**state["fresh"]))
        self._ended = self._ended + state["ended"]
