"""What `tt.Auto` learns from few steps, given only the spaces and the budget.

    python benchmarks/few_steps.py                  # Auto on every task, and the check of units
    python benchmarks/few_steps.py burgers units    # the tasks with this in their names
    python benchmarks/few_steps.py --peers PYTHON   # Stable-Baselines3 too, in that interpreter
    python benchmarks/few_steps.py --missing        # only the runs that have no stored result
    python benchmarks/few_steps.py --publish        # rewrite docs/results.md from the stored runs

Each run is stored as it ends. The exit status is 1 if a chosen task misses its mark.
LunarLander, Hopper and Walker2d need `pip install ".[benchmarks]"`.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from few_steps_envs import OtherUnits
from few_steps_report import main_table, misses, publish, units_table
from few_steps_rules import RULES, nothing
from few_steps_tasks import (
    AUTO,
    CONVERTED,
    NOTHING,
    PEER,
    RESULTS,
    RULE,
    SEEDS,
    SIDE_SEEDS,
    TASKS,
    UNITS,
    Run,
    Task,
    curve_of,
    play,
    stored_runs,
)
from run_files import chosen_names, parser_for, store_run

import trimtab as tt

Job = tuple[Task, str, int]


def learn(task: Task, learner: str, seed: int) -> Run:
    """In a loop such as a user's. The learner has no settings but `Auto`'s budget."""
    name, converted, _ = learner.partition(CONVERTED)
    env = OtherUnits(task.make(), seed) if converted else task.make()
    unit = env.reward_scale if converted else 1.0
    algorithm = tt.Auto(budget=task.budget) if name == AUTO else getattr(tt, name)()
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=seed)

    returns, lengths, total, length = [], [], 0.0, 0
    start, (obs, _) = time.process_time(), env.reset(seed=seed)
    for _ in range(task.budget):
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
        agent.observe(obs, reward, terminated, truncated)
        total, length = total + float(reward) / unit, length + 1
        if terminated or truncated:
            returns.append(total)
            lengths.append(length)
            (obs, _), total, length = env.reset(), 0.0, 0
    milliseconds = round(1e3 * (time.process_time() - start) / task.budget, 2)

    policy = agent.policy()
    score = round(play(lambda: policy.act, env, task.episodes) / unit, 4)
    curve = curve_of(returns, lengths, task.budget) if learner == AUTO else []
    return Run(task.name, learner, seed, score, milliseconds, curve)


def run(job: Job, results: Path, peers: str) -> None:
    task, learner, seed = job
    if learner.startswith(PEER):
        script = Path(__file__).with_name("few_steps_sb3.py")
        arguments = [task.name, learner.removeprefix(PEER), str(seed), results]
        subprocess.run([peers, script, *arguments], check=True)
    elif learner in (RULE, NOTHING):
        start = RULES[task.name] if learner == RULE else lambda: nothing(task)
        score = round(play(start, task.make(), task.episodes), 4)
        store_run(results, vars(Run(task.name, learner, seed, score)))
    else:
        store_run(results, vars(learn(task, learner, seed)))


def jobs_of(task: Task, *, peers: bool) -> Iterator[Job]:
    yield task, NOTHING, 0
    if task.name in RULES:
        yield task, RULE, 0
    yield from ((task, AUTO, seed) for seed in SEEDS[: task.seeds])
    if peers:
        yield from ((task, peer, seed) for peer in task.peers for seed in SIDE_SEEDS)


def jobs_of_units() -> Iterator[Job]:
    for task, name in UNITS:
        yield from ((task, name + end, seed) for end in ("", CONVERTED) for seed in SIDE_SEEDS)


def main() -> int:
    names = [*(task.name.lower() for task in TASKS), "units"]
    parser = parser_for(__doc__, RESULTS, names)
    parser.add_argument("--peers", default="", metavar="PYTHON", help="with Stable-Baselines3")
    options = parser.parse_args()
    if options.publish:
        publish(stored_runs(options.results))
        return 0

    chosen = chosen_names(parser, options.tasks, names)
    tasks = [task for task in TASKS if task.name.lower() in chosen]
    jobs = [job for task in tasks for job in jobs_of(task, peers=bool(options.peers))]
    jobs += jobs_of_units() if "units" in chosen else []

    for job in dict.fromkeys(jobs):
        task, learner, seed = job
        key = task.name, learner
        if not (options.missing and seed in stored_runs(options.results).get(key, {})):
            run(job, options.results, options.peers)
            score = stored_runs(options.results)[key][seed].score
            print(f"{task.name}, {learner}, seed {seed}: {score:g}", file=sys.stderr, flush=True)
    runs = stored_runs(options.results)
    if tasks:
        print(main_table(tasks, runs))
    if "units" in chosen:
        print(units_table(runs))
    return int(any(misses(task, runs) for task in tasks))


if __name__ == "__main__":
    sys.exit(main())
