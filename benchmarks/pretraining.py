"""DQN on a maze of pixels: from scratch, with SPR, and after SGI pretraining.

    python benchmarks/pretraining.py            # Runs what the results file lacks, then reports.
    python benchmarks/pretraining.py --report   # Only the table and the figure.

The task and the settings were chosen on seeds from 100. Each run is stored as it ends.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import trimtab as tt
from trimtab.envs.grid import grid_from_map
from trimtab.jobs.collecting import collect

HERE = Path(__file__).parent
ENV = "trimtab/GridWorld-v0"
ROOMS = """
S...#....
....#....
.........
....#....
#.#####.#
....#....
....#....
.........
....#...G
"""
GRID = grid_from_map(ROOMS)
OPTIONS = {
    "map": ROOMS,
    "random_start": True,
    "step_reward": 0,
    "goal_reward": 1,
    "observation": "pixels",
    "cell_size": 2,
    "max_episode_steps": 50,
}
STEPS, EVERY = 6000, 200
LOGGED_STEPS, PRETRAINING_UPDATES = 20_000, 3000

ENCODER = tt.encoders.Conv(
    channel_axis="last", channels=(8, 16), kernel=(4, 3), stride=2, features=64
)
SGI = tt.SGI(learning_rate=2e-3, batch_size=32, spr_steps=3, head_size=64, shift=0)
DQN = tt.DQN(
    learning_rate=1e-3,
    gamma=0.9,
    hidden=64,
    batch_size=32,
    learning_starts=500,
    n_step=1,
    tau=0.02,
    epsilon=tt.schedules.Linear(start=1.0, end=0.2, steps=3000),
)
SPR = DQN.replace(spr_weight=1, spr_steps=3, intensity=0.05)
METHODS = {
    "scratch": "DQN from scratch",
    "spr": "DQN with SPR",
    "sgi": "SGI, then DQN with SPR",
    "frozen": "SGI, then DQN on the frozen encoder",
}


def pretrain(path: Path, seed: int) -> dict:
    """On steps of a random policy. The agent is not given them."""
    start = time.process_time()
    data = collect(ENV, LOGGED_STEPS, env_options=OPTIONS, seed=seed)
    reports = tt.pretrain(data, path, PRETRAINING_UPDATES, sgi=SGI, encoder=ENCODER, seed=seed)
    return reports[-1] | {"seconds": round(time.process_time() - start, 1)}


def frames_by_cell() -> dict:
    env, frames = gymnasium.make(ENV, **OPTIONS).unwrapped, {}
    env.reset(seed=0)
    while len(frames) < len(GRID.open_cells()):
        frame, _ = env.reset()
        frames[env.position] = frame
    return frames


def greedy_return(agent: tt.Agent, frames: dict) -> float:
    """Exact, since moves are certain: the share of the starts that lead to the goal in time."""
    actions = agent.predict(np.stack(list(frames.values())))
    moves = {cell: GRID.neighbour(cell, way) for cell, way in zip(frames, actions, strict=True)}
    cells = list(frames)
    for _ in range(OPTIONS["max_episode_steps"]):
        cells = [moves[cell] for cell in cells if moves[cell] in frames]
    return 1 - len(cells) / len(frames)


def learn(method: str, path: Path, seed: int) -> dict:
    start = time.process_time()
    algorithm, encoder = {
        "scratch": (DQN, ENCODER),
        "spr": (SPR, ENCODER),
        "sgi": (SPR, tt.encoders.Pretrained(path=path, learning_rate=3e-4)),
        "frozen": (DQN, tt.encoders.Pretrained(path=path, frozen=True)),
    }[method]
    env, frames = gymnasium.make(ENV, **OPTIONS), frames_by_cell()
    spaces = env.observation_space, env.action_space
    agent = tt.Agent(algorithm, *spaces, encoder=encoder, seed=seed, normalize_rewards=False)
    reports = tt.run(agent, env, STEPS, every=EVERY, seed=seed)
    returns = [round(greedy_return(agent, frames), 3) for _ in reports]
    seconds = round(time.process_time() - start, 1)
    return {"method": method, "seed": seed, "returns": returns, "seconds": seconds}


def read(results: Path) -> list[dict]:
    lines = results.read_text().splitlines() if results.exists() else []
    return [json.loads(line) for line in lines]


def run_missing(results: Path, methods: list[str], seeds: list[int]) -> None:
    done = {(run["method"], run["seed"]) for run in read(results)}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            path, pretraining = Path(folder) / "encoder.tt", None
            for method in (method for method in methods if (method, seed) not in done):
                extra = {}
                if method in ("sgi", "frozen"):
                    pretraining = pretraining or pretrain(path, seed)
                    extra = {"pretraining": pretraining}
                line = json.dumps(learn(method, path, seed) | extra)
                with results.open("a") as file:
                    print(line, file=file)
                print(line, flush=True)


def spread(values: np.ndarray) -> str:
    deviation = values.std(ddof=1) if len(values) > 1 else 0
    return f"{values.mean():.2f} ± {deviation:.2f} ({values.min():.2f} to {values.max():.2f})"


def report(runs: list[dict], figure: Path | None) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
    print("| Method | Seeds | Mean over training | Final return | CPU seconds |")
    print("|---|---|---|---|---|")
    for method, label in METHODS.items():
        if not (ours := [run for run in runs if run["method"] == method]):
            continue
        curves = np.array([run["returns"] for run in ours])
        seconds = f"{np.mean([run['seconds'] for run in ours]):.0f}"
        if "pretraining" in ours[0]:
            seconds = f"{np.mean([run['pretraining']['seconds'] for run in ours]):.0f} + {seconds}"
        cells = label, len(ours), spread(curves.mean(axis=1)), spread(curves[:, -1]), seconds
        print(f"| {' | '.join(map(str, cells))} |")
        steps = EVERY * np.arange(1, curves.shape[1] + 1)
        axes.plot(steps, curves.mean(axis=0), label=label)
        axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), alpha=0.15)
    if figure is not None:
        axes.set(xlabel="steps", ylabel="greedy return: mean and range of seeds")
        axes.legend(frameon=False)
        axes.figure.savefig(figure, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--results", type=Path, default=HERE / "pretraining_results.jsonl")
    parser.add_argument("--figure", type=Path, help="Where to draw the learning curves.")
    parser.add_argument("--report", action="store_true", help="Run nothing.")
    arguments = parser.parse_args()
    if not arguments.report:
        run_missing(arguments.results, arguments.methods, arguments.seeds)
    report(read(arguments.results), arguments.figure)


if __name__ == "__main__":
    main()
