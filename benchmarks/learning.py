"""Train the shipped presets, and compare what they reach with marks and published figures.

    python benchmarks/learning.py             # every task
    python benchmarks/learning.py pendulum    # those with this in their names
    python benchmarks/learning.py mpe2        # random play, IPPO and MAPPO: see teams.py
    python benchmarks/learning.py --missing   # only the runs that have no stored result
    python benchmarks/learning.py --publish   # rewrite docs/results.md from the stored results

Each run is stored as it ends. The exit status is 1 if a chosen task misses its mark.
LunarLander, Hopper and mpe2 need `pip install ".[benchmarks]"`.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
from gymnasium.envs.toy_text.taxi import TaxiEnv
from learning_report import complete_results, misses, publish, table
from learning_tasks import RESULTS, SEEDS, TASKS, Run, Task, stored_runs
from run_files import chosen_names, parser_for, store_run

from trimtab.jobs.experiment import Experiment
from trimtab.runs.progress import Report

EVALUATION_EPISODES = 100
REPORTS_IN_A_POINT = 4
TABULAR, TEAMS = "tabular", "mpe2-teams"


@contextmanager
def audited_taxis() -> Iterator[Counter[str]]:
    """Count actions inside Taxi itself, against its true state, so no adapter is taken on trust."""
    tally: Counter[str] = Counter()
    step = TaxiEnv.step

    def counted(taxi: TaxiEnv, action: int) -> object:
        tally["actions"] += 1
        tally["illegal"] += int(not taxi.action_mask(taxi.s)[action])
        return step(taxi, action)

    with mock.patch.object(TaxiEnv, "step", counted):
        yield tally


def curve_of(reports: Sequence[Report]) -> list[tuple[int, float]]:
    curve = []
    for start in range(0, len(reports), REPORTS_IN_A_POINT):
        stretch = reports[start : start + REPORTS_IN_A_POINT]
        if len(returns := np.concatenate([report.returns for report in stretch])):
            curve.append((stretch[-1].steps, float(f"{returns.mean():.4g}")))
    return curve


def measure(task: Task, seed: int) -> Run:
    """What `trimtab train ENV --algo PRESET --seed SEED` does, less the files."""
    overrides = task.overrides | {"seed": seed, "run.eval_episodes": EVALUATION_EPISODES}
    with audited_taxis() if task.audited else nullcontext(Counter[str]()) as tally:
        experiment = Experiment(task.env, overrides)
        if experiment.plan.preset != f"{task.env}/{task.preset}":
            raise SystemExit(f"{task.env} has no preset named {task.preset}.")
        reports = list(experiment.train())
        score = round(experiment.evaluate().mean, 4)
    last = reports[-1]
    return Run(
        task.name,
        task.fingerprint,
        seed,
        last.steps,
        last.episodes,
        score,
        curve_of(reports),
        **tally,
    )


def tabular_misses() -> bool:
    import tabular

    return bool(tabular.main())


def teams_miss(options: argparse.Namespace) -> bool:
    import teams

    return bool(teams.main(["--seeds", *map(str, options.seeds), *["--missing"] * options.missing]))


def main() -> int:
    names = [*(task.name for task in TASKS), TABULAR, TEAMS]
    parser = parser_for(__doc__, RESULTS, names)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, metavar="SEED")
    options = parser.parse_args()
    if options.publish:
        publish(complete_results(options.results))
        return 0

    chosen = chosen_names(parser, options.tasks, names)
    tasks = [task for task in TASKS if task.name in chosen]
    for task in tasks:
        for seed in options.seeds:
            if not (options.missing and seed in stored_runs(task, options.results)):
                run = measure(task, seed)
                store_run(options.results, vars(run))
                print(f"{task.name}, seed {seed}: {run.score:g}", file=sys.stderr, flush=True)
    results = complete_results(options.results)
    if tasks:
        print(table(tasks, results))
    missed = any(misses(task, results[task]) for task in tasks if task in results)
    missed |= TABULAR in chosen and tabular_misses()
    missed |= TEAMS in chosen and teams_miss(options)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
