"""The plain policy gradient: A2C (Mnih et al., 2016) and REINFORCE (Williams, 1992).

Both take one step on each rollout, along ∇ log π(a|s) · advantage. They differ in the advantage.
A2C's comes from GAE. REINFORCE's is the return less a learned baseline, which is GAE at λ = 1.
Departures: the optimiser is Adam, and an episode that a time limit or the end of a rollout cuts
off bootstraps from the baseline.
"""

from typing import Annotated, ClassVar

from jax import Array
from pydantic import Field

from trimtab.algorithms import actor_critic
from trimtab.algorithms.interface import (
    Builder,
    Choice,
    Context,
    Loss,
    Nets,
    Observation,
    Part,
    Rollout,
)
from trimtab.maths.losses import squared_error
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction


class A2C(actor_critic.ActorCriticSettings):
    """Advantage actor-critic, for any action space."""

    name = "a2c"
    sized = ("rollout_size",)
    # One step on the whole rollout, so these two are no settings here.
    epochs: ClassVar[int] = 1  # type: ignore[misc]
    batch_size: ClassVar[None] = None  # type: ignore[misc, assignment]

    rollout_size: Count = 32
    normalize_advantages: bool = False

    def parts(self, build: Builder) -> dict[str, Part]:
        return actor_critic.parts(self, build)

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Choice:
        return actor_critic.act(nets, obs, context.random if explore else None, self.squash)

    def value(self, nets: Nets, obs: Observation) -> Array:
        return actor_critic.value(nets, obs)

    def loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        policy, log_probability, value = actor_critic.evaluate(nets, batch, context.random)
        return actor_critic.total_loss(
            policy,
            context,
            self.value_coef,
            policy_loss=-log_probability * batch.advantage,
            value_loss=squared_error(value, batch.target),
        )


class Reinforce(A2C):
    """REINFORCE with a learned baseline, for any action space."""

    name = "reinforce"

    learning_rate: Scheduled = 3e-3
    rollout_size: Count = 512
    gae_lambda: Annotated[Fraction, Field(ge=1)] = 1.0
    normalize_advantages: bool = True
