"""The plain policy gradient: A2C (Mnih et al., 2016) and REINFORCE (Williams, 1992).

Both take one step on each rollout, along ∇ log π(a|s) · advantage. They differ in the advantage.
A2C's comes from GAE. REINFORCE's is the return less a learned baseline, which is GAE at λ = 1.
Departures: the optimiser is Adam, and an episode that a time limit or the end of a rollout cuts
off bootstraps from the baseline.
"""

from typing import Annotated, ClassVar

from jax import Array
from pydantic import Field

from trimtab.algorithms.actor_critic import ActorCritic
from trimtab.algorithms.batches import Rollout
from trimtab.algorithms.families import OnPolicy
from trimtab.algorithms.learner import Context, Learner
from trimtab.maths.losses import squared_error
from trimtab.maths.shapes import same_shape
from trimtab.nets.network import Builder
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction


def _losses(
    log_prob: Array, old_log_prob: Array, value: Array, batch: Rollout, context: Context
) -> tuple[Array, Array, dict[str, Array]]:
    same_shape(log_prob=log_prob, advantage=batch.advantage)
    return -log_prob * batch.advantage, squared_error(value, batch.target), {}


class A2C(OnPolicy):
    """Advantage actor-critic, for any action space."""

    name: ClassVar[str] = "a2c"

    rollout_size: Count = 32
    normalize_advantages: bool = False

    def learner(self, builder: Builder) -> Learner:
        return ActorCritic(self, builder, _losses)


class Reinforce(OnPolicy):
    """REINFORCE with a learned baseline, for any action space."""

    name: ClassVar[str] = "reinforce"

    learning_rate: Scheduled = 3e-3
    rollout_size: Count = 512
    gae_lambda: Annotated[Fraction, Field(ge=1)] = 1.0

    def learner(self, builder: Builder) -> Learner:
        return ActorCritic(self, builder, _losses)
