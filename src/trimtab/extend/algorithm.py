"""The two classes that a user's algorithm derives from."""

import re
from abc import abstractmethod
from typing import Any, ClassVar, Literal, get_args

from jax import Array

from trimtab.algorithms.base import needs_bounded_reals, needs_one_choice
from trimtab.algorithms.families import Neural, Replay, Rollouts
from trimtab.algorithms.learner import Learner, Nets
from trimtab.algorithms.registry import register, source_of
from trimtab.errors import ConfigError, ContractError
from trimtab.extend.adapter import OffPolicyLearner, OnPolicyLearner
from trimtab.extend.networks import Builder, Observation, Part
from trimtab.extend.values import Context, Loss, Rollout, Transitions
from trimtab.nets import network
from trimtab.schedules import Scheduled, value_at
from trimtab.settings import Count
from trimtab.spaces.problem import Problem

Actions = Literal["discrete", "bounded", "any"]

_TO_DEFINE = frozenset(
    {"name", "actions", "masks", "parts", "act", "loss", "value", "q_value", "action_values"}
)
_PARSES_A_SCHEDULE = get_args(Scheduled)[1]


class _Outside(Neural):
    actions: ClassVar[Actions] = "any"
    """What it can serve: one Discrete action, continuous ones within bounds, or any."""
    masks: ClassVar[bool] = False
    """Whether it honours `obs.legal`. Otherwise an agent with a `mask` is refused."""

    @abstractmethod
    def parts(self, build: Builder) -> dict[str, Part]:
        """Its first weights, by the names under which the other methods find them in `nets`."""

    def value(self, nets: Nets, obs: Observation) -> Array:
        """`[batch]`, for `Agent.value(obs)`."""
        raise self._lacks("value")

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        """`[batch]`, for `Agent.value(obs, action)`."""
        raise self._lacks("q_value")

    def action_values(self, nets: Nets, obs: Observation) -> Array:
        """`[batch, choices]`, for `Agent.action_values(obs)`."""
        raise self._lacks("action_values")

    # The rest joins it to the agent, and is not public.

    def _lacks(self, method: str) -> ContractError:
        return ContractError(f"{type(self).__name__} does not define {method}().")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ != __name__:
            _check_names(cls)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if cls.__module__ == __name__:
            return
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        # It becomes part of the names of folders.
        if not isinstance(cls.name, str) or not re.fullmatch(r"[\w-]+", cls.name):
            reason = f"expected letters, digits and underscores, got {cls.name!r}."
            raise ConfigError(f"{cls.__name__}.name: {reason}")
        if cls.actions not in get_args(Actions):
            reason = f"expected one of {', '.join(get_args(Actions))}; got {cls.actions!r}."
            raise ConfigError(f"{cls.__name__}.actions: {reason}")
        register(cls)

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        if problem.mask is not None and not cls.masks:
            return "does not honour a `mask`"
        if cls.actions == "discrete":
            return needs_one_choice(problem)
        return needs_bounded_reals(problem) if cls.actions == "bounded" else None

    def at(self, steps: int) -> dict[str, float]:
        return super().at(steps) | {
            name: value_at(getattr(self, name), steps)
            for name, field in type(self).model_fields.items()
            if _PARSES_A_SCHEDULE in field.metadata and name != "priority_beta"
        }

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, "source": source_of(type(self))} | super().to_data()


def _check_names(kind: type) -> None:
    """A setting or helper that hid one of Trimtab's own would break the agent in odd ways."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("trimtab.")]
    taken = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    taken = (taken | {"source"}) - _TO_DEFINE - set(getattr(ours[0], "model_fields", ()))
    if clashes := sorted(taken & {*vars(kind), *kind.__annotations__}):
        raise ConfigError(f"{kind.__name__}.{clashes[0]}: Trimtab uses this name. Choose another.")


class OffPolicy(_Outside, Replay):
    """Learns from steps drawn out of the store. Until `learning_starts`, the agent acts at random.

    Declare settings as annotated attributes, and define `parts`, `act` and `loss`. All but
    `parts` are compiled by JAX, so they must be pure.
    """

    @abstractmethod
    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        """`[batch, entries]`. It is greedy unless `explore`. `nets` has the parts that act."""

    @abstractmethod
    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """Every part descends this one loss. `jax.lax.stop_gradient` shields one from a term."""

    def learner(self, builder: network.Builder) -> Learner:
        return OffPolicyLearner(self, builder)


class OnPolicy(_Outside, Rollouts):
    """Learns from each rollout, in `epochs` passes of shuffled minibatches, and then drops it.

    Declare settings as annotated attributes, and define `parts`, `act`, `value` and `loss`. All
    but `parts` are compiled by JAX, so they must be pure.
    """

    sized: ClassVar[tuple[str, ...]] = ("rollout_size", "batch_size")

    batch_size: Count = 64
    epochs: Count = 4

    @abstractmethod
    def act(
        self, nets: Nets, obs: Observation, explore: bool, context: Context
    ) -> tuple[Array, Array]:
        """The action, `[batch, entries]`, and its log-probability. It is greedy unless `explore`.

        `nets` has the parts that act.
        """

    @abstractmethod
    def value(self, nets: Nets, obs: Observation) -> Array:
        """V(obs), `[batch]`, from which the advantages are estimated."""

    @abstractmethod
    def loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        """Every part descends this one loss. `jax.lax.stop_gradient` shields one from a term."""

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return super().sizes_for(streams) | {"batch_size": self._batch_for(streams)}

    @property
    def passes(self) -> tuple[int, int | None, float | None]:
        return self.epochs, self.batch_size, None

    def learner(self, builder: network.Builder) -> Learner:
        return OnPolicyLearner(self, builder)
