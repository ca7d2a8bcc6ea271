"""The settings that network-based algorithms share. docs/algorithms.md explains each."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import model_validator

from trimtab.algorithms.base import Algorithm
from trimtab.algorithms.learner import Learner
from trimtab.algorithms.optimizer import Optimizer, OptimizerSetting
from trimtab.encoders import Activation, OwnNetwork
from trimtab.errors import ConfigError
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Builder
from trimtab.schedules import Linear, Scheduled, ScheduledProbability, value_at
from trimtab.settings import ANY_CASE, Count, Fraction, Natural, NonNegative, Positive, Widths
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.problem import Problem

MemoryKind = Annotated[Literal["gru", "lstm"] | None, ANY_CASE]

# With memory a batch holds whole sequences, so it needs more steps to be as varied.
_SEQUENCES_IN_A_BATCH = 16
_MOST_MINIBATCHES = 32


class Neural(Algorithm):
    learning_rate: Scheduled = 1e-3
    gamma: Fraction = 0.99
    hidden: Widths = (64, 64)
    activation: Activation = "relu"
    max_grad_norm: Positive | None = 10.0
    optimizer: OptimizerSetting = Optimizer()

    @abstractmethod
    def learner(self, builder: Builder) -> Learner: ...

    def at(self, steps: int) -> dict[str, float]:
        return {"learning_rate": value_at(self.learning_rate, steps)}

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def sequence(self) -> int | None:
        """The steps in a training sequence, or None without memory."""
        return None

    @property
    def remembers(self) -> bool:
        return self.sequence is not None

    def _refuse_idle(self, when: str, *names: str) -> None:
        """Refuse settings that would do nothing. Defaults pass, since a saved config lists them."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ConfigError(f"it has no effect {when}.", (name,))

    def _least_batch(self) -> int:
        default: int = type(self).model_fields["batch_size"].default or 0
        return max(default, _SEQUENCES_IN_A_BATCH * (self.sequence or 0))


class Replay(Neural):
    """Algorithms that learn from steps drawn out of the store."""

    off_policy: ClassVar[bool] = True
    learns_once: ClassVar[bool] = False
    sized: ClassVar[tuple[str, ...]] = (
        "batch_size",
        "buffer_size",
        "learning_starts",
        "train_every",
    )

    batch_size: Count = 64
    buffer_size: Count = 1_000_000
    learning_starts: Natural = 1_000
    train_every: Count = 1
    gradient_steps: Count = 1
    n_step: Count = 1
    tau: Annotated[Positive, Fraction] = 0.005
    prioritized: bool = False
    priority_alpha: NonNegative = 0.6
    priority_beta: ScheduledProbability = Linear(start=0.4, end=1.0, steps=100_000)

    @model_validator(mode="after")
    def _check_priorities(self) -> Self:
        if not self.prioritized:
            self._refuse_idle("unless `prioritized` is true", "priority_alpha", "priority_beta")
        return self

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return {
            # Updates per call stay fixed, so each takes in more of what a wide call brings.
            "batch_size": max(self._least_batch(), min(bucket(8 * streams), 1024)),
            "buffer_size": max(self.buffer_size, 100 * streams),
            "learning_starts": max(self.learning_starts, 4 * streams),
            "train_every": self.train_every * streams,
        }

    @property
    def warm_up(self) -> int:
        return self.learning_starts

    @property
    def draws_by_priority(self) -> bool:
        return self.prioritized

    @property
    def capacity(self) -> int:
        return self.buffer_size

    @property
    def window(self) -> int:
        return max(self.n_step, self.lookahead) + self.lead_in

    @property
    def lookahead(self) -> int:
        """The steps in the `future` of each replayed transition."""
        return 0

    @property
    def lead_in(self) -> int:
        """The steps that run before a training sequence, to refresh its stored memory."""
        return 0


def exploration_for(streams: int, schedule: Any) -> Any:
    """A default ε schedule, stretched so that it lasts at least 200 calls."""
    if isinstance(schedule, Linear):
        return schedule.replace(steps=max(schedule.steps, 200 * streams))
    return schedule


class Rollouts(Neural):
    """Algorithms that learn from each rollout once, and then leave it behind."""

    off_policy: ClassVar[bool] = False
    sized: ClassVar[tuple[str, ...]] = ("rollout_size",)

    rollout_size: Count = 1024
    gae_lambda: Fraction = 0.95
    normalize_advantages: bool = True
    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return {"rollout_size": max(self.rollout_size, 16 * streams)}

    @property
    def rollout(self) -> int:
        return self.rollout_size

    @property
    def passes(self) -> tuple[int, int | None, float | None]:
        """Epochs, the minibatch's size (None for all), and the KL that ends the epochs early."""
        return 1, None, None

    def _batch_for(self, streams: int) -> int:
        """A default minibatch, so that a wide rollout is cut into a bounded number."""
        rollout = self.rollout_size
        if self.unset("rollout_size"):
            rollout = Rollouts.sizes_for(self, streams)["rollout_size"]
        share = bucket(-(-rollout // _MOST_MINIBATCHES)) if streams > 1 else 0
        return max(self._least_batch(), share)


class OnPolicy(Rollouts):
    """The settings of the actor and critic that REINFORCE, A2C and PPO share."""

    critic_learning_rate: Scheduled | None = None
    entropy_coef: Scheduled = 0.01
    gaussian_entropy_coef: Scheduled | None = None
    value_coef: NonNegative = 0.5
    initial_sigma: Positive = 1.0
    squash: bool = False
    shared_encoder: bool = False
    memory: MemoryKind = None
    memory_size: Count = 64
    sequence_length: Count = 16
    actor: OwnNetwork = None
    critic: OwnNetwork = None

    @model_validator(mode="after")
    def _check_networks(self) -> Self:
        if not self.memory:
            self._refuse_idle("without `memory`", "memory_size", "sequence_length")
        if self.shared_encoder and (self.actor or self.critic):
            reason = "it cannot be shared by whole networks of your own. Use `encoder`."
            raise ConfigError(reason, ("shared_encoder",))
        return self

    def adapted(self, problem: Problem) -> Self:
        """With no discrete part `entropy_coef` weighs the Gaussian, and its default is 0."""
        try:
            self._check_actions(problem.code)
        except ConfigError as error:
            raise error.under("algorithm") from None
        if self.unset("entropy_coef"):
            return self.replace(entropy_coef=self.entropy_coef if problem.code.discrete else 0.0)
        return self

    def to_data(self) -> dict[str, Any]:
        """Without an `entropy_coef` that still waits for the actions."""
        data = super().to_data()
        if self.unset("entropy_coef"):
            del data["entropy_coef"]
        return data

    def _check_actions(self, code: ActionCode) -> None:
        if not code.bounded.any():
            self._refuse_idle("without a bounded continuous action", "squash")
        if not code.continuous:
            self._refuse_idle("without a continuous action", "initial_sigma")
            if self.gaussian_entropy_coef:
                self._refuse_idle("without a continuous action", "gaussian_entropy_coef")
        if not code.discrete and self.entropy_coef and self.gaussian_entropy_coef is not None:
            self._refuse_idle("beside `gaussian_entropy_coef` on these actions", "entropy_coef")

    @property
    def sequence(self) -> int | None:
        return self.sequence_length if self.memory else None

    def at(self, steps: int) -> dict[str, float]:
        return actor_critic_rates(self.learning_rate, self.critic_learning_rate, steps) | {
            "entropy_coef": value_at(self.entropy_coef, steps),
            "gaussian_entropy_coef": value_at(self.gaussian_entropy_coef or 0.0, steps),
        }


def actor_critic_rates(rate: Any, critic_rate: Any, steps: int) -> dict[str, float]:
    return {
        "learning_rate": value_at(rate, steps),
        "critic_learning_rate": value_at(rate if critic_rate is None else critic_rate, steps),
    }
