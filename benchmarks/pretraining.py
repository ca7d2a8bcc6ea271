"""What SPR and SGI gain over learning from scratch, on two pixel tasks and a field.

    python benchmarks/pretraining.py              # Every task.
    python benchmarks/pretraining.py --missing    # Only the runs that have no stored result.
    python benchmarks/pretraining.py maze --seeds 0 1
    python benchmarks/pretraining.py --publish    # Rewrites docs/pretraining.md's tables and plot.

Each run is stored as it ends. The pixel tasks' settings are each method's best on seeds from 100.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from pretraining_report import publish, stored_runs, tables
from pretraining_tasks import TASKS, Walk, WholeField, true_cell
from run_files import chosen_names, parser_for, store_run

import trimtab as tt
from trimtab.jobs.collecting import collect

RESULTS = Path(__file__).with_name("pretraining_results.jsonl")
SEEDS = {"grid": 20, "maze": 10, "field": 5}
LOGGED_STEPS, UPDATES, EVALUATIONS = 20_000, 1500, 40
FIELD_STEPS, FIELD_EVALUATIONS = 6000, 6
SGI = tt.SGI(learning_rate=2e-3, batch_size=32, spr_steps=3, head_size=64, shift=0)
INVERSE = SGI.replace(spr_weight=0, goal_weight=0, spr_steps=1)
ENCODERS = {
    "grid": tt.encoders.MLP(hidden=32),
    "maze": tt.encoders.Conv(
        channel_axis="last",
        channels=(8, 16),
        kernel=(2, 3),
        stride=2,
        features=None,
        padding="valid",
    ),
}
gymnasium.register("WholeField-v0", WholeField, max_episode_steps=200)


class Method(NamedTuple):
    """`encoder` is "fresh", "none", "true cell", or the settings of a pretrained one."""

    algorithm: Any
    encoder: Any = "fresh"
    shift: int = 0
    """How far the logged actions are from their frames."""
    sgi: tt.SGI = SGI


def falling(steps: int) -> Any:
    return tt.schedules.Linear(start=1.0, end=0.2, steps=steps)


def pixel_methods(
    base: tt.DQN, scratch: Method, plain: tt.DQN, spr: dict[str, Any], rate: float
) -> dict[str, Method]:
    return {
        "scratch": scratch,
        "without SPR": Method(plain),
        "SPR": Method(plain.replace(**spr)),
        "SGI": Method(base, {"learning_rate": rate}),
        "SGI and SPR": Method(base.replace(**spr), {"learning_rate": rate}),
        "encoder alone": Method(base, {"learning_rate": rate, "heads": False}),
        "shifted": Method(base, {"learning_rate": rate}, shift=1),
        "inverse": Method(base, {"learning_rate": rate}, sgi=INVERSE),
        "inverse, shifted": Method(base, {"learning_rate": rate}, 1, INVERSE),
        "true cell": Method(base, "true cell"),
    }


_COMMON = tt.DQN(gamma=0.9, hidden=64, batch_size=32, tau=0.2, train_every=1)
_GRID = _COMMON.replace(
    learning_rate=1e-2, gradient_steps=2, dueling=True, learning_starts=50, epsilon=falling(300)
)
_MAZE = _COMMON.replace(learning_rate=1e-3, learning_starts=200, epsilon=falling(1000))
_AUTO = tt.Auto(budget=FIELD_STEPS)
METHODS = {
    "grid": pixel_methods(
        _GRID, Method(_GRID, "none"), _GRID, {"spr_weight": 1, "spr_steps": 3}, 1e-3
    ),
    "maze": pixel_methods(
        _MAZE,
        Method(
            _MAZE.replace(
                n_step=2, learning_rate=2e-3, epsilon=falling(500), shift=1, intensity=0.05
            )
        ),
        _MAZE.replace(n_step=3, intensity=0.05),
        {"spr_weight": 0.1, "spr_steps": 3, "spr_tau": 1},
        1e-4,
    ),
    "field": {
        "Auto": Method(_AUTO, "none"),
        "fresh encoder": Method(_AUTO),
        "pretrained": Method(_AUTO, {}),
        "frozen": Method(_AUTO, {"frozen": True}),
    },
}


def pretrained(task: str, seed: int, folder: Path, shift: int, sgi: tt.SGI) -> Path:
    """On steps of a random policy, which the agent is not given."""
    path = folder / f"{shift}-{sgi.spr_weight}.tt"
    if task == "field":  # All by default, but for the updates.
        tt.pretrain(
            collect("WholeField-v0", LOGGED_STEPS, env_options={}, seed=seed),
            path,
            UPDATES,
            seed=seed,
        )
        return path
    log = Walk(TASKS[task], seed).log(LOGGED_STEPS, seed, shift=shift)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if shift else "default", "the data's actions look")
        options = {"sgi": sgi, "encoder": ENCODERS[task], "normalize_observations": False}
        tt.pretrain(log, path, UPDATES, seed=seed, **options)
    return path


def curve(
    task: str, method: Method, seed: int, file: Callable[..., Path]
) -> Iterator[tuple[int, float]]:
    encoder: Any = None
    if isinstance(method.encoder, dict):
        encoder = tt.encoders.Pretrained(path=file(method.shift, method.sgi), **method.encoder)
    elif method.encoder == "fresh":
        encoder = ENCODERS.get(task, tt.encoders.MLP(hidden=(128, 128)))
    if task == "field":
        env: Any = gymnasium.make("WholeField-v0")
        steps, every, options = FIELD_STEPS, FIELD_STEPS // FIELD_EVALUATIONS, {}
    else:
        env = Walk(TASKS[task], seed, true_cell if method.encoder == "true cell" else None)
        steps, every = TASKS[task].steps, TASKS[task].steps // EVALUATIONS
        options = {"normalize_observations": False, "normalize_rewards": False}
    agent = tt.Agent(
        method.algorithm,
        env.observation_space,
        env.action_space,
        encoder=encoder,
        seed=seed,
        **options,
    )
    for report in tt.run(agent, env, steps, every=every, seed=seed):
        score = (
            tt.evaluate(agent, "WholeField-v0", 4).mean
            if task == "field"
            else env.greedy_return(agent)
        )
        yield report.steps, round(score, 3)


def run_seed(results: Path, task: str, seed: int, *, missing: bool) -> None:
    """The methods of one seed share its pretrained encoders."""
    with tempfile.TemporaryDirectory() as folder:
        file = cache(partial(pretrained, task, seed, Path(folder)))
        for name, method in METHODS[task].items():
            if not (missing and seed in stored_runs(results).get(task, {}).get(name, {})):
                steps, returns = zip(*curve(task, method, seed, file), strict=True)
                run = {"task": task, "method": name, "seed": seed}
                store_run(results, run | {"every": steps[0], "returns": returns})


def main() -> None:
    parser = parser_for(__doc__, RESULTS, list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", help="tune from 100 up")
    options = parser.parse_args()
    if options.publish:
        publish(stored_runs(options.results))
        return
    for task in chosen_names(parser, options.tasks, list(METHODS)):
        for seed in options.seeds or range(SEEDS[task]):
            run_seed(options.results, task, seed, missing=options.missing)
    print(*tables(stored_runs(options.results)).values(), sep="\n\n")


if __name__ == "__main__":
    main()
