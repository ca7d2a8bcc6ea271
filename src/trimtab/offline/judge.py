"""Fitted Q evaluation (Le et al., 2019), and a model of the actions that a log holds.

Departures: the critic is like NSAC's, so it sees the last few steps and learns a histogram. One
fitted by squared error can feed on its own errors. Targets are held to what the rewards allow.
"""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms.interface import (
    Builder,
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
from trimtab.algorithms.recall import recalled, recalled_size
from trimtab.maths import histogram
from trimtab.maths.losses import td_target
from trimtab.maths.soft_policy import action_features, used_reals
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction, Positive
from trimtab.spaces.actions import ActionCode

RECALL = 4
_BINS, _BLUR = 25, 1.0
"""A real entry's range has this many bins, and a logged value counts for about one on each side."""
_RARE = 0.1
"""An action is covered if each entry is logged at least this share as often as by pure chance."""


class Critic(eqx.Module):
    network: Network
    code: ActionCode = eqx.field(static=True)

    def __call__(self, obs: Observation, action: Array, past: Array) -> Array:
        return histogram.mean_of(self.logits(obs, action, past))

    def logits(self, obs: Observation, action: Array, past: Array) -> Array:
        return self.network(obs, jnp.concatenate([action_features(self.code, action), past], -1))

    def projected(self) -> "Critic":
        return Critic(self.network.projected(), self.code)


class Judge(OffPolicy):
    """`_next_action` of its batches is the policy's action on each `next_obs`.

    Attributes:
        most_loss, most_gain: The sizes of the returns that can be, in the critic's units.
        behaviour_every: The model of the log steps this seldom, or it would learn it by heart.
    """

    name = "judge"
    masks = True

    most_loss: Scheduled = 0.0
    most_gain: Scheduled = 0.0
    behaviour_every: Count = 1
    learning_rate: Scheduled = 3e-3
    max_grad_norm: Positive | None = None
    batch_size: Count = 256
    tau: Annotated[Positive, Fraction] = 0.1

    @property
    def steps_before(self) -> int:
        return RECALL

    def parts(self, build: Builder) -> dict[str, Part]:
        code = build.problem.code
        extra = code.width + recalled_size(code, RECALL)
        critic = Critic(build.network(histogram.BINS, extra=extra, gain=0.1, normalized=True), code)
        behaviour = build.network(sum(_counts(code)), gain=0.01, normalized=True)
        learn = [Objective(self.behaviour_loss, every=self.behaviour_every)]
        return {
            "critic": Part(critic, acts=True, target=True, project=Critic.projected),
            "behaviour": Part(behaviour, objectives=learn, project=Network.projected),
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        raise NotImplementedError

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        code, rows = nets["critic"].code, len(batch.reward)
        following = batch._next_action, recalled(code, batch.next_past, rows)
        ahead = context.targets["critic"](batch.next_obs, *following)
        ahead = jnp.clip(ahead, -context.now["most_loss"], context.now["most_gain"])
        wanted = histogram.histogram_of(td_target(batch.reward, batch.discount, ahead))
        logits = nets["critic"].logits(batch.obs, batch.action, recalled(code, batch.past, rows))
        return Loss(histogram.cross_entropy(logits, wanted))

    def behaviour_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The cross-entropy of each entry of the logged action, with a real one in bins."""
        log_probs, wanted, used = self._behaviour(nets, batch.obs, batch.action)
        return Loss(-(used * _by_entry(nets, wanted * log_probs)).sum(axis=-1))

    def measure(self, nets: Nets, batch: Transitions, context: Context, training: bool) -> Array:
        """`[2, batch]`: Q of `batch.action`, and whether the log covers that action."""
        code = nets["critic"].code
        q = nets["critic"](batch.obs, batch.action, recalled(code, batch.past, len(batch.reward)))
        log_probs, wanted, used = self._behaviour(nets, batch.obs, batch.action)
        chance = _by_entry(nets, wanted * jnp.exp(log_probs)) * np.array(_counts(code))
        inside = (jnp.abs(batch.action[:, code.discrete :]) <= 1).all(axis=-1)
        return jnp.stack([q, ((chance >= _RARE) | (used == 0)).all(axis=-1) & inside])

    def _behaviour(self, nets: Nets, obs: Observation, action: Array) -> tuple[Array, Array, Array]:
        """For every value of every entry its log-probability and its share in `action`; and which
        entries are in use."""
        code = nets["critic"].code
        choices, reals = jnp.split(action, [code.discrete], axis=-1)
        ends = np.cumsum(_counts(code))[:-1]
        logits = jnp.split(nets["behaviour"](obs), ends, axis=-1)
        log_probs = jnp.concatenate(list(map(jax.nn.log_softmax, logits)), axis=-1)
        distance = (reals[..., None] - np.linspace(-1, 1, _BINS)) * (_BINS - 1) / (2 * _BLUR)
        bins = jax.nn.softmax(-(distance**2) / 2).reshape(len(action), -1)
        flags = action_features(code, action)[:, : sum(code.counts)]
        used = jnp.concatenate([jnp.ones_like(choices), used_reals(code, choices)], axis=-1)
        return log_probs, jnp.concatenate([flags, bins], axis=-1), used


def _counts(code: ActionCode) -> tuple[int, ...]:
    return code.counts + (_BINS,) * code.continuous


def _by_entry(nets: Nets, values: Array) -> Array:
    """Sums over the values of each entry."""
    counts = _counts(nets["critic"].code)
    return values @ np.eye(len(counts), dtype=np.float32).repeat(counts, axis=0)
