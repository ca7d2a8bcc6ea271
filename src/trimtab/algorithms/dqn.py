"""Deep Q-learning (Mnih et al., 2015).

With Double Q targets (van Hasselt et al., 2016), a dueling head (Wang et al., 2016), and memory
replayed from stored states with burn-in (Kapturowski et al., 2019). Departures: the target
network follows by Polyak averaging unless `target_every` is set; the dueling streams share their
hidden layers; and gradients flow through the burn-in steps.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import model_validator

from trimtab.algorithms.base import Mode, needs_one_choice
from trimtab.algorithms.families import MemoryKind, Replay, exploration_for
from trimtab.algorithms.learner import (
    Choice,
    Context,
    Learner,
    Loss,
    Nets,
    Objective,
    Part,
    Sequences,
    Transitions,
)
from trimtab.encoders import OwnNetwork
from trimtab.errors import ConfigError
from trimtab.maths import choices
from trimtab.maths.losses import huber, squared_error, td_target
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation, legal_actions
from trimtab.nets.network import Builder, Memory, Network
from trimtab.schedules import Linear, Scheduled, ScheduledProbability, value_at
from trimtab.settings import Count, Natural, Positive
from trimtab.spaces.problem import Problem


class DQN(Replay):
    """Deep Q-learning, for one Discrete action.

    Attributes:
        epsilon: The chance of a random action.
        double: Choose the next action with the online network, and value it with the target.
        dueling: Learn Q as a state value plus advantages.
        huber_delta: Where the loss turns from squared to linear. None keeps it squared.
        target_every: Copy the target network once in this many updates, in place of `tau`.
        memory: "gru" or "lstm", of `memory_size`, trained on `sequence_length` steps that follow
            `burn_in` others.
        critic: Your own Q network.
    """

    name: ClassVar[str] = "dqn"
    sized: ClassVar[tuple[str, ...]] = (*Replay.sized, "epsilon")

    learning_rate: Scheduled = 5e-4
    buffer_size: Count = 50_000
    epsilon: ScheduledProbability = Linear(start=1.0, end=0.05, steps=10_000)
    double: bool = True
    dueling: bool = False
    huber_delta: Positive | None = 1.0
    target_every: Count | None = None
    memory: MemoryKind = None
    memory_size: Count = 64
    sequence_length: Count = 16
    burn_in: Natural = 4
    critic: OwnNetwork = None

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if not self.memory:
            self._refuse_idle("without `memory`", "memory_size", "sequence_length", "burn_in")
        if self.target_every and self.tau not in (1, DQN.model_fields["tau"].default):
            raise ConfigError("`target_every` makes hard copies. Set it or `tau`.", ("tau",))
        return self

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_one_choice(problem)

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return super().sizes_for(streams) | {"epsilon": exploration_for(streams, self.epsilon)}

    def at(self, steps: int) -> dict[str, float]:
        return super().at(steps) | {"epsilon": value_at(self.epsilon, steps)}

    @property
    def sequence(self) -> int | None:
        return self.sequence_length if self.memory else None

    @property
    def lead_in(self) -> int:
        return self.burn_in if self.memory else 0

    def learner(self, builder: Builder) -> Learner:
        return _Learner(self, builder)


class _Learner(Learner):
    def __init__(self, settings: DQN, builder: Builder) -> None:
        self._settings, self._problem = settings, builder.problem
        network = builder.network(
            "actor",
            settings.hidden,
            settings.activation,
            builder.problem.code.counts[0] + settings.dueling,
            gain=0.1,
            core=settings.memory and (settings.memory, settings.memory_size),
            own=("critic", settings.critic),
        )
        tau, every = (1.0, settings.target_every) if settings.target_every else (settings.tau, 1)
        self.parts = {"q": Part(network, acts=True, tau=tau, target_every=every)}
        self.objectives = (Objective(("q",), self._loss),)
        self.carry_size = network.state_size

    def _q(
        self, network: Network, obs: Observation, memory: Memory, random: Random | None = None
    ) -> tuple[Array, Array]:
        q, state = network.recall(obs, memory, random)
        if self._settings.dueling:
            value, advantage = q[..., :1], q[..., 1:]
            q = value + advantage - advantage.mean(axis=-1, keepdims=True)
        return q, state

    def action_values(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        return self._q(nets["q"], obs, Memory(carry))

    def value(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        q, carry = self.action_values(nets, obs, carry)
        return choices.greedy_value(q, q, legal_actions(self._problem, obs)), carry

    def q_value(
        self, nets: Nets, obs: Observation, carry: Array, action: Array
    ) -> tuple[Array, Array]:
        q, carry = self.action_values(nets, obs, carry)
        return choices.pick(q, action[..., 0]), carry

    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        q, carry = self.action_values(nets, obs, carry)
        legal = legal_actions(self._problem, obs)
        if mode == "greedy":
            choice = choices.greedy(q, legal)
        else:
            choice = choices.epsilon_greedy(q, legal, context.now["epsilon"], context.random)
        return Choice(choice[..., None], carry)

    def _now_and_next(
        self, network: Network, batch: Transitions | Sequences, random: Random | None
    ) -> tuple[Array, Array]:
        if isinstance(batch, Transitions):
            none = Memory(jnp.zeros(0))
            q, _ = self._q(network, batch.obs, none, random)
            return q, self._q(network, batch.next_obs, none)[0]
        q, _ = self._q(network, batch.obs, batch.memory, random)
        start = self._settings.burn_in
        return q[:, start : start + batch.weight.shape[1]], _at_bootstrap(q, batch)

    def _loss(self, nets: Nets, batch: Transitions | Sequences, context: Context) -> Loss:
        q, next_online = self._now_and_next(nets["q"], batch, context.random)
        _, next_q = self._now_and_next(context.targets["q"], batch, None)
        if isinstance(batch, Transitions):
            legal = legal_actions(self._problem, batch.next_obs)
        elif (legal := legal_actions(self._problem, batch.obs)) is not None:
            legal = _at_bootstrap(legal, batch)
        scores = jax.lax.stop_gradient(next_online) if self._settings.double else next_q
        target = td_target(
            batch.reward, batch.discount, choices.greedy_value(next_q, scores, legal)
        )
        taken, delta = choices.pick(q, batch.action[..., 0]), self._settings.huber_delta
        loss = huber(taken, target, delta) if delta else squared_error(taken, target) / 2
        return Loss(loss, {"loss": loss, "q": taken}, jnp.abs(taken - target))


def _at_bootstrap(values: Array, batch: Sequences) -> Array:
    return jnp.take_along_axis(values, batch.bootstrap[..., None], axis=1)
