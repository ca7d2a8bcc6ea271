"""One run of the few-steps suite with Stable-Baselines3's defaults. few_steps.py starts it.

python benchmarks/few_steps_sb3.py TASK ALGORITHM SEED RESULTS
"""

import sys
import time
from pathlib import Path

import stable_baselines3
import torch
from few_steps_tasks import PEER, TASKS, Run, curve_of, play
from gymnasium.spaces import Dict
from run_files import store_run
from stable_baselines3.common.monitor import Monitor


def main(name: str, algorithm: str, seed: str, results: str) -> None:
    torch.set_num_threads(1)
    task = next(task for task in TASKS if task.name == name)
    env = Monitor(task.make())
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    model = getattr(stable_baselines3, algorithm)(policy, env, seed=int(seed), device="cpu")
    start = time.process_time()
    # PPO goes on to the end of a rollout, so it gets up to 2,047 steps more than the budget.
    model.learn(task.budget)
    milliseconds = round(1e3 * (time.process_time() - start) / task.budget, 2)

    def greedy(obs: object) -> object:
        return model.predict(obs, deterministic=True)[0]

    score = round(play(lambda: greedy, task.make(), task.episodes), 4)
    curve = curve_of(env.get_episode_rewards(), env.get_episode_lengths(), task.budget)
    run = Run(name, PEER + algorithm, int(seed), score, milliseconds, curve)
    store_run(Path(results), vars(run))


if __name__ == "__main__":
    main(*sys.argv[1:])
