"""Settings that change as training goes on. All count transitions, over all streams and ranks."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PlainValidator

from trimtab.errors import ConfigError
from trimtab.settings import (
    ONE_OR_MORE,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Settings,
    as_number,
    parse_tagged,
)

__all__ = ["Constant", "Cosine", "Linear", "MultiStep", "Polynomial", "Step"]


class Schedule(Settings):
    """A value for each number of transitions."""

    @abstractmethod
    def __call__(self, step: int) -> float:
        """The value after `step` transitions."""


class Constant(Schedule):
    """Always `value`. A plain number means the same."""

    type: Literal["constant"] = "constant"
    value: NonNegative

    def __call__(self, step: int) -> float:
        return self.value


class Linear(Schedule):
    """A straight line from `start` to `end` over `steps`, and `end` from then on."""

    type: Literal["linear"] = "linear"
    start: NonNegative
    end: NonNegative = 0.0
    steps: Count

    def __call__(self, step: int) -> float:
        return self.end + (self.start - self.end) * max(0.0, 1 - step / self.steps)


class Polynomial(Schedule):
    """From `start` to `end` as (1 - step / steps) ** power."""

    type: Literal["polynomial"] = "polynomial"
    start: NonNegative
    end: NonNegative = 0.0
    steps: Count
    power: Positive = 1.0

    def __call__(self, step: int) -> float:
        left = math.pow(max(0.0, 1 - step / self.steps), self.power)
        return self.end + (self.start - self.end) * left


class Cosine(Schedule):
    """Half a cosine wave from `start` to `end` over `steps`, and `end` from then on."""

    type: Literal["cosine"] = "cosine"
    start: NonNegative
    end: NonNegative = 0.0
    steps: Count

    def __call__(self, step: int) -> float:
        left = (1 + math.cos(math.pi * min(1.0, step / self.steps))) / 2
        return self.end + (self.start - self.end) * left


class Step(Schedule):
    """`start`, multiplied by `factor` once in `every` transitions."""

    type: Literal["step"] = "step"
    start: NonNegative
    every: Count
    factor: Fraction = 0.1

    def __call__(self, step: int) -> float:
        return self.start * math.pow(self.factor, step // self.every)


class MultiStep(Schedule):
    """`start`, multiplied by `factor` at each of `milestones`."""

    type: Literal["multistep"] = "multistep"
    start: NonNegative
    milestones: Annotated[tuple[Natural, ...], ONE_OR_MORE]
    factor: Fraction = 0.1

    def __call__(self, step: int) -> float:
        passed = sum(milestone <= step for milestone in self.milestones)
        return self.start * math.pow(self.factor, passed)


_KINDS: dict[str, type[Schedule]] = {
    kind.model_fields["type"].default: kind
    for kind in (Constant, Linear, Polynomial, Cosine, Step, MultiStep)
}


def _parse(value: Any) -> float | Schedule:
    if isinstance(value, Schedule):
        return value
    if isinstance(value, Mapping):
        return parse_tagged(value, _KINDS)
    number = as_number(value)
    if not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise ConfigError(f"expected a number of 0 or more, or a schedule; got {value!r}.")
    return float(number)


def value_at(setting: float | Schedule, step: int) -> float:
    return setting if isinstance(setting, float | int) else setting(step)


def _check_probability(setting: float | Schedule) -> float | Schedule:
    # Every schedule is monotonic.
    if (largest := max(value_at(setting, 0), value_at(setting, 2**62))) > 1:
        raise ConfigError(f"expected a probability, from 0 to 1; got {largest}.")
    return setting


Scheduled = Annotated[float | Schedule, PlainValidator(_parse)]
ScheduledProbability = Annotated[Scheduled, AfterValidator(_check_probability)]
