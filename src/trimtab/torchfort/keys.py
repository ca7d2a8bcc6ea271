"""The keys of each block of a TorchFort 0.4 config, with TorchFort's own defaults."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from trimtab.settings import (
    ANY_CASE,
    ONE_OR_MORE,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Real,
    Settings,
    Widths,
)


def _as_flag(value: Any) -> Any:
    return value != 0 if isinstance(value, int) else value


Flag = Annotated[bool, BeforeValidator(_as_flag)]
BelowOne = Annotated[NonNegative, Field(lt=1)]
LogSigma = Annotated[Real, Field(ge=-50, le=50)]
Layers = Annotated[Widths, Field(min_length=1)]
Reduction = Literal[
    "sum", "mean", "weighted_mean", "sum_no_skip", "mean_no_skip", "weighted_mean_no_skip"
]


class General(Settings):
    report_frequency: Natural = 0
    enable_wandb_hook: Flag = False
    verbose: Flag = False
    enable_cuda_graphs: Flag = False


class Algorithm(Settings):
    batch_size: Count
    gamma: Fraction
    normalize_states: Flag = False


class OffPolicy(Algorithm):
    rho: BelowOne
    nstep: Count = 1
    nstep_reward_reduction: Annotated[Reduction, ANY_CASE] = "sum"
    normalize_rewards: Flag = False


class TD3(OffPolicy):
    num_critics: Count = 2
    policy_lag: Count


class SAC(OffPolicy):
    num_critics: Count = 2
    alpha: NonNegative = 0.0
    target_entropy: Real = 1.0


class PPO(Algorithm):
    gae_lambda: Fraction
    epsilon: NonNegative = 0.2
    clip_q: Real = 0.0
    target_kl_divergence: Real
    entropy_loss_coefficient: NonNegative = 0.0
    value_loss_coefficient: NonNegative = 0.5
    normalize_advantage: Flag = True
    normalize_returns: Flag = False
    max_grad_norm: Real = 0.0  # Where earlier releases had it.


class Bounds(Settings):
    a_low: Real
    a_high: Real


class Noise(Bounds):
    sigma_explore: NonNegative
    sigma_train: NonNegative
    clip: Real
    adaptive: Flag = False


class CorrelatedNoise(Noise):
    dt: Positive
    xi: NonNegative = 0.0


class Buffer(Settings):
    n_envs: Count = 1


class Replay(Buffer):
    max_size: Count
    min_size: Natural


class Prioritized(Replay):
    alpha: NonNegative = 0.6
    beta0: Fraction = 0.4
    beta_max: Fraction = 1.0
    beta_steps: Count = 100_000


class Rollout(Buffer):
    size: Count


class Layered(Settings):
    layer_sizes: Annotated[Widths, Field(min_length=2)]
    dropout: BelowOne = 0.0


class MLP(Layered):
    flatten_non_batch_dims: Flag = True


class SACMLP(Layered):
    state_dependent_sigma: Flag = True
    log_sigma_init: LogSigma = 0.0


class ActorCriticMLP(Settings):
    encoder_layer_sizes: Layers
    actor_layer_sizes: Layers
    value_layer_sizes: Layers
    dropout: BelowOne = 0.0
    state_dependent_sigma: Flag = True
    log_sigma_init: LogSigma = 0.0


class TorchScript(Settings):
    filename: str


class Optimizer(Settings):
    learning_rate: NonNegative = 1e-3
    weight_decay: NonNegative = 0.0


class Adam(Optimizer):
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.999
    eps: Positive = 1e-8
    amsgrad: Flag = False


class SGD(Optimizer):
    momentum: BelowOne = 0.0
    dampening: Real = 0.0
    nesterov: Flag = False


class Gradients(Settings):
    grad_accumulation_steps: Count = 1
    max_grad_norm: Real = 0.0


class Step(Settings):
    step_size: Count
    gamma: NonNegative = 0.1


class MultiStep(Settings):
    milestones: Annotated[tuple[Natural, ...], ONE_OR_MORE]
    gamma: NonNegative = 0.1


class Polynomial(Settings):
    total_iters: Count
    power: Positive = 1.0


class Cosine(Settings):
    t_max: Count
    eta_min: NonNegative = 0.0


class Linear(Settings):
    total_iters: Count
    start_factor: NonNegative = 1 / 3
    end_factor: NonNegative = 1.0
