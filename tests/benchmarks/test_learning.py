"""The learning benchmark's bookkeeping. The training itself is too long for tests."""

from dataclasses import replace
from importlib import import_module

import gymnasium
import pytest


@pytest.fixture
def bench():
    return import_module("learning")


def runs_of(bench, task, *scores, **details):
    run = bench.Run(task.name, task.fingerprint, 0, 1000, 10, 0.0, [[1000, 0.0]])
    return [replace(run, seed=seed, score=score, **details) for seed, score in enumerate(scores)]


def test_the_results_page_shows_the_stored_runs_of_the_presets_as_they_are(bench):
    report = import_module("learning_report")
    results, page = bench.complete_results(bench.RESULTS), report.PAGE.read_text("utf-8")
    assert [task.name for task in bench.TASKS if task not in results] == []
    for tasks in report.TABLES.values():
        assert bench.table(tasks, results) in page


def test_a_miss_is_a_low_median_an_overspent_budget_or_an_illegal_action(bench):
    task = bench.Task("CartPole-v1", "ppo", "PPO", 475, most_steps=1000, most_episodes=10)
    assert not bench.misses(task, runs_of(bench, task, 0, 475, 500))
    low = runs_of(bench, task, 474, 474, 500)
    assert bench.misses(task, low)
    assert "**474.0** (a miss)" in bench.table([task], {task: low})
    for fault in ({"steps": 1001}, {"episodes": 11}, {"illegal": 1}):
        assert bench.misses(task, runs_of(bench, task, 500, 500, 500, **fault))


def test_only_the_latest_run_of_the_present_settings_counts(bench, tmp_path):
    task, path = bench.TASKS[0], tmp_path / "runs.jsonl"
    for run in runs_of(bench, task, 1, 2) + runs_of(bench, task, 9, 9, 9, fingerprint="other"):
        bench.store_run(path, vars(run))
    assert bench.complete_results(path) == {}
    assert "not measured" in bench.table([task], {})
    for run in runs_of(bench, task, 3, 4, 5):
        bench.store_run(path, vars(run))
    assert [run.score for run in bench.complete_results(path)[task]] == [3, 4, 5]


def test_the_audit_counts_what_the_taxi_is_given(bench):
    taxi = gymnasium.make(next(task.env for task in bench.TASKS if task.audited))
    with bench.audited_taxis() as tally:
        mask = taxi.reset(seed=0)[1]["action_mask"]
        taxi.step(int(mask.argmin()))
        taxi.step(int(mask.argmax()))
    assert tally == {"actions": 2, "illegal": 1}
