"""The few-steps suite's bookkeeping. The training itself is too long for tests."""

from importlib import import_module

import numpy as np
import pytest


@pytest.fixture
def bench():
    return import_module("few_steps")


def test_the_results_page_shows_the_stored_runs(bench):
    runs = bench.stored_runs(bench.RESULTS)
    page = import_module("reporting").PAGE.read_text("utf-8")
    assert bench.main_table(bench.TASKS, runs) in page
    assert bench.units_table(runs) in page


@pytest.mark.parametrize(
    ("mark", "scores", "missed"),
    [
        (5, [1, 5, 9], False),
        (5, [1, 4, 9], True),
        (5, [-1, 9, 9], True),
        (5, [9, 9], True),
        ("rule", [1, 8, 9], False),
        ("rule", [1, 6, 9], True),
    ],
)
def test_a_miss_is_a_low_median_a_seed_below_nothing_or_too_few(bench, mark, scores, missed):
    given = {bench.AUTO: scores, bench.NOTHING: [0], bench.RULE: [7]}
    runs = {
        ("T", learner): {seed: bench.Run("T", learner, seed, x) for seed, x in enumerate(each)}
        for learner, each in given.items()
    }
    assert bench.misses(bench.Task("T", "", 1000, mark, seeds=3), runs) == missed


def test_other_units_leave_the_task_the_same(bench):
    task = next(task for task in bench.TASKS if task.name == "Reactor")
    own, other = task.make(), bench.OtherUnits(task.make(), seed=0)
    own.reset(seed=0)
    other.reset(seed=0)
    assert not np.allclose(own.action_space.low, other.action_space.low)
    for _ in range(5):
        reward = other.step(other.action_space.low)[1] / other.reward_scale
        assert reward == pytest.approx(own.step(own.action_space.low)[1], rel=1e-4)


def test_the_results_page_shows_the_stored_head_starts_and_a_miss_is_told(bench):
    trials, report = import_module("head_start"), import_module("head_start_report")
    runs = report.stored_runs(trials.RESULTS)
    assert runs.keys() == dict(trials.trials()).keys()
    page = import_module("reporting").PAGE.read_text("utf-8")
    assert all(table in page for table in report.tables(runs).values())
    seeds = {0: {"cost": 0.5, "free": 3, "final": 1}, 1: {"cost": 1.2, "free": 3, "final": 1}}
    assert "(a miss)" in report.tables({"cost square PPO": seeds})["cost"]
