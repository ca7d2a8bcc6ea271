"""Three whole runs on one device: their speed and their return. `make gpu-check` runs this.

python benchmarks/gpu.py                        # hours, nearly all of it Atari's
python benchmarks/gpu.py --device cpu --share 0.03
"""

import argparse
import time
from collections import deque

from pretraining import ENCODERS, METHODS
from pretraining_tasks import TASKS, Walk

import trimtab as tt
from trimtab.jobs.experiment import Experiment


def wide_ppo(device: str, share: float) -> tuple[int, float]:
    env = tt.JaxEnv.make("trimtab/Pendulum-v0", num_envs=4096)
    algorithm = tt.PPO(hidden=(256, 256), gamma=0.9)
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0, device=device)
    tt.train(agent, env, int(share * 10_000_000))
    return agent.steps, tt.evaluate(agent, "Pendulum-v1", 20).mean


def pixel_dqn(device: str, share: float) -> tuple[int, float]:
    env, algorithm = Walk(TASKS["maze"], 0), METHODS["maze"]["scratch"].algorithm
    options = {"encoder": ENCODERS["maze"], "normalize_rewards": False, "device": device}
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0, **options)
    tt.train(agent, env, int(share * 20_000))
    return agent.steps, env.greedy_return(agent)


def atari(device: str, share: float) -> tuple[int, float]:
    run = {"env_options": {"game": "Boxing"}, "eval_episodes": max(int(share * 20), 1)}
    run["steps"] = int(share * 100_000)
    experiment = Experiment(
        "trimtab/Atari100k-v0", {"algorithm": "spr", "device": device, "run": run}
    )
    deque(experiment.train(), 0)
    return experiment.agent.steps, experiment.evaluate().mean


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--share", type=float, default=1.0, help="of each run's steps")
    options = parser.parse_args()
    runs = {"PPO, 4,096 pendulums": wide_ppo, "DQN, pixel maze": pixel_dqn, "SPR, Boxing": atari}
    print("| Run | Steps | Steps a second | Return |\n|---|---|---|---|")
    for name, run in runs.items():
        start = time.perf_counter()
        steps, score = run(options.device, options.share)
        rate = steps / (time.perf_counter() - start)
        print(f"| {name} | {steps:,} | {rate:,.0f} | {score:,.2f} |", flush=True)


if __name__ == "__main__":
    main()
