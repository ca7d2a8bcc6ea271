"""Bandits and tabular control against Sutton and Barto's 10-armed testbed and cliff walk.

Usage: python benchmarks/tabular.py [PLOT.png]

The published figures are read from the plots of Shangtong Zhang's replication of the book
(ShangtongZhang/reinforcement-learning-an-introduction). Independent runs share one agent: each
is a stream whose observations hold its own number, so that it has rows of its own in the table.
"""

import statistics
import sys
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from reporting import verdict

import trimtab as tt
from trimtab.jobs.experiment import Experiment

TESTBED_RUNS, PULLS, LAST_PULLS = 2000, 1000, 50
REWARD_TOLERANCE, POINTS_TOLERANCE = 0.05, 3
CLIFF, CLIFF_RUNS, EPISODES, RETURN_TOLERANCE = "CliffWalking-v1", 30, 1000, 3
SEEDS = (1, 2, 3)


class Method(NamedTuple):
    algorithm: object
    reward: float | None = None
    percent_best: float | None = None
    offset: float = 0.0
    """Added to every arm's mean. The book does this to show what the baseline is for."""


TESTBED = {
    "greedy": Method(tt.EpsilonGreedy(epsilon=0), 1.04, 37),
    "ε 0.01": Method(tt.EpsilonGreedy(epsilon=0.01), 1.31, 60),
    "ε 0.1": Method(tt.EpsilonGreedy(epsilon=0.1), 1.365, 80),
    "UCB, c 2": Method(tt.UCB(c=2), 1.49, 85.5),
    "Thompson": Method(tt.Thompson()),
    "gradient, α 0.1": Method(tt.GradientBandit(learning_rate=0.1), None, 85, 4),
    "gradient, α 0.4": Method(tt.GradientBandit(learning_rate=0.4), None, 72, 4),
    "no baseline, α 0.1": Method(tt.GradientBandit(learning_rate=0.1, baseline=False), None, 48, 4),
    "no baseline, α 0.4": Method(tt.GradientBandit(learning_rate=0.4, baseline=False), None, 27, 4),
}
# The online return once settled, over the first 100 episodes, and over all. The first of these
# is exact for Q-learning and expected SARSA, from dynamic programming.
CLIFF_WALK = {
    tt.QLearning: (-50.8, -81, -52),
    tt.Sarsa: (-26.5, -70, -32),
    tt.ExpectedSarsa: (-20.7, -58, -25),
}


def beside(measured: float, published: float | None, digits: int) -> str:
    return f"{measured:.{digits}f} ({'-' if published is None else f'{published:g}'})"


def play_testbed(method: Method, means: np.ndarray) -> np.ndarray:
    """The mean reward, less the offset, and the percentage of best arms, at each pull."""
    runs, noise = np.arange(len(means)), np.random.default_rng(0)
    agent = tt.Agent(method.algorithm, Discrete(len(means)), Discrete(means.shape[1]), seed=1)
    best, curves = means.argmax(axis=1), np.empty((2, PULLS))
    for pull in range(PULLS):
        arms = agent.act(runs)
        rewards = means[runs, arms] + noise.standard_normal(len(runs))
        agent.observe(runs, rewards + method.offset, terminated=True)
        curves[:, pull] = rewards.mean(), 100 * np.mean(arms == best)
    return curves


def testbed() -> tuple[bool, dict[str, np.ndarray]]:
    bandits = (gym.make("trimtab/Bandit-v0", means_seed=run) for run in range(TESTBED_RUNS))
    means = np.array([bandit.unwrapped.means for bandit in bandits])
    curves = {name: play_testbed(method, means) for name, method in TESTBED.items()}
    finals = {name: curve[:, -LAST_PULLS:].mean(axis=1) for name, curve in curves.items()}
    print(f"10-armed testbed, {TESTBED_RUNS:,} runs, last {LAST_PULLS} pulls; (published)")
    print(f"{'':20}{'reward':>16}{'% best arm':>16}")
    marks = []
    for name, method in TESTBED.items():
        reward, percent = finals[name]
        if method.percent_best is None:
            met = (finals[name] > finals["ε 0.1"]).all()
        else:
            met = abs(percent - method.percent_best) <= POINTS_TOLERANCE
            met &= method.reward is None or abs(reward - method.reward) <= REWARD_TOLERANCE
        cells = beside(reward, method.reward, 3), beside(percent, method.percent_best, 1)
        print(f"{name:20}{cells[0]:>16}{cells[1]:>16}  {verdict(met)}")
        marks.append(met)
    return all(marks), {name: curve[1] for name, curve in curves.items()}


def walk_cliff(algorithm: object) -> np.ndarray:
    """The return of each episode of each run, while exploring."""
    envs = [gym.make(CLIFF).unwrapped for _ in range(CLIFF_RUNS)]
    space = MultiDiscrete([CLIFF_RUNS, envs[0].observation_space.n])
    agent = tt.Agent(algorithm, space, envs[0].action_space, seed=1)
    cells = np.array([env.reset(seed=0)[0] for env in envs])
    returns, episode = np.zeros((CLIFF_RUNS, EPISODES)), np.zeros(CLIFF_RUNS, int)
    while len(runs := np.flatnonzero(episode < EPISODES)):
        actions = agent.act(np.column_stack([runs, cells[runs]]), ids=runs)
        steps = [envs[run].step(action)[:3] for run, action in zip(runs, actions, strict=True)]
        cells[runs], rewards, ended = map(np.array, zip(*steps, strict=True))
        agent.observe(np.column_stack([runs, cells[runs]]), rewards, ended, ids=runs)
        returns[runs, episode[runs]] += rewards
        for run in runs[ended]:
            cells[run], _ = envs[run].reset()
            episode[run] += 1
    return returns


def greedy_return(name: str, seed: int) -> float:
    """What `trimtab train` reaches with the shipped preset."""
    experiment = Experiment(CLIFF, {"algorithm": name, "seed": seed, "run.eval_max_steps": 100})
    list(experiment.train())
    return experiment.evaluate().mean


def cliff_walk() -> tuple[bool, dict[str, np.ndarray]]:
    print(f"\n{CLIFF}, {CLIFF_RUNS} runs, return while exploring; (published)")
    print(f"{'':20}{'last 500':>16}{'first 100':>16}{'all 1,000':>16}  greedy, from the preset")
    marks, curves = [], {}
    for kind, published in CLIFF_WALK.items():
        curve = walk_cliff(kind(learning_rate=0.5, gamma=1, epsilon=0.1)).mean(axis=0)
        measured = curve[-500:].mean(), curve[:100].mean(), curve.mean()
        greedy = [greedy_return(kind.name, seed) for seed in SEEDS]
        met = abs(measured[0] - published[0]) <= RETURN_TOLERANCE
        met &= kind is not tt.QLearning or statistics.median(greedy) == -13
        cells = "".join(f"{beside(*pair, 1):>16}" for pair in zip(measured, published, strict=True))
        print(f"{kind.__name__:20}{cells}  {greedy}  {verdict(met)}")
        marks.append(met)
        curves[kind.__name__] = curve
    return all(marks), curves


def draw(path: str, bandits: dict[str, np.ndarray], walks: dict[str, np.ndarray]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name in ("Thompson", "UCB, c 2", "gradient, α 0.1", "ε 0.1", "greedy"):
        left.plot(bandits[name], label=name, lw=1)
    left.set(title="10-armed testbed", xlabel="pull", ylabel="% best arm", ylim=(0, 100))
    for name, curve in walks.items():
        right.plot(np.arange(5, EPISODES, 10), curve.reshape(-1, 10).mean(axis=1), label=name)
    right.set(title="Cliff walk", xlabel="episode", ylabel="return while exploring", ylim=(-100, 0))
    for axes in (left, right):
        axes.legend(frameon=False, loc="lower right", ncols=2)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main(plot: str | None = None) -> int:
    """Print both tables. Returns the exit status: 1 if a mark is missed."""
    (bandits_met, bandits), (walks_met, walks) = testbed(), cliff_walk()
    if plot:
        draw(plot, bandits, walks)
    return int(not (bandits_met and walks_met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
