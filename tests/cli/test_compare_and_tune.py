import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
from support import own_envs

import trimtab as tt
from trimtab.algorithms.registry import NAMES, find_algorithm
from trimtab.config.config_file import ConfigFile, dump_config
from trimtab.jobs.comparison import Comparison, Setting, verdict
from trimtab.maths import intervals
from trimtab.tuning.ranges import Between, parse_ranges, ranges_for, suggested


def write_runs(name, finals, *, steps=100, reached=100, env="Task-v0", first=0):
    for seed, final in enumerate(finals, first):
        (folder := Path(f"{name}/seed-{seed}")).mkdir(parents=True)
        run = {"env": env, "steps": steps}
        config = {"algorithm": {"name": "ppo", "gamma": len(name)}, "seed": seed, "run": run}
        (folder / "config.yaml").write_text(dump_config(config))
        rows = f"{reached - 20},0\n{reached - 5},2\n{reached},4\n"
        (folder / "metrics.csv").write_text(f"steps,return_mean\n{rows}")
        if final is not None:
            (folder / "final.csv").write_text(f"steps,return_mean\n{reached},{final}\n")


def test_the_statistics_match_values_worked_by_hand():
    assert intervals.interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert intervals.chance_to_beat(np.array([1, 3]), np.array([1, 2])) == 2.5 / 4
    assert intervals.p_value(np.arange(3), np.arange(3) + 5) == intervals.least_p_value(3, 3) == 0.1
    assert intervals.p_value(np.array([0, 1, 2, 4]), np.array([3, 5, 6, 7])) == 4 / 70
    assert intervals.p_value(np.ones(20), np.ones(20)) == 1
    assert intervals.p_value(np.arange(20), np.arange(20) + 20) < 2e-4


def test_an_interval_holds_the_true_value_about_as_often_as_it_says():
    samples = np.random.default_rng(0).normal(size=(200, 12))
    found = [intervals.bootstrap(intervals.interquartile_mean, x) for x in samples]
    assert 0.88 < np.mean([x.low < 0 < x.high for x in found]) < 0.99


@pytest.mark.parametrize(
    ("ours", "theirs", "tests", "ending"),
    [
        ([7, 8, 9], [1, 2, 3], 1, "1.00: too few seeds to tell. It takes at least 4 of each"),
        ([6, 7, 8, 9], [1, 2, 3, 4], 1, "1.00: a is better"),
        ([6, 7, 8, 9], [1, 2, 3, 4], 3, "It takes at least 5 of each"),
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 9], 1, "0.00 (0.00 to 0.00): b is better"),
        ([1, 3, 5, 7, 9], [0, 2, 4, 6, 8], 1, "these seeds cannot tell them apart"),
    ],
)
def test_a_verdict_claims_only_what_the_seeds_show(ours, theirs, tests, ending):
    assert verdict(Setting("a", np.array(ours)), Setting("b", np.array(theirs)), tests).endswith(
        ending
    )


def test_compare_groups_seeds_ranks_settings_and_draws_them(trimtab):
    write_runs("a", [1, 2, 3, 4, -50])
    write_runs("bb", [5, 6, 7, 8, 90])
    code, out, _ = trimtab("compare a bb --out pictures/x.svg")
    assert code == 0
    assert re.findall(r"setting +(\w+): (\S+) \(5 seeds, 95% interval", out) == [
        ("bb", "7.00"),
        ("a", "2.00"),
    ]
    assert "bb is better" in " ".join(out.split())
    assert "<!-- bb -->" in Path("pictures/x.svg").read_text()


def test_runs_that_are_no_fair_samples_stay_apart(trimtab):
    write_runs("a", [1, 2])
    write_runs("a", [9], reached=50, first=2)
    write_runs("b", [9])
    write_runs("c", [5], steps=200, reached=200)
    with pytest.warns(tt.TrimtabWarning) as caught:
        found = Comparison([Path()])
    assert [(x.label, x.scores.tolist()) for x in found.settings] == [
        ("c, 200 steps", [5]),
        ("a, 100 steps", [1, 2]),
    ]
    assert "not finished" in str(caught[0].message)
    assert "repeats the seed" in str(caught[1].message)
    write_runs("d", [1], env="Other-v0")
    assert "cannot be compared" in trimtab("compare c d")[2]


def test_all_runs_are_scored_alike_when_one_has_no_final_evaluation(trimtab):
    write_runs("a", [9, None])
    assert Comparison([Path("a")]).settings[0].scores.tolist() == [3, 3]
    assert Comparison([Path("a")], "mean").settings[0].scores == pytest.approx([0.5, 0.5])
    assert "no final evaluation" in trimtab("compare a --score final")[2]


@pytest.mark.parametrize("name", [name for name in NAMES if name != "auto"])
def test_every_algorithm_has_ranges_that_it_accepts(name):
    algorithm, study = find_algorithm(name)(), optuna.create_study()
    ranges = ranges_for(algorithm, {"algorithm": {"gamma": 0.5}}, 1)
    assert ranges
    assert "algorithm.gamma" not in ranges
    settings = suggested(study.ask(), ranges, algorithm)
    assert algorithm.replace(**{key.split(".")[1]: x for key, x in settings.items()}) != algorithm


def test_a_schedule_keeps_its_shape_and_ranges_are_read_as_typed():
    ranges = parse_ranges(
        ["algorithm.learning_rate=1e-4..1e-2", "hidden = [[8], [8, 8]]", "n=1..4"]
    )
    assert list(ranges.values()) == [Between(1e-4, 1e-2), [[8], [8, 8]], Between(1, 4)]
    trial = optuna.trial.FixedTrial({"algorithm.learning_rate": 6e-4, "hidden": 1, "n": 2})
    rate = {"type": "linear", "start": 6e-4, "end": 1e-4, "steps": 20_000}
    assert list(suggested(trial, ranges, tt.NSAC()).values()) == [rate, [8, 8], 2]
    for text in ("n", "n=3", "n=4..1", "n=a..b", "n=0..1e999", "n=[]", "=1..2"):
        with pytest.raises(tt.ConfigError, match="--search takes"):
            parse_ranges([text])


@pytest.mark.parametrize(
    ("ends", "drawn", "kept"),
    [
        ((0.99, 0.9999), 0.999637, 0.99964),
        ((100.1, 100.4), 100.23456, 100.23),
        ((0.01, 0.9999), 0.9998, 0.9999),
        ((1e-4, 1e-2), 0.0012345, 0.00123),
    ],
)
def test_a_draw_is_rounded_within_its_range(ends, drawn, kept):
    trial = optuna.trial.FixedTrial({"x": drawn})
    assert suggested(trial, {"x": Between(*ends)}, tt.PPO()) == {"x": kept}


def tuning(*more):
    """With no exploring it stays on the first arm that it tries, so a higher start must win."""
    options = {"max_episode_steps": 5} | dict(more)
    run = {
        "env": f"{own_envs.__file__}:Lever",
        "steps": 40,
        "eval_episodes": 1,
        "env_options": options,
    }
    algorithm = {"name": "epsilon_greedy", "initial_value": -9}
    Path("c.yaml").write_text(dump_config({"algorithm": algorithm, "run": run}))
    fixed = "--set algorithm.epsilon=0 --set algorithm.learning_rate=0.5"
    return f"tune c.yaml --out s?t {fixed} --search algorithm.initial_value=-5.0..5"


def test_a_study_survives_a_kill_and_a_crash_and_writes_a_winner_that_trains(trimtab, no_curve):
    line = tuning(("fuse", str(Path("fuse").absolute())))
    command = [sys.executable, "-m", "trimtab", *line.split(), "--trials", "9999", "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        next(text for text in first.stdout if text.startswith("trial 3"))
        os.kill(first.pid, signal.SIGKILL)
        first.stdout.read()  # It ends only once the workers have ended too.
    assert "Go on with --resume" in trimtab(line)[2]
    assert "other settings" in trimtab(f"{line} --resume --steps 50")[2]

    Path("fuse").touch()
    code, out, err = trimtab(f"{line} --resume --trials 24 --seeds 12")
    text, done = " ".join(out.split()), int(re.search(r"(\d+)\s+have\s+ended", out)[1])
    assert code == 0, err
    assert done >= 3
    assert re.findall(r"trial (\d+)", text) == [str(n) for n in range(done + 1, 25)]
    assert text.count("its process ended with the status 7") == 1
    assert "pruned at 0" in text
    assert text.count("check the") == 24
    assert "the winner is better" in text
    assert ConfigFile.read("s?t/best.yaml").data["algorithm"]["initial_value"] > 0
    assert "return 5.0" in trimtab("train s?t/best.yaml")[1]
    again = trimtab(f"{line} --resume --trials 24 --seeds 12")[1]
    assert re.findall(r"^(trial|check|verdict)", again, re.MULTILINE) == ["verdict"]


def test_a_study_that_cannot_work_ends_early_with_the_cause(trimtab):
    code, out, err = trimtab(tuning(("breaks", True)))
    assert (code, out.count("failed")) == (1, 3)
    assert "the lever is stuck" in " ".join(err.split())
    assert "epsilom" in trimtab(f"{tuning()} --search algorithm.epsilom=0.1..0.2")[2]
