import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import trimtab as tt
from trimtab.config.config_file import dump_config
from trimtab.jobs.curves import curves_for, find_groups, labels_for, title_for


def write_run(folder, rows, seed=0, name="ppo", env="Task-v0", **settings):
    Path(folder).mkdir(parents=True)
    lines = ["steps,return_mean,seconds", *(f"{x},{y},{x / 10}" for x, y in rows)]
    Path(folder, "metrics.csv").write_text("\n".join(lines))
    if name:
        config = {"algorithm": {"name": name, "gamma": 0.9} | settings, "seed": seed}
        Path(folder, "config.yaml").write_text(dump_config(config | {"run": {"env": env}}))


def texts(path):
    """Matplotlib notes each text in an SVG, and draws mathematics in an oblique font."""
    svg = Path(path).read_text()
    assert "Oblique" not in svg
    return [unescape(text) for text in re.findall(r"<!-- (.*?) -->", svg)]


def test_seeds_are_averaged_where_each_has_come(tmp_path):
    write_run(tmp_path / "a/seed-0", [(10, 1), (20, ""), (30, 5), (40, 9)], 0)
    write_run(tmp_path / "a/seed-1", [(10, 3), (20, 7), (30, 7)], 1)
    groups = find_groups([tmp_path])
    [curve] = curves_for(groups, labels_for(groups))
    assert (curve.legend, title_for(groups)) == ("a (2 seeds)", "PPO on Task-v0")
    expected = [[10, 20, 30, 40], [2, 5, 6, 9], [1, 3, 5, 9], [3, 7, 7, 9]]
    np.testing.assert_allclose([curve.x, curve.mean, curve.low, curve.high], expected)
    write_run(tmp_path / "a/seed-2", [(10, 2)], 2)
    [curve] = curves_for(find_groups([tmp_path]), ["a"], x="seconds", smooth=2, band="std")
    np.testing.assert_allclose([curve.x, curve.mean], [[1, 2, 3, 4], [2, 3.5, 5, 7]])
    assert curve.high[0] == pytest.approx(2 + (2 / 3) ** 0.5)


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        (
            {"Task-v0-ppo-1": {}, "Task-v0-ppo-2": {"seed": 1}, "Task-v0-dqn-1": {"name": "dqn"}},
            ["DQN", "PPO"],
        ),
        ({"Task-v0-ppo-9": {}, "Task-v0-ppo-10": {"gamma": 1}}, ["PPO gamma=0.9", "PPO gamma=1"]),
        (
            {"Task-v0-q_learning-1": {"name": "q_learning"}, "Task-v0-mine-1": {"name": "mine"}},
            ["mine", "Q-learning"],
        ),
        ({"wide_s1": {}, "wide_s2": {"seed": 2}, "deep": {"gamma": 1}}, ["deep", "wide"]),
        ({"a/logs": {"name": None}, "b/logs": {"name": None}}, ["a/logs", "b/logs"]),
        ({"host/seed-1": {"name": None}, "host/seed-2": {"name": None}}, ["host"]),
    ],
)
def test_curves_are_named_by_what_tells_them_apart(tmp_path, runs, labels):
    for folder, options in runs.items():
        write_run(tmp_path / folder, [(1, 1)], **options)
    assert labels_for(find_groups([tmp_path])) == labels


def test_each_log_that_a_host_left_in_one_folder_is_a_curve(tmp_path):
    write_run(tmp_path / "logs", [(1, 1)], name=None)
    for name in ("metrics-10.csv", "metrics-2.csv", "metrics-notes.csv"):
        (tmp_path / "logs" / name).write_text("steps,return_mean\n1,2\n")
    assert labels_for(find_groups([tmp_path / "logs"])) == ["logs", "metrics-2", "metrics-10"]


def test_names_stay_text_in_the_picture_and_on_the_screen(trimtab):
    names = ["_$x$", r"$\oops{$", "[red]a\x1b[2J\nb"]
    for number, name in enumerate(names):
        write_run(f"runs/{name}", [(1, 1), (2, number)], gamma=number, env="$5 or $6")
    status, output, errors = trimtab("plot runs --out new/plot.svg")
    assert (status, errors) == (0, "")
    assert {*names[:2], r"[red]a\x1b[2J\nb", "PPO on $5 or $6"} <= {*texts("new/plot.svg")}
    assert r"[red]a?[2J\nb: 2.00 at 2 steps" in output


def test_a_mistake_names_what_there_is(trimtab):
    write_run("a", [(1, 1)])
    write_run("b", [(1, "")], gamma=1)
    assert "Did you mean 'return_mean'" in trimtab("plot a --metric return")[2]
    assert "--eval-every" in trimtab("plot a --metric evaluation")[2]
    assert "No episode has ended" in trimtab("plot b")[2]
    assert "for these curves: a, b" in trimtab("plot a b --label one")[2]
    Path("a/evaluations.csv").write_text("steps,return_mean\n1,7\n")
    groups = find_groups([Path("a"), Path("b/metrics.csv")])
    with pytest.warns(tt.TrimtabWarning, match="no evaluation yet in b"):
        [curve] = curves_for(groups, "ab", metric="evaluation", x="seconds")
    assert (curve.x.tolist(), curve.mean.tolist()) == ([0.1], [7])
