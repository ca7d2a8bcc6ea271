import pytest
from support.nests import refusal

from trimtab import ConfigError
from trimtab.schedules import (
    Constant,
    Cosine,
    Linear,
    MultiStep,
    Polynomial,
    Scheduled,
    ScheduledProbability,
    Step,
    value_at,
)
from trimtab.settings import Settings


class Example(Settings):
    rate: Scheduled = 1.0
    chance: ScheduledProbability = 1.0


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (0.3, {0: 0.3, 10**9: 0.3}),
        (Constant(value=2), {0: 2, 10**9: 2}),
        (Linear(start=1, end=0.2, steps=100), {0: 1, 25: 0.8, 100: 0.2, 10**12: 0.2}),
        (Linear(start=0.4, end=1, steps=10), {0: 0.4, 5: 0.7, 11: 1}),
        (Polynomial(start=5, end=1, steps=10, power=2), {0: 5, 5: 2, 10: 1, 30: 1}),
        (Cosine(start=5, end=1, steps=6), {0: 5, 2: 4, 3: 3, 4: 2, 6: 1, 12: 1}),
        (Step(start=8, every=10, factor=0.5), {0: 8, 9: 8, 10: 4, 35: 1, 10**12: 0}),
        (MultiStep(start=100, milestones=[30, 10]), {9: 100, 10: 10, 29: 10, 30: 1, 99: 1}),
    ],
)
def test_values_worked_by_hand(schedule, values):
    assert {step: value_at(schedule, step) for step in values} == pytest.approx(values)
    assert Example.parse(Example(rate=schedule).to_data()).rate == schedule


def test_a_schedule_in_a_config():
    settings = Example(rate={"type": "Linear", "start": "3e-4", "steps": "1e5"}, chance="5e-2")
    assert (settings.rate, settings.chance) == (Linear(start=0.0003, steps=100_000), 0.05)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rate": -1}, "rate: expected a number of 0 or more, or a schedule; got -1."),
        ({"rate": "inf"}, "rate: expected a number of 0 or more, or a schedule"),
        ({"rate": abs}, "rate: expected a number of 0 or more, or a schedule"),
        ({"rate": {"start": 1}}, "rate: expected settings with a `type` (constant, linear, "),
        ({"rate": {"type": "cosin"}}, "rate.type: unknown type 'cosin'. Did you mean 'cosine'?"),
        ({"rate": {"type": "linear", "start": 1}}, "rate.steps: this setting is required."),
        ({"chance": 1.5}, "chance: expected a probability, from 0 to 1; got 1.5."),
        ({"chance": Linear(start=0, end=2, steps=9)}, "chance: expected a probability"),
    ],
)
def test_mistakes(values, message):
    assert refusal(ConfigError, Example, **values).startswith(message)
