"""The plain policy gradient: A2C (Mnih et al., 2016) and REINFORCE (Williams, 1992).

Both take one step on each rollout, along ∇ log π(a|s) · advantage. They differ in the advantage.
A2C's comes from GAE. REINFORCE's is the return less a learned baseline, which is GAE at λ = 1.
Departures: the optimiser is Adam, and an episode that a time limit or the end of a rollout cuts
off bootstraps from the baseline.
"""

from typing import Annotated, ClassVar

from pydantic import Field

from trimtab.algorithms.actor_critic import ActorCritic, evaluate, total_loss
from trimtab.algorithms.interface import Context, Loss, Nets, Rollout
from trimtab.maths.losses import squared_error
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction


class A2C(ActorCritic):
    """Advantage actor-critic, for any action space."""

    name = "a2c"
    sized = ("rollout_size",)
    # One step on the whole rollout, so these two are no settings here.
    epochs: ClassVar[int] = 1  # type: ignore[misc]
    batch_size: ClassVar[None] = None  # type: ignore[misc, assignment]

    rollout_size: Count = 32
    normalize_advantages: bool = False

    def loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        policy, log_probability, value = evaluate(nets, batch, context.random)
        return total_loss(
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
