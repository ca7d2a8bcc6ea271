"""The choice of an algorithm and its settings, from the spaces and the budget alone.

An agent never holds an `Auto`, only what it chose. So these rules are free to change.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field

from trimtab.algorithms.base import Algorithm, needs_bounds
from trimtab.errors import ConfigError, nearest
from trimtab.schedules import Linear
from trimtab.settings import Count, plain
from trimtab.spaces.problem import Problem

USUAL_BUDGET = 20_000
"""What is planned for when no budget is given."""
_FEW_STEPS, _MOST_UPDATES = 15_000, 100_000
_CHEAP_STEPS = 2_000_000
"""Whoever can afford this many steps waits for the learner, not for the simulation."""


class Auto(Algorithm):
    """Picks an algorithm and all its settings. `Agent.config` shows what it picked.

    Any other setting, as in `Auto(budget=5000, gamma=0.9)`, replaces the one that it picks.

    Attributes:
        budget: The steps that you can afford, over all streams. By default it is a config's
            `run.steps`. Without that, steps are taken to be costly, with no known end.
        given: The other settings that were given.
    """

    name = "auto"
    off_policy: ClassVar[bool] = True

    budget: Count | None = None
    given: Annotated[dict[str, Any], Field(repr=False)] = {}  # noqa: RUF012

    if not TYPE_CHECKING:

        def __init__(self, /, *positional, **values):
            others = {k: values.pop(k) for k in list(values) if k not in type(self).model_fields}
            for key in others:
                if nearest(key, ["budget"]):
                    raise ConfigError("unknown setting. Did you mean 'budget'?", (key,))
            if isinstance(given := values.pop("given", {}), Mapping):
                given = {**given, **others}
            super().__init__(*positional, **values, given=given)

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, "budget": self.budget, **plain(self.given)}

    def within(self, steps: int | None) -> Self:
        """With `steps` as its budget, unless it has one."""
        return self.replace(budget=self.budget or steps)

    def choose(self, problems: Sequence[Problem], *, encoded: bool) -> Algorithm:
        """One algorithm for all the `problems`. `encoded`: an encoder waits for a rate."""
        from trimtab.algorithms.nsac import NSAC
        from trimtab.algorithms.ppo import PPO

        if any(map(needs_bounds, problems)) or (self.budget or 0) >= _CHEAP_STEPS:
            return self.laid_over(PPO, _for_ppo(self.budget))
        for role in {"actor", "critic"} & self.given.keys():
            reason = "what it must return depends on the algorithm, so name one, such as SAC."
            raise ConfigError(
                f"{reason} Or give your module as the `encoder`.", ("algorithm", role)
            )
        encoded &= "learning_rate" not in self.given  # A rate that is given is for all weights.
        settings = _for_nsac(self.budget, encoded, any(problem.images for problem in problems))
        # What it recalls and credits are the rewards of the real goal.
        single_steps = (
            {"recall": 0, "longest_delay": 0, "n_step": 1} if self.given.get("hindsight") else {}
        )
        return self.laid_over(NSAC, settings | single_steps)

    def laid_over(self, kind: type[Algorithm], settings: Mapping[str, Any]) -> Algorithm:
        try:
            return kind.parse({**settings, **self.given})
        except ConfigError as error:
            reason = f"{error.reason} (Auto picked {kind.__name__}.)"
            raise ConfigError(reason, ("algorithm", *error.path)) from None


def _for_nsac(budget: int | None, encoded: bool, images: bool) -> dict[str, Any]:
    steps = budget or USUAL_BUDGET

    def falling(rate: float) -> Linear:
        # With no known end it must stay able to learn.
        return Linear(start=rate, end=rate / (10 if budget else 5), steps=steps)

    settings: dict[str, Any] = {
        "learning_rate": falling(1e-3 if images else 3e-3),
        "spread": Linear(start=0.6, end=0.15, steps=steps),
        "choice_entropy": Linear(start=0.6, end=0.1, steps=steps),
        "noise_steps": Linear(start=16, end=4, steps=steps),
        "learning_starts": min(steps // 10, 3000) if budget else 500,
    }
    if encoded and not images:
        settings["encoder_learning_rate"] = falling(3e-4)
    if steps <= _FEW_STEPS and not images:
        settings["gradient_steps"] = 2
    if steps > _MOST_UPDATES:
        settings["least_train_every"] = -(-steps // _MOST_UPDATES)
    return settings


def _for_ppo(budget: int | None) -> dict[str, Any]:
    steps = budget or USUAL_BUDGET
    if steps >= _CHEAP_STEPS:
        return {"learning_rate": Linear(start=5e-4, end=0.0, steps=steps), "epochs": 10}
    return {"learning_rate": Linear(start=2e-3, end=2e-4, steps=steps), "epochs": 20}
