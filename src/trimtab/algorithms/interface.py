"""The interface that every network-based algorithm is written in, Trimtab's own and a user's.

An algorithm is a frozen settings object with three main methods. `parts` makes its weights, `act`
chooses, and `loss` says what to minimise. All but `parts` are compiled, so they must be pure.

The first axis of every array is the batch. An action is a float32 vector: its discrete entries,
counted from 0, then its continuous entries. One with two bounds is scaled to [-1, 1].
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import model_validator

from trimtab.algorithms.neural import HostOnly, Neural
from trimtab.encoders import Activation
from trimtab.errors import ContractError
from trimtab.maths.choices import is_legal
from trimtab.maths.distributions import Entries
from trimtab.maths.losses import choice_error, squared_error
from trimtab.maths.random import Random
from trimtab.maths.shapes import bucket
from trimtab.nets import augmentation, inputs, network, noisy
from trimtab.schedules import Linear, ScheduledProbability
from trimtab.settings import Count, Fraction, Natural, NonNegative, Positive

Nets = Mapping[str, Any]
"""The present weights of the parts, by their names."""

_MOST_MINIBATCHES = 32


class Observation(eqx.Module):
    """A batch of observations, stacked and normalised, to hand to a `Network`.

    Attributes:
        legal: The agent's `mask`: a flag for each value of each discrete entry. None without one.
    """

    _leaves: inputs.Observation
    legal: Array | None
    _memory: network.Memory | None = None
    _choices: tuple[int, ...] = eqx.field(static=True, default=())


class Network(eqx.Module):
    """The agent's `encoder`, hidden layers and a linear output. `Builder.network` makes one."""

    _network: network.Network
    _shift: int = eqx.field(static=True, default=0)
    _intensity: float = eqx.field(static=True, default=0.0)

    @property
    def size(self) -> int:
        """The width of its output."""
        return self._network.size

    def __call__(
        self, obs: Observation, extra: Array | None = None, random: Random | None = None
    ) -> Array:
        """The outputs, `[batch, outputs]`.

        Args:
            obs: What it sees. A network with memory finds its state there too.
            extra: Joins the encoder's features: an action to judge, say.
            random: `context.random`, which turns dropout on.
        """
        return self._network(obs._leaves, extra, random, obs._memory)

    def encode(self, obs: Observation, random: Random | None = None) -> tuple[Array, Array]:
        """The encoder's features, for `head`, and the latent state, for `SelfPrediction`.

        Losses that start from these share one pass of the encoder. The latent is the feature map
        if the encoder is one convolution, and otherwise the last hidden layer.
        """
        return self._network.encode(obs._leaves, random)

    def head(self, features: Array, random: Random | None = None) -> Array:
        """The outputs, from the features that `encode` gave."""
        return self._network.head(features, random)

    def projected(self) -> Self:
        """This network with each hidden unit's weights scaled to length 1, for `Part.project`."""
        inner = self._network
        return replace(self, _network=replace(inner, hidden=inner.hidden.projected()))

    def with_noise(self, noise: Any, random: Random) -> Self:
        """This network with `noise`, from `Builder.noise`, drawn afresh for each sample."""
        return replace(self, _network=noisy.with_noise(self._network, noise, random))

    def augment(self, obs: Observation, random: Random) -> Observation:
        """`obs`, moved and scaled at random by this network's `shift` and `intensity`."""
        leaves = augmentation.augment(
            obs._leaves, self._network.encoder, random, shift=self._shift, intensity=self._intensity
        )
        return replace(obs, _leaves=leaves)


class Builder:
    """What an algorithm is told of its task, and the maker of its networks.

    Attributes:
        choices: How many values each discrete entry of the action can take.
        reals: How many continuous entries follow those.
        rng: For first weights of your own, from the agent's seed.
    """

    def __init__(self, builder: network.Builder, settings: Any) -> None:
        self._builder, self._settings, self.problem = builder, settings, builder.problem
        self.choices: tuple[int, ...] = builder.problem.code.counts
        self.reals: int = builder.problem.code.continuous
        self.rng: np.random.Generator = builder.rng
        self._carry = 0
        self._notes: int | None = None
        self._has_critic = False

    def network(
        self,
        outputs: int | None,
        *,
        extra: int = 0,
        critic: bool = False,
        hidden: Sequence[int] | None = None,
        activation: Activation | None = None,
        gain: float = 1.0,
        layer_norm: bool = False,
        normalized: bool = False,
        dropout: float = 0.0,
        memory: str | None = None,
        memory_size: int = 64,
        trunk: Network | None = None,
        own: str | None = None,
        shift: int = 0,
        intensity: float = 0.0,
    ) -> Network:
        """A network with fresh weights.

        Args:
            outputs: The width of its linear output. With None it ends at its last hidden layer.
            extra: The width of its second argument.
            critic: It sees the `critic_only` leaves too, so `act` must not use it.
            hidden: Its widths, if not the algorithm's.
            activation: That of its hidden layers, if not the algorithm's.
            gain: The scale of its last layer's first weights.
            layer_norm: Normalise each hidden layer.
            normalized: Layer norm, and weights of length 1. `Network.projected` keeps them so.
            dropout: The share of hidden units that it drops when it is given `random`.
            memory: "gru" or "lstm", for a recurrent core after the encoder.
            memory_size: The width of that core.
            trunk: A network whose output is this one's second argument. This one then sees only
                the leaves that the trunk does not.
            own: The name of a setting that may hold a user's module, to stand in for it.
            shift: The most sites that `Network.augment` moves each convolved leaf by.
            intensity: The deviation of the factor that `Network.augment` scales those leaves by.
        """
        self._has_critic |= critic
        sees: network.Role = "critic" if critic else "actor"
        if trunk is not None:
            sees, extra = "critic_only" if critic else "nothing", trunk.size
        built = self._builder.network(
            sees,
            self._settings.hidden if hidden is None else hidden,
            activation or self._settings.activation,
            outputs,
            gain=gain,
            extra=extra,
            core=(memory, memory_size) if memory else None,
            layer_norm=layer_norm,
            normalized=normalized,
            dropout=dropout,
            own=(own, getattr(self._settings, own)) if own else ("", None),
            gives_log_sigma=getattr(self._settings, "state_dependent_sigma", False),
        )
        augmentation.check_augmentation(built.encoder, shift, intensity)
        return Network(built, shift, intensity)

    def noise(self, network: Network, sigma: float) -> Any:
        """The weights of learned noise on a network's layers, for `Network.with_noise`.

        Args:
            network: Its hidden and output layers get noise, and its encoder gets none.
            sigma: The noise's first scale, before it is divided by the root of a layer's inputs.
        """
        return noisy.noise_for(network._network, sigma)

    def reserve_carry(self, size: int) -> None:
        """Give each stream `size` numbers that last from one exploring step to the next."""
        self._carry = size

    def reserve_notes(self, size: int) -> None:
        """Store `size` numbers with each step of a rollout, in place of the action as drawn."""
        self._notes = size


@dataclass(frozen=True)
class Context:
    """What changes from call to call.

    Attributes:
        now: The present value of each `Scheduled` setting.
        random: Its `uniform(shape)`, `normal(shape)` and `gumbel(shape)` are fresh on each draw.
        targets: The target copies of the parts that have one. Empty in `act`.
        choices: As in `Builder`.
        averages: The moving averages of the parts that have one. Empty in `act`.
        carry: In `act`, each stream's last `Choice.carry`. It is zeros at the start of an
            episode, and outside `Agent.act`.
    """

    now: Mapping[str, Array]
    random: Random
    targets: Nets
    choices: tuple[int, ...]
    averages: Nets = field(default_factory=dict)
    carry: Any = None
    _near_sigma: float = 0.1
    _anchors: Nets = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """What `act` returns when it has more to say than the action.

    Attributes:
        action: `[batch, entries]`.
        log_probability: That of the action, `[batch]`. `OnPolicy` needs it.
        carry: The next step's `context.carry`. See `Builder.reserve_carry`.
        notes: These come back as `Rollout.notes`. See `Builder.reserve_notes`.
    """

    action: Array
    _: KW_ONLY
    log_probability: Array | None = None
    carry: Array | None = None
    notes: Array | None = None


@dataclass(frozen=True)
class Loss:
    """One number for each sample, in every array. Trimtab takes the means.

    Attributes:
        value: What is minimised.
        metrics: Reported by `Agent.update`.
        error: The TD error, for `prioritized` and `errors_after`. NaN leaves a step's last one.
        report: Whether `value` is a metric too, named as the method that returns it.
    """

    value: Array
    _: KW_ONLY
    metrics: Mapping[str, Array] = field(default_factory=dict)
    error: Array | None = None
    report: bool = True


@dataclass(frozen=True)
class Objective:
    """A loss that only some parts descend. For it, the other parts are constants.

    Attributes:
        loss: A method with the arguments of the algorithm's `loss`.
        every: It is descended once in this many gradient steps.
    """

    loss: Callable[[Nets, Any, Context], Loss]
    _: KW_ONLY
    every: int = 1


@dataclass(frozen=True)
class Part:
    """Weights with an optimiser of their own.

    Attributes:
        weights: A `Network`, an Equinox module, a float array, or any nest of those.
        acts: Whether `act` needs it. Only such parts go into a `Policy`.
        target: Keep a copy that follows it, in `context.targets`.
        rate: The `Scheduled` setting that is its learning rate. If that is None, `learning_rate`.
        objectives: What it descends, if not the algorithm's `loss`. Their gradients add up.
        tau: The share of the way that its target moves, if not the algorithm's `tau`.
        target_every: Its target moves once in this many gradient steps.
        average: Keep a copy that moves this share of the way at each step, in `context.averages`.
        project: A function from weights to weights, which is applied after each of its steps.
    """

    weights: Any
    _: KW_ONLY
    acts: bool = False
    target: bool = False
    rate: str = "learning_rate"
    objectives: Sequence[Objective] = ()
    tau: float | None = None
    target_every: int = 1
    average: float | None = None
    project: Callable[[Any], Any] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Future:
    """The steps from a replayed one on, `[batch, lookahead]`.

    Attributes:
        obs: The observation that each step led to.
        action: The action of each step. The first is the replayed one.
        valid: False from the episode's end on, where the rest is only filling. The final
            observation of a truncated episode counts, and that of a terminated one does not.
    """

    obs: Observation
    action: Array
    valid: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Past:
    """The steps that led to an observation, `[batch, steps_before]`, the latest last.

    Attributes:
        valid: False before the episode's start, where the rest is only filling.
    """

    action: Array
    reward: Array
    valid: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Later:
    """What the critic got wrong in the steps after a replayed one.

    Attributes:
        error: `[batch, errors_after]`. Each step's `Loss.error` when it was last drawn, discounted
            by its distance. It is 0 from the episode's end on, and for a step not yet drawn.
            Only every `n_step`th is given, since each covers that many rewards.
        held_out: `[batch]`. True of a fixed quarter of the store, on which to test a forecast.
    """

    error: Array
    held_out: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transitions:
    """Replayed steps, whose target is `reward + discount * value(next_obs)`.

    Attributes:
        reward: The discounted sum over up to `n_step` steps.
        discount: γ to the power of those steps, or 0 if the episode terminated or
            `next_obs` has no legal action.
        weight: Each sample's share in the mean loss, up to a common factor. Padding has 0.
        future: The next `lookahead` steps, or None if that is 0.
        past, next_past: The steps before `obs` and `next_obs`, or None if `steps_before` is 0.
        later: The errors of the next steps, or None if `errors_after` is 0.
    """

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation
    weight: Array
    future: Future | None = None
    past: Past | None = None
    next_past: Past | None = None
    later: Later | None = None
    _next_action: Array | None = None


@dataclass(frozen=True)
class Sequences:
    """Replayed runs of steps, `[batch, time]`, for an off-policy algorithm with memory.

    Attributes:
        obs: It starts before the steps and ends after them. Run a network over all of it, and
            then take the outputs `at_steps` or `at_next`.
        reward, discount, weight: As in `Transitions`.
    """

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    weight: Array
    _lead_in: int
    _bootstrap: Array

    def at_steps(self, outputs: Array) -> Array:
        """Of a network's outputs for `obs`, those at which `action` was taken."""
        return outputs[:, self._lead_in : self._lead_in + self.weight.shape[1]]

    def at_next(self, outputs: Array) -> Array:
        """Of a network's outputs for `obs`, those at each step's next observation."""
        places = jnp.expand_dims(self._bootstrap, range(2, outputs.ndim))
        return jnp.take_along_axis(outputs, places, axis=1)


@dataclass(frozen=True)
class Rollout:
    """A minibatch of the latest rollout: `[batch]`, or `[batch, time]` with memory.

    Attributes:
        action: As `act` returned it, before any clipping to the bounds. With notes, as applied.
        log_probability, notes: As `act` returned them.
        advantage: By generalised advantage estimation.
        value: V(obs) when the rollout ended.
        target: The λ-return, which V should move towards.
        weight: As in `Transitions`.
    """

    obs: Observation
    action: Array
    log_probability: Array
    advantage: Array
    value: Array
    target: Array
    weight: Array
    notes: Any = None


class _Methods(Neural):
    @abstractmethod
    def parts(self, build: Builder) -> dict[str, Part]:
        """Its first weights, by the names under which the other methods find them in `nets`."""

    def value(self, nets: Nets, obs: Observation) -> Array:
        """`[batch]`, for `Agent.value(obs)`."""
        raise ContractError(f"{type(self).__name__} does not define value().")

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        """`[batch]`, for `Agent.value(obs, action)`."""
        cure = "If it learns V(s), not Q(s, a), call value(obs) alone."
        raise ContractError(f"{type(self).__name__} does not define q_value(). {cure}")

    def action_values(self, nets: Nets, obs: Observation) -> Array:
        """`[batch, choices]`, for `Agent.action_values(obs)`."""
        cure = "It has no Q-value for each discrete choice. Use value()."
        raise ContractError(f"{type(self).__name__} does not define action_values(). {cure}")

    def _imitation_loss(self, nets: Nets, batch: Any, context: Context) -> Array:
        """For each sample, how far the policy is from `batch.action`."""
        if not self.remembers and not context.choices:
            chosen = self.act(nets, batch.obs, False, context)  # type: ignore[attr-defined]
            greedy = chosen[0] if isinstance(chosen, tuple) else getattr(chosen, "action", chosen)
            return squared_error(greedy, batch.action).sum(axis=-1)
        if self.actions != "discrete" or type(self).action_values is _Methods.action_values:
            raise ContractError(
                f"{type(self).__name__} has memory or makes discrete choices, so to imitate a log "
                'it needs actions = "discrete" and action_values().'
            )
        q, legal = self.action_values(nets, batch.obs), batch.obs.legal
        if isinstance(batch, Sequences):
            q, legal = batch.at_steps(q), None if legal is None else batch.at_steps(legal)
        entries = Entries(context.choices)
        groups = zip(entries.split(q, legal), entries.of_groups(batch.action), strict=True)
        errors = [choice_error(x, is_legal(x), taken) for x, taken in groups]
        return entries.joined(errors).mean(axis=-1)


class OffPolicy(_Methods):
    """Learns from steps drawn out of the store.

    Declare settings as annotated attributes, and define `parts`, `act` and `loss`. Until
    `learning_starts` the agent acts at random, unless the class sets `random_warm_up` to False.

    Attributes:
        batch_size: The transitions in a gradient step.
        buffer_size: The rows of the store.
        learning_starts: The transitions that are gathered before the first update.
        train_every: The transitions between rounds of updates.
        gradient_steps: The gradient steps in a round.
        n_step: The rewards that a target sums before it bootstraps.
        tau: The share of the way that a target network moves at each step.
        prioritized: Draw steps by the size of their TD errors.
        priority_alpha: The power of the error that is a step's priority.
        priority_beta: The power of the weights that undo the bias of those draws.
        hindsight: For a goal dictionary, the share of the steps that are replayed with a goal that
            was achieved later on. 0.8 is usual.
        goal_tolerance: The reward is 0 within this distance of the goal, and -1 elsewhere. If
            None, `hindsight` takes it from the environment or from `Agent.set_goal_reward`.
    """

    off_policy: ClassVar[bool] = True
    learns_once: ClassVar[bool] = False
    _stays_in_data: ClassVar[bool] = False
    """Whether its actor keeps to the stored actions by itself, and so needs no guidance."""
    sized: ClassVar[tuple[str, ...]] = (
        "batch_size",
        "buffer_size",
        "learning_starts",
        "train_every",
    )

    batch_size: Annotated[Count, HostOnly] = 64
    buffer_size: Annotated[Count, HostOnly] = 1_000_000
    learning_starts: Annotated[Natural, HostOnly] = 1_000
    train_every: Annotated[Count, HostOnly] = 1
    gradient_steps: Annotated[Count, HostOnly] = 1
    n_step: Annotated[Count, HostOnly] = 1
    tau: Annotated[Positive, Fraction] = 0.005
    prioritized: Annotated[bool, HostOnly] = False
    priority_alpha: Annotated[NonNegative, HostOnly] = 0.6
    priority_beta: Annotated[ScheduledProbability, HostOnly] = Linear(
        start=0.4, end=1.0, steps=100_000
    )
    hindsight: Annotated[Fraction, HostOnly] = 0.0
    goal_tolerance: Annotated[NonNegative | None, HostOnly] = None

    @abstractmethod
    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array | Choice:
        """`[batch, entries]`. It is greedy unless `explore`. `nets` has the parts that act."""

    @abstractmethod
    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """What each part without `objectives` descends. With memory, `batch` is `Sequences`."""

    @property
    def lead_in(self) -> int:
        """The steps that run before a training sequence, to refresh its stored memory."""
        return 0

    @property
    def lookahead(self) -> int:
        """The steps in `Transitions.future`, for a loss that needs more than one."""
        return 0

    @property
    def steps_before(self) -> int:
        """The steps in `Transitions.past`, for a critic that needs more than the observation."""
        return 0

    @property
    def errors_after(self) -> int:
        """The steps in `Transitions.later`. The store then keeps each step's `Loss.error`."""
        return 0

    # The rest tells the agent how to feed it, and is not public.

    def rewards_summed(self, steps: int) -> int:
        """In a target, after `steps` transitions. It is never more than `n_step`."""
        return self.n_step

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
    def keeps_errors(self) -> bool:
        return self.errors_after > 0

    @property
    def capacity(self) -> int:
        return self.buffer_size

    @property
    def window(self) -> int:
        return max(self.n_step, self.lookahead) + self.lead_in


class OnPolicy(_Methods):
    """Learns from each rollout, in `epochs` passes of shuffled minibatches, and then drops it.

    Declare settings as annotated attributes, and define `parts`, `act`, `value` and `loss`.

    Attributes:
        rollout_size: The transitions between updates.
        gae_lambda: The λ of generalised advantage estimation.
        normalize_advantages: Give each rollout's advantages mean 0 and deviation 1.
        batch_size: The transitions in a gradient step.
        epochs: Passes over each rollout.
    """

    off_policy: ClassVar[bool] = False
    sized: ClassVar[tuple[str, ...]] = ("rollout_size", "batch_size")

    rollout_size: Annotated[Count, HostOnly] = 1024
    gae_lambda: Annotated[Fraction, HostOnly] = 0.95
    normalize_advantages: Annotated[bool, HostOnly] = True
    batch_size: Annotated[Count, HostOnly] = 64
    epochs: Annotated[Count, HostOnly] = 4

    @abstractmethod
    def act(
        self, nets: Nets, obs: Observation, explore: bool, context: Context
    ) -> tuple[Array, Array] | Choice:
        """The action, `[batch, entries]`, and its log-probability. It is greedy unless `explore`.

        `nets` has the parts that act.
        """

    @abstractmethod
    def value(self, nets: Nets, obs: Observation) -> Array:
        """V(obs), `[batch]`, from which the advantages are estimated."""

    @abstractmethod
    def loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        """What each part without `objectives` descends."""

    # The rest tells the agent how to feed it, and is not public.

    def sizes_for(self, streams: int) -> dict[str, Any]:
        sizes = {"rollout_size": max(self.rollout_size, 16 * streams)}
        if "batch_size" in self.sized:
            # A wide rollout is cut into a bounded number of minibatches.
            rollout = sizes["rollout_size"] if self.unset("rollout_size") else self.rollout_size
            share = bucket(-(-rollout // _MOST_MINIBATCHES)) if streams > 1 else 0
            sizes["batch_size"] = max(self._least_batch(), share)
        return sizes

    @property
    def rollout(self) -> int:
        return self.rollout_size

    @property
    def passes(self) -> tuple[int, int | None, float | None]:
        """Epochs, the minibatch's size (None for all), and the KL that ends the epochs early."""
        return self.epochs, self.batch_size, None
