"""SGI (Schwarzer et al., 2021): three losses that teach an encoder from steps without rewards.

Departures: every loss is masked at an episode's end. The projection is standardised over the
batch on its way into the heads, in place of batch norm inside the encoder. The goal's values take
the action as an input, so any action space will do, and their head is not dueling and has no noise.
"""

from typing import Annotated, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.interface import Builder, Context, Loss, Nets, Part
from trimtab.algorithms.neural import HostOnly
from trimtab.algorithms.optimizer import Optimizer, OptimizerSetting
from trimtab.errors import ConfigError
from trimtab.maths import categorical, choices
from trimtab.maths.distributions import Entries
from trimtab.maths.latents import self_predictive, standardized
from trimtab.nets.augmentation import augment, check_shift, grids_of
from trimtab.nets.encoders import Encoder
from trimtab.nets.goals import GoalValues, goal_distance, perturbed_goals
from trimtab.nets.inputs import Observation
from trimtab.nets.layers import Dense, Hidden
from trimtab.nets.transition import TransitionModel, action_features, transition_for
from trimtab.schedules import Scheduled
from trimtab.settings import (
    Count,
    Fraction,
    Free,
    Integer,
    Natural,
    NonNegative,
    Positive,
    Settings,
)
from trimtab.spaces.actions import ActionCode

# A return sums the changes of a distance in [0, 1], so it stays within the reward's scale.
_REWARD_SCALE = 10.0
_ATOMS = categorical.support(-_REWARD_SCALE, _REWARD_SCALE, 51)
_CANDIDATES = 8
"""Logged actions that the best one is sought among, where they cannot all be listed."""
_SITES_FOR_EACH_SHIFT = 21  # The paper shifts frames of 84 by 4.


class Windows(NamedTuple):
    """`action[:, k]` leads from `obs[:, k]` to `obs[:, k + 1]`, where `valid[:, k]`.

    The first step is always valid. With goals, each window's is one more entry of `obs`.
    """

    obs: Observation
    action: Array
    used: Array
    """Which continuous entries of each action took effect."""
    valid: Array
    weight: Array
    legal: Array | None = None
    """The mask of each observation, which the programs fill in."""


class SGI(Settings):
    """How `tt.pretrain` learns. A weight of 0 turns its objective off.

    Attributes:
        learning_rate: A number, or a schedule that counts updates.
        batch_size: The windows of steps in an update.
        spr_weight: The weight of predicting the latents of the next observations.
        inverse_weight: The weight of naming the action between two latents.
        goal_weight: The weight of Q-learning to reach a later latent, the goal.
        spr_steps: How many steps ahead the latents are predicted.
        spr_tau: How far the target encoder and heads follow at each update.
        goal_steps: The most steps that a goal lies ahead.
        gamma: The discount for each step towards a goal.
        head_size: The width of the projection and of the heads' hidden layers.
        shift: The most sites that a convolved leaf is moved by. None is 1/21 of its shortest side.
        intensity: The deviation of the factor that a convolved leaf is scaled by.
        max_grad_norm: The limit on the norm of each part's gradient. None is no limit.
        optimizer: An `Optimizer`, or the name of one.
    """

    learning_rate: Annotated[Scheduled, HostOnly, Free] = 3e-4
    batch_size: Annotated[Integer, Field(ge=2)] = 256
    spr_weight: NonNegative = 1.0
    inverse_weight: NonNegative = 1.0
    goal_weight: NonNegative = 1.0
    spr_steps: Count = 5
    spr_tau: Annotated[Positive, Field(le=1)] = 0.01
    goal_steps: Count = 49
    gamma: Fraction = 0.99
    head_size: Count = 256
    shift: Natural | None = None
    intensity: NonNegative = 0.05
    max_grad_norm: Positive | None = 10.0
    optimizer: OptimizerSetting = Optimizer()

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if not (self.spr_weight or self.inverse_weight or self.goal_weight):
            raise ConfigError("every objective has a weight of 0, so nothing would be learnt.")
        return self

    @property
    def window(self) -> int:
        """The steps in a sample."""
        return self.spr_steps if self.spr_weight or self.inverse_weight else 1

    def parts(self, build: Builder) -> dict[str, Part]:
        encoder = build.network(None, hidden=(), activation="relu")._network.encoder
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(encoder))):
            raise ConfigError("it has no weights to pretrain.", ("encoder",))
        grids = grids_of(encoder)
        for name in ("shift", "intensity"):
            if not grids and getattr(self, name) not in (0, SGI.model_fields[name].default):
                reason = "it has no effect without a convolution as `encoder`."
                raise ConfigError(reason, ("sgi", name))
        check_shift(self._shift(encoder), grids, ("sgi", "shift"))
        return {
            "encoder": Part(encoder, target=True, tau=self.spr_tau),
            "heads": Part(Heads(self, encoder, build), target=True, tau=self.spr_tau),
        }

    def _shift(self, encoder: Encoder) -> int:
        shortest = min((min(grid.sites) for grid in grids_of(encoder)), default=0)
        return round(shortest / _SITES_FOR_EACH_SHIFT) if self.shift is None else self.shift

    def loss(self, nets: Nets, batch: Windows, context: Context) -> Loss:
        losses, _ = self.measure(nets, batch, context, training=True)
        return Loss(losses["loss"], metrics=losses)

    def measure(
        self, nets: Nets, batch: Windows, context: Context, *, training: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """For each window: its losses, then its first latent and what was made of its first step.

        Only training has augmentation and dropout.
        """
        random, heads, valid = context.random, nets["heads"], batch.valid
        always, steps = valid[:, :1], valid.shape[1]
        obs = batch.obs
        if training:
            shift = self._shift(nets["encoder"])
            obs = augment(obs, nets["encoder"], random, shift=shift, intensity=self.intensity)
        encoder, slow = nets["encoder"], context.targets
        latent = encoder.latent(_at(obs, 0), random if training else None)
        features = encoder.finish(latent)
        state = standardized(projected := heads.projection(features), always[:, 0])
        # Only the goal's reward needs the target's view of the first observation.
        first = 0 if self.goal_weight else 1
        targets = slow["encoder"](_at(obs, slice(first, None)))
        following = standardized(
            slow["heads"].projection(targets[:, 1 - first :][:, :steps]), valid
        )
        losses, details = {}, {"latent": features, "projected": projected}
        if heads.transition is not None:
            rolled = encoder.finish(heads.transition.unroll(latent, batch.action))
            rolled = standardized(heads.projection(rolled), valid)
        if self.spr_weight:
            prediction = heads.prediction(rolled)
            losses["spr_loss"] = self_predictive(prediction, following, valid)
        if self.inverse_weight:
            hidden, output = heads.inverse
            before = jnp.hstack([state[:, None], rolled[:, :-1]])
            guess = output(hidden(jnp.concatenate([before, following], axis=-1)))
            losses["inverse_loss"], judged = _inverse_loss(heads.code, guess, batch)
            details |= judged
        if self.goal_weight:
            targets = standardized(targets, jnp.hstack([always, valid, always]))
            states = state, following[:, 0]
            losses["goal_loss"] = self._goal_loss(heads, states, targets, batch, context)
        weights = {
            "spr_loss": self.spr_weight,
            "inverse_loss": self.inverse_weight,
            "goal_loss": self.goal_weight,
        }
        total: Any = sum(weights[name] * loss for name, loss in losses.items())
        return {"loss": total} | losses, details

    def _goal_loss(
        self,
        heads: "Heads",
        states: tuple[Array, Array],
        targets: Array,
        batch: Windows,
        context: Context,
    ) -> Array:
        """One step of distributional Q-learning, which is rewarded for getting nearer the goal."""
        assert heads.goal is not None
        code, gamma = heads.code, self.gamma
        now, following = targets[:, 0], targets[:, 1]
        goal = perturbed_goals(targets[:, -1], context.random)
        reward = _REWARD_SCALE * gamma * (goal_distance(now, goal) - goal_distance(following, goal))
        taken = action_features(batch.action[:, 0], code.counts)
        if code.size == code.discrete == 1:
            candidates = jnp.tile(jnp.eye(code.counts[0], dtype=jnp.float32), (len(taken), 1, 1))
            legal = None if batch.legal is None else batch.legal[:, 1]
        else:
            candidates = jnp.stack([jnp.roll(taken, i, axis=0) for i in range(_CANDIDATES)], axis=1)
            legal = None
        logits = context.targets["heads"].goal(states[1], goal, candidates)
        best = choices.greedy(categorical.expectation(logits, _ATOMS), legal)
        chosen = jax.nn.softmax(jnp.take_along_axis(logits, best[:, None, None], axis=1)[:, 0])
        target = categorical.project(chosen, reward, jnp.full_like(reward, gamma), _ATOMS)
        return categorical.cross_entropy(heads.goal(states[0], goal, taken[:, None])[:, 0], target)


class Heads(eqx.Module):
    """The weights on top of the encoder. An agent may take the first three."""

    transition: TransitionModel | None
    projection: Dense
    prediction: Dense | None
    inverse: tuple[Hidden, Dense] | None
    goal: GoalValues | None
    code: ActionCode = eqx.field(static=True)

    def __init__(self, sgi: SGI, encoder: Encoder, build: Builder) -> None:
        code, rng, width = build.problem.code, build.rng, sgi.head_size
        actions, self.code = code.width, code
        self.transition = self.prediction = self.inverse = self.goal = None
        self.projection = Dense(encoder.size, width, 1.0, rng)
        if sgi.spr_weight or sgi.inverse_weight:
            self.transition = transition_for(encoder, code, rng)
        if sgi.spr_weight:
            self.prediction = Dense(width, width, 1.0, rng)
        if sgi.inverse_weight:
            self.inverse = Hidden(2 * width, (width,), "relu", rng), Dense(width, actions, 0.1, rng)
        if sgi.goal_weight:
            self.goal = GoalValues(encoder.size, actions, width, len(_ATOMS), rng)


def _at(obs: Observation, times: Any) -> Observation:
    return tuple(leaf[:, times] for leaf in obs)


def _inverse_loss(code: ActionCode, guess: Array, batch: Windows) -> tuple[Array, dict[str, Array]]:
    """The mean cross-entropy of the discrete entries, plus the others' mean squared error."""
    logits, reals = jnp.split(guess, [sum(code.counts)], axis=-1)
    loss, judged = jnp.zeros(batch.valid.shape), {}
    if code.discrete:
        entries, taken = Entries(code.counts), batch.action[..., : code.discrete]
        groups = entries.split(logits, None)
        loss -= entries.total(list(map(jax.nn.log_softmax, groups)), taken) / code.discrete
        judged["right"] = (entries.best(groups) == taken)[:, 0]
    if code.continuous:
        error = jnp.square(reals - batch.action[..., code.discrete :]) * batch.used
        loss += error.sum(axis=-1) / jnp.maximum(batch.used.sum(axis=-1), 1)
        judged["error"] = error[:, 0]
    return jnp.where(batch.valid, loss, 0.0).mean(axis=-1), judged
