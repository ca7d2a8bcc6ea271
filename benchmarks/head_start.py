"""What a controller, its log and a cost limit are worth, with no settings.

    python benchmarks/head_start.py                   # every trial
    python benchmarks/head_start.py baseline reactor  # those with any of these in their names
    python benchmarks/head_start.py --missing         # only the runs that have no stored result
    python benchmarks/head_start.py --publish         # rewrite docs/results.md from stored runs

Each run is stored as it ends. The exit status is 1 if a chosen trial misses its mark.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from few_steps_rules import nothing
from few_steps_tasks import SIDE_SEEDS, TASKS, Task, play
from head_start_report import Figures, misses, publish, stored_runs, tables
from head_start_tasks import (
    DETUNED,
    LOGGED_EPISODES,
    PI,
    Pump,
    discounted_return,
    mixed_log,
    record,
)
from run_files import chosen_names, parser_for, store_run

import trimtab as tt

RESULTS = Path(__file__).with_name("head_start_results.jsonl")
PLANTS = [task for task in TASKS if task.mark == "rule"]
ONLINE_STEPS, STEPS_BETWEEN_SCORES = 3_000, 250
COST_STEPS = {"Auto": 8_000, "SAC": 12_000, "PPO": 30_000}


def agent_for(algorithm: Any, env: Any, seed: int, **options: Any) -> tt.Agent:
    return tt.Agent(algorithm, env.observation_space, env.action_space, seed=seed, **options)


def score(player: Any, env: Any, episodes: int = 50, **options: Any) -> float:
    """On the episodes of the few-steps suite."""

    def start() -> Any:
        getattr(player, "reset", lambda: None)()
        return player.predict if isinstance(player, tt.Agent) else player

    return play(start, env, episodes, **options)


def learn_online(agent: tt.Agent, env: Any, task: Task, controller: PI, seed: int) -> Figures:
    """Its worst 10 episodes in a row, beside the controller's in the same episodes."""
    losses, first = [], 10_000 * (seed + 1)
    while agent.steps < ONLINE_STEPS:
        (obs, _), total, over = env.reset(seed=first + len(losses)), 0.0, False
        while not over and agent.steps < ONLINE_STEPS:
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            agent.observe(obs, reward, terminated, truncated)
            total, over = total + reward, terminated or truncated
        if over:
            losses.append(score(controller, task.make(), 1, first=first + len(losses)) - total)
    theirs, idle = score(controller, task.make()), score(nothing(task), task.make())
    worst = np.convolve(losses, np.full(10, 0.1), "valid").max() / (theirs - idle)
    return {"controller": theirs, "nothing": idle, "final": score(agent, env), "worst": worst}


def baseline(task: Task, seed: int) -> Figures:
    env = tt.with_controller(task.make(), controller := PI(task, DETUNED))
    agent = agent_for(tt.Auto(budget=ONLINE_STEPS), env, seed, baseline="controller")
    return learn_online(agent, env, task, controller, seed)


def imitation(task: Task, seed: int) -> Figures:
    agent = agent_for(tt.Auto(budget=ONLINE_STEPS), env := task.make(), seed)
    agent.imitate(record(task, [controller := PI(task)] * LOGGED_EPISODES, seed))
    return {"copy": score(agent, env)} | learn_online(agent, env, task, controller, seed)


def share(task: Task, seed: int) -> Figures:
    """The steps until the greedy policy first beats the tuned controller."""
    figures, mark = {}, score(PI(task), task.make())
    for name in ("without", "with"):
        agent = agent_for(tt.Auto(budget=task.budget), task.make(), seed)
        if name == "with":
            agent.add_store(mixed_log(task, seed), share=0.5)
        reports = tt.run(agent, task.make(), task.budget, every=STEPS_BETWEEN_SCORES)
        beaten = (report.steps for report in reports if score(agent, task.make()) > mark)
        figures[name] = next(beaten, task.budget)
    return figures


def offline(task: Task, seed: int) -> Figures:
    agent, log = agent_for(tt.IQL(), task.make(), seed), mixed_log(task, seed)
    tt.fit(agent, log)
    mean = np.mean([episode.rewards.sum() for episode in log.episodes()])
    return {"log": mean, "final": score(agent, task.make())}


def estimates(task: Task, seed: int) -> Figures:
    """Five proportional controllers, and one that holds the actuator at its top."""
    log, space = mixed_log(task, seed), task.make().action_space

    def proportional(gain: float) -> Any:
        controller = PI(task, gain)
        return lambda obs: controller.reset() or controller(obs)

    controllers = [proportional(gain) for gain in (0.05, 0.2, 0.4, 0.7, 1.0)]
    found = [tt.estimate(each, log, seed=seed) for each in controllers]
    true = np.array([discounted_return(each, task) for each in controllers])
    means = np.array([each.mean for each in found])
    return {
        "correlation": np.corrcoef(means.argsort().argsort(), true.argsort().argsort())[0, 1],
        "error": np.abs(means / true - 1).mean(),
        "trusted": sum(each.trusted for each in found),
        "stray": tt.estimate(lambda _: space.high, log, seed=seed).trusted,
    }


def cost(kind: str, name: str, seed: int) -> Figures:
    steps = COST_STEPS[name]
    algorithm = tt.Auto(budget=steps) if name == "Auto" else getattr(tt, name)()
    tt.train(
        agent := agent_for(algorithm, Pump(kind), seed, cost_limit=Pump.LIMIT), Pump(kind), steps
    )
    limited, free = (
        tt.evaluate(x, Pump(kind), 200, seed=1_000_000) for x in (agent, lambda _: 1.0)
    )
    shares = (each.costs.mean() / Pump.LIMIT for each in (limited, free))
    return dict(zip(("cost", "free"), shares, strict=True)) | {"final": limited.mean}


def trials() -> Iterator[tuple[str, Callable[[int], Figures]]]:
    for trial in (baseline, imitation, share, offline, estimates):
        yield from ((f"{trial.__name__} {task.name}", partial(trial, task)) for task in PLANTS)
    yield "offline CartPole", partial(offline, next(x for x in TASKS if x.name == "CartPole"))
    for kind in Pump.KINDS:
        yield from ((f"cost {kind} {name}", partial(cost, kind, name)) for name in COST_STEPS)


def main() -> int:
    every = dict(trials())
    parser = parser_for(__doc__, RESULTS, list(every))
    parser.add_argument("--seeds", type=int, nargs="+", default=SIDE_SEEDS, help="tune from 100 up")
    options = parser.parse_args()
    if options.publish:
        publish(stored_runs(options.results))
        return 0

    chosen = chosen_names(parser, options.tasks, list(every))
    for name in chosen:
        for seed in options.seeds:
            if not (options.missing and seed in stored_runs(options.results).get(name, {})):
                figures = {key: round(float(x), 4) for key, x in every[name](seed).items()}
                store_run(options.results, {"trial": name, "seed": seed} | figures)
                print(f"{name}, seed {seed}: {figures}", file=sys.stderr, flush=True)
    runs = {name: x for name, x in stored_runs(options.results).items() if name in chosen}
    print(*tables(runs).values(), sep="\n\n")
    return int(any(misses(name, seeds) for name, seeds in runs.items()))


if __name__ == "__main__":
    sys.exit(main())
