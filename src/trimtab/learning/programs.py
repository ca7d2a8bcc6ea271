"""An algorithm on one problem as pure functions of arrays, which any engine can run."""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms import batches, interface
from trimtab.algorithms.base import HOW_TO_EXTEND, Mode, Question
from trimtab.algorithms.interface import Builder, Context, Loss, Nets, Objective, Observation, Part
from trimtab.algorithms.neural import Neural, for_tracing
from trimtab.algorithms.sgi import SGI
from trimtab.errors import ConfigError
from trimtab.learning import contract
from trimtab.learning.contract import Explained, shaped
from trimtab.learning.descent import AVERAGING, Descent, State
from trimtab.learning.guidance import IMITATION, IMPROVEMENT, WEIGHTS, Guide
from trimtab.maths.distributions import any_action, random_action
from trimtab.maths.random import Random
from trimtab.nets import network
from trimtab.nets.custom import UserModule
from trimtab.nets.inputs import legal_actions
from trimtab.nets.network import Memory, networks_in
from trimtab.nets.packing import Packed, Packing, nodes_of
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.actuator import Actuator
from trimtab.spaces.description import describe_space
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Spec

Weights = dict[str, Packed]
"""By the names of their parts."""

_NAMES_A_VALUE = re.compile(r"(.*_)?(q\d*|value)(_(mean|min|max))?")


class Chosen(NamedTuple):
    code: Array
    """The action: see `ActionCode`."""
    carry: Array
    """The stream's state for its next step: its networks' memory, then the algorithm's own."""
    notes: Array | None
    """Stored with the step, and back in the batch. The last is the log-probability."""


class Programs:
    """It holds no weights and refers to no agent. Equal ones give the same functions."""

    def __init__(self, settings: Any, parts: Mapping[str, Part], build: Builder) -> None:
        self.problem = problem = build.problem
        self.packings = {name: Packing(part.weights) for name, part in parts.items()}
        self.acting = tuple(name for name, part in parts.items() if part.acts)
        """The parts that a frozen policy needs."""
        self.scheduled = ("learning_rate",) if isinstance(settings, SGI) else tuple(settings.at(0))
        """The settings whose present values each call is given in `now`."""
        self.value_metrics: set[str] = set()
        """The metrics that are in the units of a batch's rewards. Known once a step is traced."""

        self._algorithm = algorithm = build._settings
        self._name = type(settings).__name__
        self._on_policy = isinstance(settings, interface.OnPolicy)
        self._needs_errors = isinstance(settings, Neural) and (
            settings.draws_by_priority or settings.keeps_errors
        )
        self._lead_in = settings.lead_in if isinstance(settings, interface.OffPolicy) else 0
        # Not on the base class, where it would hide a user's setting of this name.
        explores_alone = getattr(type(algorithm), "random_warm_up", True) is False
        self._warms_up = not (self._on_policy or explores_alone)

        self._memory_size, self._notes = build._builder.memory_size, build._notes
        self.remembers = self._memory_size > 0
        self.carry_size = self._memory_size + build._carry
        notes = problem.code.size if self._notes is None else self._notes
        self.notes_size = notes + 1 if self._on_policy else 0

        self._parts = {name: replace(part, weights=None) for name, part in parts.items()}
        self.guide: Guide = None
        averaged = problem.limits_cost and not (self._on_policy or self.remembers)
        self._led = self.acting if averaged else ()
        self.descent = self._descent()
        """Its `gradients` and `apply` are the two halves of a gradient step."""

        modules = [part.weights for part in parts.values()]
        self._is_users = algorithm is settings
        self.built_in = not (self._is_users or nodes_of(UserModule, modules))
        """Whether none of the code is a user's, which may read anything when it is traced."""
        self._key = (type(algorithm), self._description()) if self.built_in else id(self)

    def _description(self) -> str:
        problem, ignored = self.problem, (Spec, ActionCode, Actuator, Problem)
        description = (
            dict(self._algorithm),
            (self.scheduled, self._lead_in),
            [describe_space(spec.space) for spec in (problem.observation, problem.action)],
            {name: x for name, x in vars(problem).items() if not isinstance(x, ignored)},
            problem.near_sigma,
            # Encoders are known by what was built, since a file that one names may have changed.
            {name: packing.layout for name, packing in self.packings.items()},
        )
        return repr(description)

    def guided(self, guide: Guide) -> "Programs":
        """With this guide for its actor. See `trimtab.learning.guidance`.

        The weights and the optimisers keep their form. The guide "anchor" adds anchors.
        """
        other = copy.copy(self)
        other.guide = guide
        other.descent = other._descent()
        return other

    @property
    def step_settings(self) -> tuple[str, ...]:
        """What a gradient step needs in its `now`."""
        more = (*(WEIGHTS if self.guide else ()), *([AVERAGING] if self._led else ()))
        return (*self.scheduled, *self.descent.scheduled(0), *more)

    def _descent(self) -> Descent:
        copies = self._led, self.acting if self.guide == "anchor" else ()
        return Descent(self._parts, self._objectives(), self._algorithm, self.packings, *copies)

    def _objectives(self) -> dict[Objective, list[str]]:
        """Each objective, as `Descent` calls it, and its parts. The algorithm's `loss` is first."""
        main = Objective(self._algorithm.loss)
        descending: dict[Objective, list[str]] = {main: []}
        for name, part in self._parts.items():
            for objective in dict.fromkeys(part.objectives or [main]):
                descending.setdefault(objective, []).append(name)
        if not descending[main]:
            raise contract.refusal(self._algorithm, "has none that descends `loss`")
        if self.guide and self._on_policy:
            return {Objective(self._imitation_loss): list(self._parts)}
        objectives = {
            replace(objective, loss=partial(self._loss, objective, objective == main)): names
            for objective, names in descending.items()
        }
        if self.guide:
            every = min(x.every for x, names in descending.items() if {*names} & {*self.acting})
            objectives[Objective(self._imitation_loss, every=every)] = list(self.acting)
        return objectives

    def __hash__(self) -> int:
        return hash((self._key, self.guide))

    def __eq__(self, other: object) -> bool:
        ours = self._key, self.guide
        return isinstance(other, Programs) and ours == (other._key, other.guide)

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
    ) -> Chosen:
        """`now` holds the `scheduled` settings and `warm_up`."""
        nets, seen = self.unpack(weights), self._observation(obs, Memory(carry))
        rows, code, what = len(carry), self.problem.code, f"{self._name}.act"
        cure = f"{self._name}: `act` gets the parts with acts=True"
        acting = Explained({name: nets[name] for name in self.acting}, cure)
        own = carry[:, self._memory_size :]
        given = own if mode == "explore" else jnp.zeros_like(own)
        context = self._explained(Context(now, random, {}, (), carry=given))
        chosen = self._algorithm.act(acting, seen, mode != "greedy", context)
        choice = contract.as_choice(chosen, self._on_policy, what)

        action, notes = shaped(choice.action, (rows, code.size), what), None
        if self._is_users and code.discrete:
            action = jnp.where(_outputs_are_finite(dict(acting), seen, rows), action, jnp.nan)
        if mode == "explore" and self._warms_up:
            uniform = random_action(code, rows, seen.legal, random)
            action = jnp.where(now["warm_up"] > 0, uniform, action)
        if mode == "explore" and choice.carry is not None:
            own = shaped(choice.carry, own.shape, f"{what}, the carry that `parts` reserved")
        if self._on_policy:
            kept = action
            if self._notes is not None or choice.notes is not None:
                shape = (rows, self._notes or 0)
                kept = shaped(choice.notes, shape, f"{what}, the notes that `parts` reserved")
            log_probability = shaped(choice.log_probability, (rows,), f"{what}, log-probability")
            notes = jnp.concatenate([kept, log_probability[:, None]], axis=-1)
        return Chosen(action, self._next_carry(nets, obs, carry, own), notes)

    def ask(self, question: Question, weights: Weights, obs: Any, carry: Any, *action: Any) -> Any:
        """The answer, and the new carry."""
        nets, seen = self.unpack(weights), self._observation(obs, Memory(carry))
        width = (sum(self.problem.code.counts),) if question == "action_values" else ()
        answer = getattr(self._algorithm, question)(nets, seen, *action)
        answer = shaped(answer, (len(carry), *width), f"{self._name}.{question}")
        if question == "value":
            answer = self._unless_stuck(seen.legal, answer)
        return answer, self._next_carry(nets, obs, carry, carry[:, self._memory_size :])

    def measure(self, state: State, batch: Any, now: Mapping[str, Any], random: Random) -> Any:
        """What pretraining reports of a batch that it does not learn from."""
        nets, targets = self.unpack(state.weights), self.unpack(state.targets)
        context = Context(now, random, targets, ())
        return self._algorithm.measure(nets, self._batch(batch), context, training=False)

    def _next_carry(self, nets: Nets, obs: Any, carry: Array, own: Array) -> Array:
        """Every core in `nets` takes its step. The compiler shares this with the algorithm's own
        calls of those networks, which spares the algorithm from handling their states."""
        states = {
            net.core.start: net.core(net.encoder(obs), carry, None)[1]
            for net in networks_in(nets)
            if net.core is not None
        }
        pieces, done = [], 0
        for start, state in sorted(states.items()):
            pieces += [carry[:, done:start], state]
            done = start + state.shape[-1]
        return jnp.concatenate([*pieces, carry[:, done : self._memory_size], own], axis=-1)

    def _loss(
        self, objective: Objective, main: bool, nets: Nets, batch: Any, context: Context
    ) -> Loss:
        name = "loss" if main else getattr(objective.loss, "__name__", "objective")
        loss = objective.loss(nets, self._batch(batch), self._explained(context))
        errors = main and self._needs_errors
        loss = contract.checked_loss(loss, batch.weight.shape, self._name, name, errors)
        self.value_metrics.update(filter(_NAMES_A_VALUE.fullmatch, loss.metrics))
        if self.guide and not main:
            return replace(loss, value=context.now[IMPROVEMENT] * loss.value)
        return loss

    def _imitation_loss(self, nets: Nets, given: Any, context: Context) -> Loss:
        """An on-policy algorithm's own loss is no use on a log, so its V is fitted here too."""
        batch = replace(self._batch(given), action=given.action)
        carry = jnp.zeros((len(batch.weight), self.carry_size - self._memory_size), jnp.float32)
        told = replace(self._explained(context), carry=carry, _near_sigma=self.problem.near_sigma)
        if self.guide == "anchor":
            chosen = self._algorithm.act(context._anchors, batch.obs, False, told)
            action = contract.as_choice(chosen, False, f"{self._name}.act").action
            batch = replace(batch, action=batch.at_steps(action) if self.remembers else action)
        loss = self._algorithm._imitation_loss(nets, batch, told)
        total, metrics = context.now[IMITATION] * loss, {"imitation_loss": loss}
        if self._on_policy:
            metrics["value_loss"] = jnp.square(
                self._algorithm.value(nets, batch.obs) - batch.target
            )
            total += metrics["value_loss"]
        return Loss(total, metrics=metrics)

    def _explained(self, context: Context) -> Context:
        now = {name: context.now[name] for name in self.scheduled}
        only = f"{self._name}: `loss` gets the parts with"
        return replace(
            context,
            now=Explained(now, f"{self._name}: context.now has the `Scheduled` settings"),
            targets=Explained(context.targets, f"{only} target=True"),
            averages=Explained(context.averages, f"{only} an `average`"),
            choices=self.problem.code.counts,
        )

    def _observation(self, obs: Any, memory: Memory | None = None) -> Observation:
        legal = legal_actions(self.problem, obs)
        return Observation(obs, legal, memory if self.remembers else None, self.problem.code.counts)

    def _batch(self, batch: Any) -> Any:
        """A batch as the host made it, in the form that the interface promises."""
        obs = self._observation(batch.obs, getattr(batch, "memory", None))
        if isinstance(batch, interface.Transitions):
            next_obs, future = self._observation(batch.next_obs), batch.future
            if future is not None:
                future = replace(future, obs=self._observation(future.obs))
            discount = self._unless_stuck(next_obs.legal, batch.discount)
            return replace(batch, obs=obs, discount=discount, next_obs=next_obs, future=future)
        if isinstance(batch, batches.Sequences):
            steps = batch.action, batch.reward, batch.discount, batch.weight
            runs = interface.Sequences(obs, *steps, self._lead_in, batch.bootstrap)
            legal = None if obs.legal is None else runs.at_next(obs.legal)
            return replace(runs, discount=self._unless_stuck(legal, batch.discount))
        if isinstance(batch, batches.Rollout):
            kept, log_probability = batch.notes[..., :-1], batch.notes[..., -1]
            action, notes = (kept, None) if self._notes is None else (batch.action, kept)
            estimates = batch.advantage, batch.value, batch.target
            return interface.Rollout(obs, action, log_probability, *estimates, batch.weight, notes)
        return batch._replace(legal=obs.legal)

    def _unless_stuck(self, legal: Array | None, values: Array) -> Array:
        """0 where the mask leaves no action, as it may in a final observation."""
        if legal is None:
            return values
        return jnp.where(any_action(legal, self.problem.code.counts), values, 0.0)


def _outputs_are_finite(nets: Nets, obs: Observation, rows: int) -> Array:
    """`[batch, 1]`. An argmax would hide a network's overflow, so the networks are asked too."""
    finite = jnp.ones((rows, 1), bool)
    for net in networks_in(nets):
        if not net.extra_size:
            finite &= jnp.isfinite(interface.Network(net)(obs)).all(axis=-1, keepdims=True)
    return finite


def programs_for(
    settings: Any, problem: Problem, encoder: Any, rng: np.random.Generator
) -> tuple[Programs, Weights]:
    """The programs of a network-based algorithm or of SGI, and their first weights."""
    if not isinstance(settings, Neural | SGI):
        reason = f"{type(settings).__name__} has no way to act or learn. {HOW_TO_EXTEND}"
        raise ConfigError(reason, ("algorithm",))
    builder = network.Builder(problem, encoder, rng)
    traced: Any = for_tracing(settings)
    parts = traced.parts(build := Builder(builder, traced))
    if isinstance(settings, Neural):
        parts = contract.checked_parts(settings, parts, build)
    builder.review()
    programs = Programs(settings, parts, build)
    return programs, {name: programs.packings[name].pack(p.weights) for name, p in parts.items()}
