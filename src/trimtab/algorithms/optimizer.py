"""The settings of the optimiser that every network-based algorithm uses."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trimtab.errors import ConfigError
from trimtab.settings import ANY_CASE, Count, NonNegative, Positive, Settings

_Decay = Annotated[NonNegative, Field(lt=1)]
_UNUSED = {
    "adam": ("momentum", "nesterov"),
    "adamw": ("momentum", "nesterov"),
    "sgd": ("beta1", "beta2", "eps", "amsgrad"),
}


class Optimizer(Settings):
    """The learning rate is the algorithm's. A bare name, as in `optimizer="sgd"`, also works.

    Attributes:
        type: Which optimiser it is.
        beta1: How much of its mean of the gradients Adam keeps at each step.
        beta2: How much of its mean of their squares Adam keeps at each step.
        eps: What Adam adds to the root of that mean before it divides by it.
        amsgrad: Adam divides by the largest such root so far.
        momentum: How much of its last direction SGD keeps.
        nesterov: SGD uses Nesterov's form of momentum.
        weight_decay: Added to the gradient by Adam and SGD (default 0), and applied to the
            weights directly by AdamW (default 0.01).
        accumulate: Minibatches whose gradients are averaged into one step.
    """

    type: Annotated[Literal["adam", "adamw", "sgd"], ANY_CASE] = "adam"
    beta1: _Decay = 0.9
    beta2: _Decay = 0.999
    eps: Positive = 1e-8
    amsgrad: bool = False
    momentum: _Decay = 0.0
    nesterov: bool = False
    weight_decay: NonNegative | None = None
    accumulate: Count = 1

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        for name in _UNUSED[self.type]:
            if getattr(self, name) != Optimizer.model_fields[name].default:
                raise ConfigError(f"{self.type} has no such setting.", (name,))
        if self.nesterov and not self.momentum:
            raise ConfigError("needs a `momentum` above 0.", ("nesterov",))
        return self

    def to_data(self) -> dict[str, Any]:
        return {k: v for k, v in super().to_data().items() if k not in _UNUSED[self.type]}


def _parse(value: Any) -> Optimizer:
    return Optimizer.parse({"type": value} if isinstance(value, str) else value)


OptimizerSetting = Annotated[Optimizer, BeforeValidator(_parse)]
