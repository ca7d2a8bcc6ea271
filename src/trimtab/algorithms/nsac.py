"""Normalised soft actor-critic: the learner for few, costly steps, on any bounded action.

From XQC (Palenicek et al., 2025) and SimbaV2 (Lee et al., 2025) it takes normalised layers and
weights, critics that learn a histogram of scaled returns, and a low first temperature. Departures:
layer norm in place of batch norm, small networks with a high rate, and no entropy in the targets.
The critics also see the last few actions and rewards, which tell them what is under way in a plant
with dead time. `delays.py` covers what takes longer.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from trimtab.algorithms.base import needs_bounds
from trimtab.algorithms.delays import Delays
from trimtab.algorithms.interface import (
    Builder,
    Choice,
    Context,
    Loss,
    Nets,
    Network,
    Objective,
    Observation,
    OffPolicy,
    Part,
    Transitions,
)
from trimtab.algorithms.neural import HostOnly
from trimtab.algorithms.recall import mostly_told, recalled, recalled_size, untold
from trimtab.algorithms.soft_actor import SoftActor, projected
from trimtab.maths import histogram
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import td_target
from trimtab.maths.noise import correlated_normal, noise_state_size
from trimtab.maths.shapes import bucket
from trimtab.maths.soft_policy import action_features
from trimtab.nets.encoders import with_encoder_rate
from trimtab.schedules import Linear, Scheduled, ScheduledProbability
from trimtab.settings import Count, FixedByWeights, Fraction, Natural, Positive, Real, Widths
from trimtab.spaces.problem import Problem

_MANY_REALS, _FOR_MANY_REALS = 3, {"n_step": 3, "one_step_until": 10_000}
_SPREAD_OF_SIGMA = 2.07  # A uniform of this half-width has the entropy of a Gaussian with σ = 1.
_NEAR_CHOICE_ENTROPY = 0.15
_MOST_GRADIENT_STEPS, _MOST_SAMPLES = 32, 512


class NSAC(OffPolicy):
    """Normalised soft actor-critic, for discrete, bounded and hybrid actions.

    Its schedules are for 20,000 steps. `Auto` fits them to a budget. Rewards are always scaled.

    Attributes:
        encoder_learning_rate: For the encoders that have no rate of their own. They are not
            normalised, and so cannot bear `learning_rate`, which None gives them.
        least_train_every: What an unset `train_every` is with few streams. It grows with many.
        n_step: The rewards that a target sums. With 3 or more continuous entries the default is 3,
            and that of `one_step_until` is then 10,000.
        one_step_until: Until this many transitions a target has one reward, whatever `n_step` is.
            Sums value the policy that gathered the data, and a random one may do worse than none.
        critic_hidden: The widths of the critics' hidden layers. `hidden` is for the actor.
        policy_delay: The critics' gradient steps for each of the actor's.
        initial_temperature: What the weight of entropy starts at.
        initial_sigma: The spread of the first policy, before tanh. 1 fills the range evenly. With
            a `baseline` the default is smaller.
        spread: The share of its range that each continuous entry explores, about its mean.
        choice_entropy: The entropy that discrete entries keep, as a share of the most they can.
        noise_steps: How many steps the exploration noise takes to change. With 0 it is white.
        recall: How many of the latest actions and rewards the critics see.
        longest_delay: How many steps later an action can earn credit for an effect that the
            observation does not show. With 0 it earns none.
    """

    name = "nsac"
    masks = True
    random_warm_up: ClassVar[bool] = False
    needs_scaled_rewards: ClassVar[bool] = True

    learning_rate: Scheduled = Linear(start=3e-3, end=5e-4, steps=20_000)
    encoder_learning_rate: Scheduled | None = None
    max_grad_norm: Positive | None = None
    batch_size: Count = 128
    tau: Annotated[Positive, Fraction] = 0.05
    least_train_every: Annotated[Count, HostOnly] = 1
    one_step_until: Annotated[Natural, HostOnly] = 0
    critic_hidden: Widths = (128, 128)
    policy_delay: Count = 2
    initial_temperature: Positive = 0.01
    initial_sigma: Annotated[Real, Field(ge=0.01, le=2)] = 1.0
    spread: ScheduledProbability = Linear(start=0.6, end=0.15, steps=20_000)
    choice_entropy: ScheduledProbability = Linear(start=0.6, end=0.1, steps=20_000)
    noise_steps: Scheduled = Linear(start=16, end=4, steps=20_000)
    recall: Annotated[Natural, Field(le=1000), FixedByWeights] = 4
    longest_delay: Annotated[Natural, Field(le=1000), FixedByWeights] = 48

    def adapted(self, problem: Problem) -> Self:
        defaults: dict[str, Any] = {"initial_sigma": problem.near_sigma} if problem.corrects else {}
        # With more directions the actor finds more of a critic's errors. Real rewards dilute them.
        if problem.code.continuous >= _MANY_REALS and self.unset("n_step"):
            defaults |= _FOR_MANY_REALS
        return self.with_sizes(defaults)

    def _narrowed(self, now: dict[str, float], sigma: float) -> dict[str, float]:
        most = {"spread": _SPREAD_OF_SIGMA * sigma, "choice_entropy": _NEAR_CHOICE_ENTROPY}
        return now | {name: min(now[name], value) for name, value in most.items()}

    def rewards_summed(self, steps: int) -> int:
        return self.n_step if steps >= self.one_step_until else 1

    def sizes_for(self, streams: int) -> dict[str, Any]:
        """A gradient step for each transition, until a call would take too many."""
        every = -(-streams // _MOST_GRADIENT_STEPS)
        batch = min(self._least_batch() * bucket(every), _MOST_SAMPLES)
        every = max(every, self.least_train_every)
        return super().sizes_for(streams) | {"train_every": every, "batch_size": batch}

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_bounds(problem)

    @property
    def steps_before(self) -> int:
        return self.recall

    @property
    def errors_after(self) -> int:
        return self.longest_delay

    def parts(self, build: Builder) -> dict[str, Part]:
        width = build.problem.code.width
        build.reserve_carry(noise_state_size(width))
        improve = [Objective(self.actor_loss, every=self.policy_delay)]
        actor = SoftActor.build(build, self.initial_sigma)
        extra = width + recalled_size(build.problem.code, self.recall)
        critics = tuple(
            build.network(
                histogram.BINS,
                extra=extra,
                critic=True,
                hidden=self.critic_hidden,
                gain=0.1,
                normalized=True,
            )
            for _ in range(2)
        )
        temperatures = np.full(2, math.log(self.initial_temperature), np.float32)
        parts = {
            "actor": Part(actor, acts=True, objectives=improve, project=SoftActor.projected),
            "critics": Part(critics, target=True, project=projected),
            "log_temperatures": Part(temperatures, objectives=improve),
        }
        if self.longest_delay:
            network = build.network(
                self.longest_delay, extra=width, critic=True, gain=0.01, normalized=True
            )
            parts["delays"] = Part(Delays(network), objectives=improve, project=Delays.projected)
        if self.encoder_learning_rate is None:
            return parts
        return {
            name: replace(part, weights=with_encoder_rate(part.weights, "encoder_learning_rate"))
            for name, part in parts.items()
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Choice:
        policy = nets["actor"](obs)
        if not explore:
            return Choice(policy.mode())
        noise, carry = correlated_normal(context.carry, context.now["noise_steps"], context.random)
        return Choice(policy.draw(noise), carry=carry)

    def value(self, nets: Nets, obs: Observation) -> Array:
        return self.q_value(nets, obs, nets["actor"](obs).mode())

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        code = nets["actor"].code
        features = action_features(code, action)
        q = _lowest(nets["critics"], obs, features, untold(code, self.recall, len(action)))
        if "delays" not in nets:
            return q
        delays, usual = nets["delays"], action_features(code, nets["actor"](obs).mode())
        credit: Array = delays.credit(delays.network(obs, features) - delays.network(obs, usual))
        return q + credit

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The critics' histograms move towards one about r + γ Q', by their target copies."""
        code, random, rows = nets["actor"].code, context.random, len(batch.reward)
        features = action_features(code, batch.action)
        chosen = nets["actor"](batch.next_obs).draw(random.normal(features.shape))
        following = action_features(code, chosen), recalled(code, batch.next_past, rows)
        ahead = _lowest(context.targets["critics"], batch.next_obs, *following)
        target = td_target(batch.reward, batch.discount, ahead)
        told = mostly_told(self.recall, rows, random)
        inputs = jnp.concatenate([features, told * recalled(code, batch.past, rows)], axis=-1)
        logits = [critic(batch.obs, inputs) for critic in nets["critics"]]
        wanted = histogram.histogram_of(target)
        loss = reduce(jnp.add, [histogram.cross_entropy(x, wanted) for x in logits])
        q = histogram.mean_of(logits[0])
        cut = (jnp.abs(target) > histogram.MOST).astype(jnp.float32)
        error = jnp.where(
            told[:, 0], jnp.clip(target, -histogram.MOST, histogram.MOST) - q, jnp.nan
        )
        metrics = {"critic_loss": loss / 2, "q": q, "clipped_targets": cut}
        return Loss(loss, metrics=metrics, error=error, report=False)

    def actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The actor climbs Q + α H. The choices and the reals each have an α and a target for H."""
        code, obs, fixed = nets["actor"].code, batch.obs, jax.lax.stop_gradient
        policy, past = nets["actor"](obs), recalled(code, batch.past, len(batch.reward))
        actions, weight, entropies, reals = policy.candidates(context.random)
        features = action_features(code, actions)

        def mean(values: Array) -> Array:
            return jnp.sum(fixed(weight) * values, axis=0)

        q = _for_each(lambda each: _lowest(nets["critics"], obs, each, past), features)
        loss, metrics = jnp.zeros_like(batch.reward), {}
        if batch.later is not None:
            delays = fixed(nets["delays"])
            forecasts = _for_each(lambda each: delays.network(obs, each), features)
            usual = (weight[..., None] * forecasts).sum(axis=0)
            q += delays.credit(forecasts)
            loss += nets["delays"].loss(
                obs, action_features(code, batch.action), batch.later, usual
            )
            metrics["delays"] = jnp.full_like(loss, delays.shares.sum())
        log_temperatures = nets["log_temperatures"]
        for_choices, for_reals = jnp.exp(fixed(log_temperatures))
        (choice_entropy, most), entropy = policy.choice_entropy(), mean(entropies)
        soft = q + for_reals * entropies
        # About the mean, which takes most of the noise out of the gradient of drawn choices.
        level = fixed(mean(soft))
        actor_loss = -(level + (weight * (soft - level)).sum(axis=0) + for_choices * choice_entropy)
        wanted = mean(reals) * jnp.log(2 * jnp.maximum(context.now["spread"], 1e-3))
        loss += log_temperatures[0] * fixed(choice_entropy - context.now["choice_entropy"] * most)
        loss += log_temperatures[1] * fixed(entropy - wanted)
        temperature = jnp.full_like(loss, for_reals if code.continuous else for_choices)
        metrics |= {"entropy": entropy + choice_entropy, "temperature": temperature}
        return Loss(loss + actor_loss, metrics=metrics | {"actor_loss": actor_loss}, report=False)

    def _imitation_loss(self, nets: Nets, batch: Transitions, context: Context) -> Array:
        return jnp.asarray(
            nets["actor"](batch.obs).imitation_loss(batch.action, context._near_sigma)
        )


def _for_each(function: Callable[[Array], Array], candidates: Array) -> Array:
    """An encoder runs once for all of them."""
    return function(candidates[0])[None] if len(candidates) == 1 else jax.vmap(function)(candidates)


def _lowest(critics: tuple[Network, ...], obs: Observation, action: Array, past: Array) -> Array:
    inputs = jnp.concatenate([action, past], axis=-1)
    return reduce(lesser, [histogram.mean_of(critic(obs, inputs)) for critic in critics])
