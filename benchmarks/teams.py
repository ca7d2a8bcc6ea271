"""Random play, IPPO and MAPPO on two of mpe2's cooperative tasks.

    python benchmarks/teams.py                            # 3 seeds of 2M steps each: hours on a CPU
    python benchmarks/teams.py --steps 4000 --seeds 1     # Only checks that it runs.

A return is the sum over agents, in greedy episodes. The gain is MAPPO's lead over random play as a
share of IPPO's. Explained variance is the mean over policies and the last tenth of training.
"""

import argparse
from importlib import import_module

import numpy as np

import trimtab as tt

TASKS = ("mpe2.simple_spread_v4", "mpe2.simple_speaker_listener_v4")
METHODS = {"IPPO": "independent", "MAPPO": "central"}
COPIES = 32
PPO = tt.PPO(rollout_size=3200, batch_size=800, epochs=10, learning_rate=7e-4)


def random_play(env, episodes):
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)
    total = 0.0
    for episode in range(episodes):
        env.reset(seed=None if episode else 0)
        while env.agents:
            actions = {agent: env.action_space(agent).sample() for agent in env.agents}
            total += sum(env.step(actions)[1].values())
    return total / episodes


def trained(make, critic, seed, steps, episodes):
    """The return, and the critic's explained variance."""
    envs = [make() for _ in range(COPIES)]
    team = tt.Team.for_env(
        PPO, envs, critic=critic, seed=seed, normalize_observations=True, normalize_rewards=True
    )
    explained = [
        value
        for report in tt.train(team, envs, steps)
        if report.steps >= 0.9 * steps
        for name, value in report.metrics.items()
        if name.endswith("/explained_variance")
    ]
    return tt.evaluate(team, envs[0], episodes).mean, np.mean(explained or np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    options = parser.parse_args()
    print("| Task | Method | Return | Each seed | Explained variance |\n|---|---|---|---|---|")
    for task in options.tasks:
        make = import_module(task).parallel_env
        floor, leads = random_play(make(), options.episodes), {}
        print(f"| {task} | random | {floor:.1f} | | |", flush=True)
        for method, critic in METHODS.items():
            runs = [
                trained(make, critic, seed, options.steps, options.episodes)
                for seed in range(options.seeds)
            ]
            (mean, explained), each = np.mean(runs, axis=0), ", ".join(f"{r:.1f}" for r, _ in runs)
            print(f"| {task} | {method} | {mean:.1f} | {each} | {explained:.2f} |", flush=True)
            leads[method] = mean - floor
        gain = f"{leads['MAPPO'] / leads['IPPO']:.0%}" if leads["IPPO"] > 0 else "IPPO has none"
        print(f"| {task} | gain | {gain} | | |", flush=True)


if __name__ == "__main__":
    main()
