"""Deep Q-learning (Mnih et al., 2015).

With Double Q targets (van Hasselt et al., 2016), a dueling head (Wang et al., 2016), a categorical
head (Bellemare et al., 2017), noisy layers (Fortunato et al., 2018), self-predictive
representations (Schwarzer et al., 2021), and memory replayed from stored states with burn-in
(Kapturowski et al., 2019). Departures: the target network follows by Polyak averaging unless
`target_every` is set; the dueling streams share their hidden layers; targets are computed without
noise; and gradients flow through the burn-in steps.
"""

from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms import spr
from trimtab.algorithms.base import Mode, needs_no_critic_only, needs_one_choice
from trimtab.algorithms.batches import Sequences, Transitions
from trimtab.algorithms.families import MemoryKind, Replay, exploration_for
from trimtab.algorithms.learner import Choice, Context, Learner, Loss, Nets, Objective, Part
from trimtab.algorithms.q_heads import Backup, CategoricalHead, ScalarHead
from trimtab.encoders import OwnNetwork
from trimtab.errors import ConfigError
from trimtab.maths import categorical, choices
from trimtab.maths.random import Random
from trimtab.nets.augmentation import augment, check_shift, grids_of
from trimtab.nets.inputs import Observation, legal_actions
from trimtab.nets.network import Builder, Memory, Network
from trimtab.nets.noisy import noise_for, with_noise
from trimtab.schedules import Linear, Scheduled, ScheduledProbability, value_at
from trimtab.settings import Count, Fraction, Natural, NonNegative, Positive, Real
from trimtab.spaces.problem import Problem


class DQN(Replay):
    """Deep Q-learning, for one Discrete action.

    Attributes:
        epsilon: The chance of a random action.
        double: Choose the next action with the online network, and value it with the target.
        dueling: Learn Q as a state value plus advantages.
        huber_delta: Where the loss turns from squared to linear. None keeps it squared.
        target_every: Copy the target network once in this many updates, in place of `tau`.
        atoms: Learn the distribution of returns, on this many values across `value_range`.
        noisy: Explore by learned noise on the weights, which starts at `noisy_sigma`.
            `epsilon` is then 0 unless it is set.
        spr_weight: The weight of a loss on predicting its own latents `spr_steps` ahead, against
            a copy of the network that follows at the rate `spr_tau`.
        shift, intensity: In training, move each convolved leaf by up to `shift` sites, and scale
            it by a factor whose standard deviation is `intensity`.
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
    atoms: Annotated[Count, Field(ge=2)] | None = None
    value_range: tuple[Real, Real] = (-10.0, 10.0)
    noisy: bool = False
    noisy_sigma: Positive = 0.5
    spr_weight: NonNegative = 0.0
    spr_steps: Count = 5
    spr_tau: Annotated[Positive, Fraction] = 0.01
    shift: Natural = 0
    intensity: Annotated[NonNegative, Field(lt=0.5)] = 0.0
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
        if self.atoms:
            self._refuse_idle("with `atoms`, whose loss is a divergence", "huber_delta")
        else:
            self._refuse_idle("without `atoms`", "value_range")
        if self.value_range[0] >= self.value_range[1]:
            reason = f"expected the lowest return, then a higher one; got {list(self.value_range)}."
            raise ConfigError(reason, ("value_range",))
        if not self.noisy:
            self._refuse_idle("unless `noisy` is true", "noisy_sigma")
        if not self.spr_weight:
            self._refuse_idle("without `spr_weight`", "spr_steps", "spr_tau")
        elif self.memory:
            reason = "it predicts from single observations, so it cannot have `memory`."
            raise ConfigError(f"{reason} Use `frame_stack`.", ("spr_weight",))
        for name in ("noisy", "spr_weight", "shift", "intensity"):
            if self.critic and getattr(self, name):
                reason = "it cannot reach inside a whole `critic` of your own. Use `encoder`."
                raise ConfigError(reason, (name,))
        return self

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_one_choice(problem) or needs_no_critic_only(problem)

    def adapted(self, problem: Problem) -> Self:
        return self.replace(epsilon=0.0) if self.noisy and self.unset("epsilon") else self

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

    @property
    def lookahead(self) -> int:
        return self.spr_steps if self.spr_weight else 0

    def learner(self, builder: Builder) -> Learner:
        return _Learner(self, builder)


class _Learner(Learner):
    def __init__(self, settings: DQN, builder: Builder) -> None:
        self._settings, self._problem = settings, builder.problem
        self._head = _head_for(settings, builder.problem.code.counts[0])
        network = builder.network(
            "actor",
            settings.hidden,
            settings.activation,
            self._head.size,
            gain=0.1,
            core=settings.memory and (settings.memory, settings.memory_size),
            own=("critic", settings.critic),
        )
        _check_augmentation(settings, network)
        tau, every = (1.0, settings.target_every) if settings.target_every else (settings.tau, 1)
        average = settings.spr_tau if settings.spr_weight else None
        self.parts = {"q": Part(network, acts=True, tau=tau, target_every=every, average=average)}
        if settings.noisy:
            self.parts["noise"] = Part(noise_for(network, settings.noisy_sigma), acts=True)
        if settings.spr_weight:
            self.parts["spr"] = Part(spr.Predictor(network, builder), average=average)
        self.objectives = (Objective(tuple(self.parts), self._loss),)
        self.carry_size = network.state_size

    def _noisy(self, nets: Nets, random: Random) -> Network:
        return with_noise(nets["q"], nets["noise"], random) if self._settings.noisy else nets["q"]

    def action_values(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        outputs, carry = nets["q"].recall(obs, Memory(carry))
        return self._head.q(outputs), carry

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
        legal = legal_actions(self._problem, obs)
        if mode == "greedy":
            q, carry = self.action_values(nets, obs, carry)
            choice = choices.greedy(q, legal)
        else:
            q, carry = self.action_values({"q": self._noisy(nets, context.random)}, obs, carry)
            choice = choices.epsilon_greedy(q, legal, context.now["epsilon"], context.random)
        return Choice(choices.as_code(choice, q)[..., None], carry)

    def _loss(self, nets: Nets, batch: Transitions | Sequences, context: Context) -> Loss:
        if isinstance(batch, Sequences):
            return self._sequence_loss(nets, batch, context)
        online, random = nets["q"], context.random
        obs, next_obs = (self._augmented(online, x, random) for x in (batch.obs, batch.next_obs))
        legal = legal_actions(self._problem, batch.next_obs)
        backup = self._backup(batch, online(next_obs), context.targets["q"](next_obs), legal)
        trained, action = self._noisy(nets, random), batch.action[..., 0]
        if batch.future is None:
            return self._head.loss(trained(obs, None, random), action, backup)

        latent, features = spr.encode(online, obs, random)
        assert trained.output is not None
        task = self._head.loss(trained.output(trained.hidden(features, random)), action, backup)
        future = batch.future._replace(obs=self._augmented(online, batch.future.obs, random))
        slow = context.averages["q"], context.averages["spr"]
        loss, similarity = spr.prediction_loss((online, nets["spr"]), slow, latent, future)
        metrics = {**task.metrics, "spr_loss": loss, "spr_similarity": similarity}
        return Loss(task.value + self._settings.spr_weight * loss, metrics, task.error)

    def _sequence_loss(self, nets: Nets, batch: Sequences, context: Context) -> Loss:
        def at_bootstrap(values: Array) -> Array:
            return jnp.take_along_axis(values, batch.bootstrap[..., None], axis=1)

        online, random = nets["q"], context.random
        obs = self._augmented(online, batch.obs, random)
        outputs, _ = self._noisy(nets, random).recall(obs, batch.memory, random)
        clean = online.recall(obs, batch.memory)[0] if self._settings.noisy else outputs
        target, _ = context.targets["q"].recall(obs, batch.memory)
        if (legal := legal_actions(self._problem, batch.obs)) is not None:
            legal = at_bootstrap(legal)
        backup = self._backup(batch, at_bootstrap(clean), at_bootstrap(target), legal)
        start = self._settings.burn_in
        outputs = outputs[:, start : start + batch.weight.shape[1]]
        return self._head.loss(outputs, batch.action[..., 0], backup)

    def _backup(
        self, batch: Transitions | Sequences, online: Array, target: Array, legal: Array | None
    ) -> Backup:
        scores = self._head.q(jax.lax.stop_gradient(online) if self._settings.double else target)
        return Backup(batch.reward, batch.discount, target, scores, legal)

    def _augmented(self, network: Network, obs: Observation, random: Random) -> Observation:
        shift, intensity = self._settings.shift, self._settings.intensity
        return augment(obs, network.encoder, random, shift=shift, intensity=intensity)


def _head_for(settings: DQN, actions: int) -> ScalarHead | CategoricalHead:
    if settings.atoms is None:
        return ScalarHead(actions, settings.dueling, settings.huber_delta)
    atoms = categorical.support(*settings.value_range, settings.atoms)
    return CategoricalHead(actions, settings.dueling, atoms)


def _check_augmentation(settings: DQN, network: Network) -> None:
    grids = grids_of(network.encoder)
    if settings.shift and not grids:
        reason = "it moves convolved leaves, and there are none. Declare one in `encoder`."
        raise ConfigError(reason, ("algorithm", "shift"))
    if settings.intensity and all(grid.leaf.kind == "categorical" for grid in grids):
        reason = "it scales convolved leaves of numbers, and there are none. See `encoder`."
        raise ConfigError(reason, ("algorithm", "intensity"))
    check_shift(settings.shift, grids, ("algorithm", "shift"))
