"""What every algorithm's settings offer the agent. Nothing here needs JAX."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

from trimtab.schedules import Scheduled, value_at
from trimtab.settings import Settings
from trimtab.spaces.problem import Problem

Mode = Literal["greedy", "sample", "explore"]
"""`explore` is `Agent.act`. `sample` draws from the policy, with no warm-up and no state."""

Question = Literal["value", "q_value", "action_values"]

HOW_TO_EXTEND = "Derive yours from tt.extend.OffPolicy or tt.extend.OnPolicy."
_NEAR_EPSILON = 0.05
_PARSES_A_SCHEDULE = get_args(Scheduled)[1]


class Algorithm(Settings):
    """The base of every algorithm: frozen, validated settings, which `Agent` brings to life.

    To write one, derive from its subclass `tt.extend.OffPolicy` or `tt.extend.OnPolicy`. Public
    here are `name`, `off_policy`, `replace` and `to_data`. Quoted defaults are for one stream.
    """

    name: ClassVar[str]
    off_policy: ClassVar[bool]
    """Whether it can learn from actions that it did not choose."""
    sized: ClassVar[tuple[str, ...]] = ()
    """The settings that follow the number of streams when they are left unset, or None."""
    learns_once: ClassVar[bool] = True
    """Whether it learns from each step once, so that the store must keep each until then."""
    waits_for_action: ClassVar[bool] = False
    """Whether a step's target needs the action that is chosen next."""
    deterministic: ClassVar[bool] = False
    """Whether its policy is its greedy action, with noise that is only for exploring."""

    if not TYPE_CHECKING:

        def __init__(self, /, *positional, **values):
            given = {k: v for k, v in values.items() if v is not None or k not in self.sized}
            super().__init__(*positional, **given)

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        """Why it cannot serve the problem, in words that follow its name. None if it can."""
        return None

    def adapted(self, problem: Problem) -> Self:
        """These settings with the defaults that depend on the spaces filled in."""
        return self

    def with_scaled_rewards(self) -> Self:
        """These settings with the defaults that suit returns of size 1."""
        return self

    def at(self, steps: int) -> dict[str, float]:
        """The value after `steps` transitions of each `Scheduled` setting that is not None."""
        return {
            name: value_at(setting, steps)
            for name in scheduled_settings(type(self))
            if (setting := getattr(self, name)) is not None
        }

    def _narrowed(self, now: dict[str, float], sigma: float) -> dict[str, float]:
        """What `at` gave, for a policy that works already, and is to explore by about `sigma`."""
        return now | {"epsilon": min(now["epsilon"], _NEAR_EPSILON)} if "epsilon" in now else now

    @property
    def scales_rewards(self) -> bool:
        """Whether it does by default. It does not if one of its settings is in units of reward."""
        return False

    @property
    def warm_up(self) -> int:
        """The transitions that are gathered before learning starts."""
        return 0

    @property
    def capacity(self) -> int | None:
        """The rows of its store, or None if the store only holds a rollout."""
        return None

    @property
    def rollout(self) -> int | None:
        """The transitions between updates of an on-policy algorithm."""
        return None

    @property
    def window(self) -> int:
        """The consecutive steps that one training sample needs."""
        return 1

    @property
    def discount(self) -> float:
        """γ, or 0 where only the next reward counts."""
        return 0.0

    @property
    def remembers(self) -> bool:
        """Whether its actions depend on a memory of the episode."""
        return False

    @property
    def draws_by_priority(self) -> bool:
        return False

    @property
    def keeps_errors(self) -> bool:
        """Whether the store holds each step's latest TD error."""
        return False

    def sizes_for(self, streams: int) -> dict[str, Any]:
        """The defaults of the `sized` settings for this many streams."""
        return {}

    def with_sizes(self, sizes: Mapping[str, Any]) -> Self:
        """These settings, with those of `sizes` that were left unset."""
        return self.replace(**{name: size for name, size in sizes.items() if self.unset(name)})

    def unset(self, name: str) -> bool:
        return name not in self.model_fields_set

    def to_data(self) -> dict[str, Any]:
        """A size that still waits for the first call is None."""
        waiting = dict.fromkeys(filter(self.unset, self.sized))
        return {"name": self.name} | super().to_data() | waiting


@cache
def scheduled_settings(kind: type[Settings]) -> tuple[str, ...]:
    """Those whose present values are in `context.now`. Only the sampler reads `priority_beta`."""
    names = dict.fromkeys(marked(kind, _PARSES_A_SCHEDULE))
    return tuple(name for name in names if name != "priority_beta")


def marked(kind: type, mark: object) -> Iterator[str]:
    """The settings with `mark` in their annotation. Annotating one again does not unmark it."""
    for base in reversed(kind.__mro__):
        for name, field in getattr(base, "model_fields", {}).items():
            optional = [item for part in get_args(field.annotation) for item in get_args(part)]
            if mark in (*field.metadata, *optional):
                yield name


def needs_one_choice(problem: Problem) -> str | None:
    """The objection of an algorithm that values each of a few actions."""
    if (problem.code.discrete, problem.code.continuous) != (1, 0):
        return f"needs a single Discrete action, and got {problem.action.space}"
    return None


def needs_no_critic_only(problem: Problem) -> str | None:
    if problem.critic_only:
        return "acts on its values, so it has no separate critic for `critic_only` leaves"
    return None


def needs_bounds(problem: Problem) -> str | None:
    if where := problem.code.first_unbounded():
        return f"needs finite bounds on every action, and {where} lacks them"
    return None


def needs_bounded_reals(problem: Problem) -> str | None:
    """The objection of an algorithm that climbs its critic's gradient."""
    if problem.code.discrete:
        return f"needs continuous actions, and got {problem.action.space}"
    return needs_bounds(problem)
