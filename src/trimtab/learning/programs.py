"""An algorithm on one problem as pure functions of arrays, which any engine can run."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from trimtab.algorithms.base import HOW_TO_EXTEND, Mode, Question
from trimtab.algorithms.families import Neural
from trimtab.algorithms.learner import Choice, Context
from trimtab.algorithms.sgi import SGI, Pretrainer
from trimtab.errors import ConfigError
from trimtab.learning.descent import Descent, State
from trimtab.maths.random import Random
from trimtab.nets.custom import UserModule
from trimtab.nets.network import Builder
from trimtab.nets.packing import Packed, Packing
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.description import describe_space
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Spec

Weights = dict[str, Packed]
"""By the names of their parts."""

HOST_SETTINGS = frozenset(
    {
        *("learning_rate", "critic_learning_rate", "gae_lambda", "target_kl", "epochs"),
        *("batch_size", "buffer_size", "rollout_size", "learning_starts", "train_every"),
        *("gradient_steps", "prioritized", "priority_alpha", "priority_beta"),
        *("gamma", "n_step", "epsilon", "normalize_advantages"),
    }
)
"""Settings that reach a program only as its arguments, so no learner may read them."""


class Programs:
    """It holds no weights and refers to no agent. Equal ones give the same functions."""

    def __init__(self, settings: Any, learner: Any, problem: Problem) -> None:
        self.problem, self._learner = problem, learner
        pretrains = isinstance(settings, SGI)
        self.packings = {name: Packing(part.module) for name, part in learner.parts.items()}
        self.descent = Descent(learner, settings, self.packings)
        """Its `gradients` and `apply` are the two halves of a gradient step."""
        self.acting = tuple(name for name, part in learner.parts.items() if part.acts)
        """The parts that a frozen policy needs."""
        self.carry_size: int = 0 if pretrains else learner.carry_size
        self.notes_size: int = 0 if pretrains else learner.notes_size
        self.remembers: bool = not pretrains and settings.remembers
        self.scheduled = ("learning_rate",) if pretrains else tuple(settings.at(0))
        """The settings whose present values each call is given in `now`."""
        self.value_metrics: frozenset[str] = frozenset()
        """The metrics that are values, and so are in the units of the rewards in a batch."""
        modules = [part.module for part in learner.parts.values()]
        nodes = jax.tree.leaves(modules, is_leaf=lambda node: isinstance(node, UserModule))
        self.built_in = all(
            type(x).__module__.startswith("trimtab.") for x in (settings, learner)
        ) and not any(isinstance(node, UserModule) for node in nodes)
        """Whether none of the code is a user's, which may read anything when it is traced."""
        host = {"learning_rate"} if pretrains else HOST_SETTINGS
        description = (
            {name: value for name, value in settings if name not in host},
            self.scheduled,
            [describe_space(spec.space) for spec in (problem.observation, problem.action)],
            {name: x for name, x in vars(problem).items() if not isinstance(x, Spec | ActionCode)},
            # Encoders are known by what was built, since a file that one names may have changed.
            {name: packing.layout for name, packing in self.packings.items()},
        )
        self._key = (type(settings), repr(description)) if self.built_in else id(self)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Programs) and self._key == other._key

    def unpack(self, weights: Mapping[str, Packed]) -> dict[str, Any]:
        """The modules of some parts."""
        return {name: self.packings[name].unpack(packed) for name, packed in weights.items()}

    def act(
        self,
        weights: Weights,
        obs: Any,
        carry: Any,
        mode: Mode,
        now: Mapping[str, Any],
        random: Random,
    ) -> Choice:
        """`now` holds the `scheduled` settings and `warm_up`."""
        context = Context(now, random, {})
        choice: Choice = self._learner.act(self.unpack(weights), obs, carry, mode, context)
        return choice

    def ask(self, question: Question, weights: Weights, obs: Any, carry: Any, *action: Any) -> Any:
        """The answer, and the new carry."""
        return getattr(self._learner, question)(self.unpack(weights), obs, carry, *action)

    def measure(self, state: State, batch: Any, now: Mapping[str, Any], random: Random) -> Any:
        """What pretraining reports of a batch that it does not learn from."""
        context = Context(now, random, self.unpack(state.targets))
        return self._learner.measure(self.unpack(state.weights), batch, context, training=False)


def programs_for(
    settings: Any, problem: Problem, encoder: Any, rng: np.random.Generator
) -> tuple[Programs, Weights]:
    """The programs of a network-based algorithm or of SGI, and their first weights."""
    if not isinstance(settings, Neural | SGI):
        reason = f"{type(settings).__name__} has no way to act or learn. {HOW_TO_EXTEND}"
        raise ConfigError(reason, ("algorithm",))
    builder = Builder(problem, encoder, rng)
    learner: Any = (
        Pretrainer(settings, builder) if isinstance(settings, SGI) else settings.learner(builder)
    )
    builder.review()
    programs = Programs(settings, learner, problem)
    weights = {}
    for name, part in learner.parts.items():
        weights[name] = programs.packings[name].pack(part.module)
        learner.parts[name] = part._replace(module=None)
    return programs, weights
