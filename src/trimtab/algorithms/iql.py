"""Implicit Q-learning (Kostrikov et al., 2022), which learns from a log alone.

It never values an action that the log lacks. V rises to an upper expectile of the logged actions'
Q, and the actor copies the logged actions, the better ones with far more weight.

Departures: advantages are measured in their own deviation, so `beta` has no units. The networks are
NSAC's, and the critics see the last few steps as its do. A real entry is fitted by squared error.
"""

from functools import reduce
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from trimtab.algorithms.base import needs_bounds
from trimtab.algorithms.critics import lowest_q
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
from trimtab.algorithms.recall import mostly_told, recalled, recalled_size, untold
from trimtab.algorithms.soft_actor import SoftActor, projected
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import expectile_error, squared_error, td_target
from trimtab.maths.soft_policy import action_features
from trimtab.schedules import Scheduled
from trimtab.settings import Count, FixedByWeights, Fraction, Natural, NonNegative, Positive, Widths
from trimtab.spaces.problem import Problem

_MOST_LOG_WEIGHT = 4.605  # A weight of 100.


class IQL(OffPolicy):
    """Implicit Q-learning, for discrete, bounded and hybrid actions. Train it with `tt.fit`.

    Attributes:
        expectile: Where V lies among the logged actions' values: 0.5 at their mean, 1 at the best.
        beta: An action weighs exp(beta × advantage), up to 100. With 0 all weigh the same.
        normalize_advantages: Measure advantages in their deviation over the batch.
        critic_hidden: The widths of the critics' hidden layers. `hidden` is for the actor.
        recall: How many of the latest actions and rewards the critics see.
    """

    name = "iql"
    masks = True
    random_warm_up: ClassVar[bool] = False
    _stays_in_data: ClassVar[bool] = True

    learning_rate: Scheduled = 2e-3
    max_grad_norm: Positive | None = None
    batch_size: Count = 256
    tau: Annotated[Positive, Fraction] = 0.05
    expectile: Annotated[Positive, Field(lt=1)] = 0.7
    beta: NonNegative = 3.0
    normalize_advantages: bool = True
    critic_hidden: Widths = (64, 64)
    recall: Annotated[Natural, Field(le=1000), FixedByWeights] = 4

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_bounds(problem)

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_advantages

    @property
    def steps_before(self) -> int:
        return self.recall

    def parts(self, build: Builder) -> dict[str, Part]:
        code = build.problem.code

        def critic(extra: int) -> Network:
            extra += recalled_size(code, self.recall)
            hidden = self.critic_hidden
            return build.network(
                1, extra=extra, critic=True, hidden=hidden, gain=0.1, normalized=True
            )

        actor, copy = SoftActor.build(build, build.problem.near_sigma), [Objective(self.actor_loss)]
        critics = critic(code.width), critic(code.width)
        return {
            "actor": Part(actor, acts=True, objectives=copy, project=SoftActor.projected),
            "critics": Part(critics, target=True, project=projected),
            "value": Part(critic(0), project=Network.projected),
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        policy, code = nets["actor"](obs), nets["actor"].code
        if not explore:
            return jnp.asarray(policy.mode())
        return jnp.asarray(policy.draw(context.random.normal((len(context.carry), code.width))))

    def value(self, nets: Nets, obs: Observation) -> Array:
        past = untold(nets["actor"].code, self.recall, len(nets["actor"](obs).mode()))
        return jnp.asarray(nets["value"](obs, past)[:, 0])

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        code = nets["actor"].code
        inputs = jnp.hstack([action_features(code, action), untold(code, self.recall, len(action))])
        return lowest_q(nets["critics"], obs, inputs)

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """Q moves towards r + γ V', and V towards an expectile of the target copies' Q."""
        code, rows = nets["actor"].code, len(batch.reward)
        past = mostly_told(self.recall, rows, context.random) * recalled(code, batch.past, rows)
        ahead = nets["value"](batch.next_obs, recalled(code, batch.next_past, rows))[:, 0]
        target = td_target(batch.reward, batch.discount, jax.lax.stop_gradient(ahead))
        inputs = jnp.hstack([action_features(code, batch.action), past])
        q = [critic(batch.obs, inputs)[:, 0] for critic in nets["critics"]]
        critic_loss = reduce(jnp.add, [squared_error(each, target) for each in q]) / 2
        logged = lowest_q(context.targets["critics"], batch.obs, inputs)
        value_loss = expectile_error(nets["value"](batch.obs, past)[:, 0], logged, self.expectile)
        metrics = {"critic_loss": critic_loss, "value_loss": value_loss, "q": q[0]}
        return Loss(critic_loss + value_loss, metrics=metrics, error=target - q[0], report=False)

    def actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The actor copies each logged action with the weight exp(β (Q - V))."""
        code = nets["actor"].code
        past = recalled(code, batch.past, len(batch.reward))
        inputs = jnp.hstack([action_features(code, batch.action), past])
        advantage = lowest_q(context.targets["critics"], batch.obs, inputs)
        advantage -= nets["value"](batch.obs, past)[:, 0]
        if self.normalize_advantages:
            variance = jnp.sum(batch.weight * advantage**2) / jnp.maximum(batch.weight.sum(), 1e-9)
            advantage /= jnp.sqrt(variance) + 1e-12
        weight = jnp.exp(lesser(self.beta * advantage, _MOST_LOG_WEIGHT))
        return Loss(weight * self._imitation_loss(nets, batch, context))

    def _imitation_loss(self, nets: Nets, batch: Transitions, context: Context) -> Array:
        actor = nets["actor"]
        return jnp.asarray(actor(batch.obs).imitation_loss(batch.action, actor.first_sigma))
