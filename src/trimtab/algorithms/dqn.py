"""Deep Q-learning (Mnih et al., 2015).

With Double Q targets (van Hasselt et al., 2016), a dueling head (Wang et al., 2016), a categorical
head (Bellemare et al., 2017), noisy layers (Fortunato et al., 2018), self-predictive
representations (Schwarzer et al., 2021), and memory replayed from stored states with burn-in
(Kapturowski et al., 2019). Departures: the target network follows by Polyak averaging unless
`target_every` is set; the dueling streams share their hidden layers; targets are computed without
noise; and gradients flow through the burn-in steps.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.base import needs_no_critic_only
from trimtab.algorithms.interface import (
    Builder,
    Context,
    Loss,
    Nets,
    Network,
    Observation,
    OffPolicy,
    Part,
    Sequences,
    Transitions,
)
from trimtab.algorithms.neural import HostOnly, MemoryKind, exploration_for
from trimtab.algorithms.q_heads import Backup, CategoricalHead, ScalarHead, mean_of
from trimtab.algorithms.spr import SelfPrediction
from trimtab.encoders import OwnNetwork
from trimtab.errors import ConfigError
from trimtab.maths import categorical, choices
from trimtab.maths.distributions import Entries
from trimtab.maths.latents import effective_rank, unit
from trimtab.maths.random import Random
from trimtab.nets.transition import action_features
from trimtab.schedules import Linear, Scheduled, ScheduledProbability
from trimtab.settings import Count, Fraction, Natural, NonNegative, Positive, Real
from trimtab.spaces.problem import Problem


class DQN(OffPolicy):
    """Deep Q-learning, for discrete actions.

    Attributes:
        epsilon: The chance of a random action.
        double: Choose the next action with the online network, and value it with the target.
        dueling: Learn Q as a state value plus advantages.
        huber_delta: Where the loss turns from squared to linear. None keeps it squared.
        target_every: Copy the target network once in this many updates, in place of `tau`.
        atoms: Learn the distribution of returns, on this many values.
        value_range: The lowest and the highest of the `atoms`. If it is left unset, the agent
            normalises rewards, so that returns of any size fit.
        noisy: Explore by learned noise on the weights. `epsilon` is then 0 unless it is set.
        noisy_sigma: The first scale of that noise.
        spr_weight: The weight of self-prediction, a loss on predicting its own latent states.
        spr_steps: How many steps ahead it predicts them.
        spr_tau: The share of the way that self-prediction's target network moves at each update.
        shift: In training, move each convolved leaf by up to this many sites.
        intensity: In training, scale each convolved leaf by a factor with this deviation.
        memory: "gru" or "lstm", for a recurrent core.
        memory_size: The width of that core.
        sequence_length: The steps that it is trained on at once.
        burn_in: The steps that run before each sequence, to refresh its stored state.
        critic: Your own Q network.
    """

    name = "dqn"
    actions = "discrete"
    masks = True
    sized = (*OffPolicy.sized, "epsilon")
    random_warm_up: ClassVar[bool] = False  # ε sees to that.

    learning_rate: Scheduled = 5e-4
    buffer_size: Count = 50_000
    epsilon: Annotated[ScheduledProbability, HostOnly] = Linear(start=1.0, end=0.05, steps=10_000)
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
        if problem.code.continuous:
            return f"needs discrete actions, and got {problem.action.space}"
        return needs_no_critic_only(problem)

    def adapted(self, problem: Problem) -> Self:
        if self.atoms and problem.code.discrete > 1:
            reason = "it needs a single Discrete action, and this one has several entries."
            raise ConfigError(reason, ("algorithm", "atoms"))
        return self.replace(epsilon=0.0) if self.noisy and self.unset("epsilon") else self

    @property
    def scales_rewards(self) -> bool:
        return self.atoms is None or self.needs_scaled_rewards

    @property
    def needs_scaled_rewards(self) -> bool:
        return self.atoms is not None and self.unset("value_range")

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return super().sizes_for(streams) | {"epsilon": exploration_for(streams, self.epsilon)}

    @property
    def sequence(self) -> int | None:
        return self.sequence_length if self.memory else None

    @property
    def lead_in(self) -> int:
        return self.burn_in if self.memory else 0

    @property
    def lookahead(self) -> int:
        return self.spr_steps if self.spr_weight else 0

    def parts(self, build: Builder) -> dict[str, Part]:
        q = build.network(
            self._head(build.choices).size(sum(build.choices)),
            gain=0.1,
            memory=self.memory,
            memory_size=self.memory_size,
            own="critic",
            shift=self.shift,
            intensity=self.intensity,
        )
        tau, every = (1.0, self.target_every) if self.target_every else (self.tau, 1)
        average = self.spr_tau if self.spr_weight else None
        parts = {"q": Part(q, acts=True, target=True, tau=tau, target_every=every, average=average)}
        if self.noisy:
            parts["noise"] = Part(build.noise(q, self.noisy_sigma), acts=True)
        if self.spr_weight:
            parts["spr"] = Part(SelfPrediction(q, build), average=average)
        return parts

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        entries = Entries(obs._choices)
        if not explore:
            return entries.best(entries.split(self.action_values(nets, obs), obs.legal))
        q = self._head(obs._choices).q(self._with_noise(nets, context.random)(obs))
        return entries.epsilon_greedy(q, obs.legal, context.now["epsilon"], context.random)

    def action_values(self, nets: Nets, obs: Observation) -> Array:
        return self._head(obs._choices).q(nets["q"](obs))

    def value(self, nets: Nets, obs: Observation) -> Array:
        q, counts = self.action_values(nets, obs), obs._choices
        return mean_of(q, _best(q, obs.legal, counts), len(counts))

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        return mean_of(
            self.action_values(nets, obs), _flags(action, obs._choices), len(obs._choices)
        )

    def loss(self, nets: Nets, batch: Transitions | Sequences, context: Context) -> Loss:
        """Q(s, a) moves towards r + γ Q'(s', a'), where a' is the best next action."""
        if isinstance(batch, Sequences):
            return self._sequence_loss(nets, batch, context)
        online, target, random = nets["q"], context.targets["q"], context.random
        obs, next_obs = online.augment(batch.obs, random), online.augment(batch.next_obs, random)
        backup = self._backup(batch, online(next_obs), target(next_obs), next_obs.legal)
        trained, action = self._with_noise(nets, random), _flags(batch.action, context.choices)
        head = self._head(context.choices)
        if batch.future is None:
            return head.loss(trained(obs, None, random), action, backup)

        # One pass of the encoder serves both this loss and that of self-prediction.
        features, latent = online.encode(obs, random)
        task = head.loss(trained.head(features, random), action, backup)
        future = replace(batch.future, obs=online.augment(batch.future.obs, random))
        averages = context.averages["q"], context.averages["spr"]
        loss, similarity = nets["spr"].loss(online, latent, future, averages)
        metrics = {"loss": task.value, "spr_loss": loss, "spr_similarity": similarity}
        rank = effective_rank(unit(jax.lax.stop_gradient(latent).reshape(len(loss), -1)))
        metrics["latent_rank"] = jnp.full_like(loss, rank)
        total = task.value + self.spr_weight * loss
        return Loss(total, metrics={**task.metrics, **metrics}, error=task.error)

    def _sequence_loss(self, nets: Nets, batch: Sequences, context: Context) -> Loss:
        online, target, random = nets["q"], context.targets["q"], context.random
        obs = online.augment(batch.obs, random)
        outputs = self._with_noise(nets, random)(obs, None, random)
        clean = online(obs) if self.noisy else outputs
        legal = None if obs.legal is None else batch.at_next(obs.legal)
        backup = self._backup(batch, batch.at_next(clean), batch.at_next(target(obs)), legal)
        action = _flags(batch.action, context.choices)
        return self._head(context.choices).loss(batch.at_steps(outputs), action, backup)

    def _backup(
        self, batch: Transitions | Sequences, online: Array, target: Array, legal: Array | None
    ) -> Backup:
        """From both networks' outputs at the next observation."""
        counts = batch.obs._choices
        scores = self._head(counts).q(jax.lax.stop_gradient(online) if self.double else target)
        return Backup(batch.reward, batch.discount, target, _best(scores, legal, counts))

    def _head(self, counts: tuple[int, ...]) -> ScalarHead | CategoricalHead:
        if self.atoms is None:
            return ScalarHead(self.dueling, self.huber_delta, len(counts))
        return CategoricalHead(self.dueling, categorical.support(*self.value_range, self.atoms))

    def _with_noise(self, nets: Nets, random: Random) -> Network:
        q: Network = nets["q"]
        return q.with_noise(nets["noise"], random) if self.noisy else q


def _flags(action: Array, counts: tuple[int, ...]) -> Array:
    return action_features(action, counts) > 0


def _best(q: Array, legal: Array | None, counts: tuple[int, ...]) -> Array:
    entries = Entries(counts)
    return _flags(
        entries.joined([choices.greedy(x, None) for x in entries.split(q, legal)]), counts
    )
