"""What an agent reads of a network-based algorithm, and how a user's subclass joins Trimtab."""

import inspect
import re
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_args

from trimtab.algorithms.base import Algorithm, marked, needs_bounded_reals, needs_one_choice
from trimtab.algorithms.optimizer import Optimizer, OptimizerSetting
from trimtab.algorithms.registry import register, source_of
from trimtab.encoders import Activation, Custom
from trimtab.errors import ConfigError
from trimtab.schedules import Linear, Scheduled
from trimtab.settings import ANY_CASE, FixedByWeights, Fraction, Kind, Positive, Widths
from trimtab.spaces.problem import Problem

Actions = Literal["discrete", "bounded", "any"]
MemoryKind = Annotated[Literal["gru", "lstm"] | None, ANY_CASE]

_METHODS = {"parts", "act", "loss", "value", "q_value", "action_values"}
_PROPERTIES = {"sequence", "lead_in", "lookahead", "steps_before", "errors_after", "scales_rewards"}


class HostOnly:
    """Marks a setting that no compiled function reads, as in `Annotated[Count, HostOnly]`.

    Agents that differ only in such settings share their compiled programs. See `for_tracing`.
    """


class Neural(Algorithm):
    """The base of `OffPolicy` and `OnPolicy`.

    Attributes:
        learning_rate: A number or a schedule. If there is an actor, this is its rate.
        gamma: The discount for each step.
        hidden: The widths of each network's hidden layers.
        activation: The function that follows each hidden layer.
        max_grad_norm: The limit on the norm of each part's gradient. None is no limit.
        optimizer: An `Optimizer`, or the name of one.
        centre_actions: Count a continuous action from its one bound, if that excludes 0. It is
            false in agents from the first release, whose policies count every such action from 0.
    """

    actions: ClassVar[Actions] = "any"
    """What it can serve: one Discrete action, continuous ones within bounds, or any."""
    masks: ClassVar[bool] = False
    """Whether it honours `obs.legal`. Otherwise an agent with a `mask` is refused."""

    learning_rate: Annotated[Scheduled, HostOnly] = 1e-3
    gamma: Annotated[Fraction, HostOnly] = 0.99
    hidden: Widths = (64, 64)
    activation: Annotated[Activation, FixedByWeights] = "relu"
    max_grad_norm: Positive | None = 10.0
    optimizer: OptimizerSetting = Optimizer()
    centre_actions: bool = True

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        needs = {"discrete": needs_one_choice, "bounded": needs_bounded_reals}.get(cls.actions)
        if needs is not None and (reason := needs(problem)):
            return reason
        return None if problem.mask is None or cls.masks else "does not honour a `mask`"

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def sequence(self) -> int | None:
        """The steps in a training sequence. An algorithm whose networks have memory defines it."""
        return None

    @property
    def remembers(self) -> bool:
        return self.sequence is not None

    def to_data(self) -> dict[str, Any]:
        source = {} if _built_in(type(self)) else {"source": source_of(type(self))}
        data = {"name": self.name} | source | super().to_data()
        # A file without it is read as false. So a config of today can resume such a file.
        if type(self).actions != "any" or not self.centre_actions:
            del data["centre_actions"]
        return data

    def _refuse_idle(self, when: str, *names: str) -> None:
        """Refuse settings that would do nothing. Defaults pass, since a saved config lists them."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ConfigError(f"it has no effect {when}.", (name,))

    @property
    def _own_critic(self) -> Custom | None:
        """The user's module that gives values."""
        return critic if isinstance(critic := getattr(self, "critic", None), Custom) else None

    def _refuse_action_units(self, actor: Custom | None) -> None:
        if actor is not None and actor.action_units:
            reason = "here the actor's outputs go through tanh, so they have no units."
            raise ConfigError(reason, ("actor", "action_units"))

    def _least_batch(self) -> int:
        """With memory a batch holds whole sequences, and needs 16 of them to be as varied."""
        default: int = type(self).model_fields["batch_size"].default or 0
        return max(default, 16 * (self.sequence or 0))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not _is_ours(cls) and not hasattr(_our_base(cls), "name"):
            _check_names(cls)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if _built_in(cls):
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


def exploration_for(streams: int, schedule: Any) -> Any:
    """A default ε schedule, stretched so that it lasts at least 200 calls."""
    if isinstance(schedule, Linear):
        return schedule.replace(steps=max(schedule.steps, 200 * streams))
    return schedule


def for_tracing(settings: Kind) -> Kind:
    """The object whose methods are compiled.

    A built-in algorithm's programs serve other agents too. So it is traced as a copy that lacks
    its `HostOnly` settings, and reading one raises, where it would give another agent's value.
    """
    if not _built_in(type(settings)):
        return settings
    kind = _our_base(type(settings))
    copy: Kind = kind.model_construct(**dict(settings))
    for name in marked(kind, HostOnly):
        vars(copy).pop(name, None)
    return copy


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("trimtab.")


def _our_base(kind: type) -> Any:
    return next(filter(_is_ours, kind.__mro__))


@cache
def _built_in(kind: type) -> bool:
    """Whether it is Trimtab's own, or a subclass of one that changes only its settings."""
    ours = _our_base(kind)
    if kind is ours:
        return True
    if issubclass(ours, Neural) and not hasattr(ours, "name"):
        return False
    theirs = kind.__mro__[: kind.__mro__.index(ours)]
    return not any(
        (name == "name" and member != ours.name) or _overrides(member, getattr(ours, name, None))
        for base in theirs
        for name, member in vars(base).items()
    )


def _overrides(member: Any, ours: Any) -> bool:
    """Whether `member` replaces a method that builds or runs networks, and not only its name."""
    if not (inspect.isfunction(member) and inspect.isfunction(ours)):
        return False
    parameters = inspect.signature(ours).parameters
    try:
        inspect.signature(member).bind(*parameters)
    except TypeError:
        return False
    return "nets" in parameters or "build" in parameters


def _check_names(kind: type) -> None:
    """A setting or helper that hid one of Trimtab's own would break the agent in odd ways."""
    ours = list(filter(_is_ours, kind.__mro__))
    taken = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    free = {"name", "actions", "masks", *_METHODS, *_our_base(kind).model_fields}
    used = (vars(kind).keys() - _PROPERTIES) | kind.__annotations__.keys()
    if clashes := sorted(((taken | {"source"}) - free) & used):
        raise ConfigError(f"{kind.__name__}.{clashes[0]}: Trimtab uses this name. Choose another.")
