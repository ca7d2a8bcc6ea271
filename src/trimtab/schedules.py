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
    """A value for each number of transitions.

    Attributes:
        type: Its name in a config file.
    """

    @abstractmethod
    def __call__(self, step: int) -> float:
        """The value after `step` transitions."""


class Constant(Schedule):
    """A value that never changes. A plain number means the same.

    Attributes:
        value: The value at every step.
    """

    type: Literal["constant"] = "constant"
    value: NonNegative

    def __call__(self, step: int) -> float:
        return self.value


class _Ramp(Schedule):
    """A schedule that goes from one value to another, and stays there.

    Attributes:
        start: The first value.
        end: The last value.
        steps: The transitions that it takes to reach `end`.
    """

    type: str
    start: NonNegative
    end: NonNegative = 0.0
    steps: Count

    def __call__(self, step: int) -> float:
        return self.end + (self.start - self.end) * self._left(min(1.0, step / self.steps))

    @abstractmethod
    def _left(self, done: float) -> float:
        """The share of the way that is left, after the share `done` of the steps."""


class Linear(_Ramp):
    """A straight line from `start` to `end` over `steps`, and `end` from then on."""

    type: Literal["linear"] = "linear"

    def _left(self, done: float) -> float:
        return 1 - done


class Polynomial(_Ramp):
    """From `start` to `end` as (1 - step / steps) ** power.

    Attributes:
        power: The exponent. Above 1, the value changes fastest at the start.
    """

    type: Literal["polynomial"] = "polynomial"
    power: Positive = 1.0

    def _left(self, done: float) -> float:
        return math.pow(1 - done, self.power)


class Cosine(_Ramp):
    """Half a cosine wave from `start` to `end` over `steps`, and `end` from then on."""

    type: Literal["cosine"] = "cosine"

    def _left(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


class Step(Schedule):
    """A value that drops at even intervals.

    Attributes:
        start: The first value.
        every: The transitions between drops.
        factor: What each drop multiplies the value by.
    """

    type: Literal["step"] = "step"
    start: NonNegative
    every: Count
    factor: Fraction = 0.1

    def __call__(self, step: int) -> float:
        return self.start * math.pow(self.factor, step // self.every)


class MultiStep(Schedule):
    """A value that drops at given steps.

    Attributes:
        start: The first value.
        milestones: The numbers of transitions at which it drops.
        factor: What each drop multiplies the value by.
    """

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


def _at_most_one(rule: str) -> AfterValidator:
    def check(setting: float | Schedule) -> float | Schedule:
        # Every schedule is monotonic.
        if (largest := max(value_at(setting, 0), value_at(setting, 2**62))) > 1:
            raise ConfigError(f"{rule}; got {largest}.")
        return setting

    return AfterValidator(check)


Scheduled = Annotated[float | Schedule, PlainValidator(_parse)]
ScheduledProbability = Annotated[Scheduled, _at_most_one("expected a probability, from 0 to 1")]
StepSize = Annotated[Scheduled, _at_most_one("a step over 1 overshoots its target")]
