"""Random play, IPPO and MAPPO on two of mpe2's cooperative tasks. learning.py runs this too.

    python benchmarks/teams.py             # 3 seeds of 2M steps, stepped by particles.py
    python benchmarks/teams.py --in-mpe2   # stepped by mpe2 itself, which takes hours
    python benchmarks/teams.py --publish   # rewrite the table in docs/teams.md from stored runs

Returns are always measured in mpe2: the sum over agents, in greedy episodes. Explained variance is
the mean over policies and over the last tenth of training. Each run is stored as it ends.
"""

import hashlib
import sys
from importlib import import_module
from pathlib import Path
from statistics import mean

from learning_tasks import SEEDS
from particles import EPISODE_STEPS, SpeakerListener, Spread, check_against
from reporting import PAGE, fill
from run_files import parser_for, read_runs, store_run

import trimtab as tt

TASKS = {"simple_spread_v4": Spread, "simple_speaker_listener_v4": SpeakerListener}
METHODS = {"IPPO": "independent", "MAPPO": "central"}
RESULTS = Path(__file__).with_name("teams_results.jsonl")

STEPS, COPIES, EPISODES = 2_000_000, 128, 200
PPO = {"epochs": 4, "learning_rate": 1e-3, "gamma": 0.9, "entropy_coef": 0.02}
MINIBATCHES = 4
LEAST_GAIN = 0.9
FINGERPRINT = hashlib.sha256(repr((COPIES, EPISODES, PPO, MINIBATCHES)).encode()).hexdigest()[:12]


def make(task):
    return import_module(f"mpe2.{task}").parallel_env()


def random_play(env):
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)
    total = 0.0
    for episode in range(EPISODES):
        env.reset(seed=episode)
        while env.agents:
            actions = {agent: env.action_space(agent).sample() for agent in env.agents}
            total += sum(env.step(actions)[1].values())
    return total / EPISODES


def new_team(env, method, seed):
    """Each policy learns from one episode of every copy at a time."""
    roles = {agent.rpartition("_")[0] for agent in env.possible_agents}
    sharing = len(env.possible_agents) // len(roles)
    rollout = COPIES * EPISODE_STEPS * sharing
    ppo = tt.PPO(rollout_size=rollout, batch_size=rollout // MINIBATCHES, **PPO)
    options = {"normalize_observations": True, "normalize_rewards": True, "seed": seed}
    return tt.Team.for_env(ppo, env, critic=METHODS[method], policies="roles", **options)


def rounds_in_twin(team, task, steps):
    twin = TASKS[task](COPIES, team.seed)
    while team.steps < steps:
        obs = twin.reset()
        for step in range(1, EPISODE_STEPS + 1):
            obs, rewards = twin.step(team.act(obs))
            team.observe(obs, rewards, truncated=step == EPISODE_STEPS)
        yield


def rounds_in_mpe2(team, task, steps):
    return tt.run(team, [make(task) for _ in range(COPIES)], steps, every=COPIES * EPISODE_STEPS)


def measure(task, method, seed, steps, in_mpe2):
    env = make(task)
    if method == "random":
        return {"score": random_play(env)}
    team = new_team(env, method, seed)
    explained = [
        value
        for _ in (rounds_in_mpe2 if in_mpe2 else rounds_in_twin)(team, task, steps)
        if team.steps >= 0.9 * steps
        for name, value in team.metrics.items()
        if name.endswith("/explained_variance")
    ]
    # On the states that this team visits, and not only on those of random play.
    check_against(env, TASKS[task], lambda obs: team.predict(obs, sample=True), episodes=5)
    return {"score": tt.evaluate(team, env, EPISODES, seed=0).mean, "explained": mean(explained)}


def stored_runs(path, steps, in_mpe2):
    """By task, method and seed, the latest run with the settings as they are now."""
    return {
        (run["task"], run["method"], run["seed"]): run
        for run in read_runs(path)
        if (run["fingerprint"], run["steps"], run["in_mpe2"]) == (FINGERPRINT, steps, in_mpe2)
    }


def table(runs, seeds=SEEDS):
    """Markdown, and whether MAPPO falls short on a task."""
    lines = [
        "| Task | Method | Return | Each seed | Explained variance | Gain over random play |",
        "|---|---|---|---|---|---|",
    ]
    missed = False
    for task in TASKS:
        floor, gains = runs[task, "random", 0]["score"], {}
        lines.append(f"| {task} | random play | {floor:.1f} | | | |")
        for method in METHODS:
            scores = [runs[task, method, seed]["score"] for seed in seeds]
            explained = mean(runs[task, method, seed]["explained"] for seed in seeds)
            gains[method] = mean(scores) - floor
            gain = f"{gains[method]:.1f}"
            if method == "MAPPO" and gains["IPPO"] > 0:
                gain += f" ({gains['MAPPO'] / gains['IPPO']:.0%} of IPPO's)"
            each = " / ".join(f"{score:.1f}" for score in scores)
            cells = [task, method, f"**{mean(scores):.1f}**", each, f"{explained:.2f}", gain]
            lines.append(f"| {' | '.join(cells)} |")
        missed |= not gains["MAPPO"] > max(0, LEAST_GAIN * gains["IPPO"])
    return "\n".join(lines), missed


def main(arguments=None):
    parser = parser_for(__doc__, RESULTS)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, metavar="SEED")
    parser.add_argument("--in-mpe2", action="store_true", help="train in mpe2 itself")
    options = parser.parse_args(arguments)
    setting = {"steps": options.steps, "in_mpe2": options.in_mpe2}
    wanted = [("random", 0), *((method, seed) for seed in options.seeds for method in METHODS)]
    done = stored_runs(options.results, **setting) if options.missing else {}
    for task in () if options.publish else TASKS:
        for method, seed in wanted:
            if (task, method, seed) not in done:
                run = {"task": task, "method": method, "seed": seed, "fingerprint": FINGERPRINT}
                run |= setting | measure(task, method, seed, **setting)
                store_run(options.results, run)
                print(f"{task}, {method}, seed {seed}: {run['score']:.1f}", file=sys.stderr)
    text, missed = table(stored_runs(options.results, **setting), options.seeds)
    print(text)
    if options.publish:
        fill("mpe2", text, PAGE.with_name("teams.md"))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
