"""Wall-clock time of whole training runs, as ratios to peers in the same run.

    python benchmarks/speed.py --peers .venv-peers/bin/python     # see `make speed`

Each run is a fresh process with no compilation cache. Times include building the agent and all
compilation, but not imports or the final evaluation. Take them on a quiet machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import gymnasium as gym

# W1: SAC on Pendulum, 2×64, one update per step.
ENV, STEPS, HIDDEN, BATCH, RATE, LEARNING_STARTS = "Pendulum-v1", 10_000, [64, 64], 100, 1e-3, 100
EVALUATION_EPISODES = 20


def trimtab(seed):
    import trimtab as tt
    import trimtab.agent.replay  # Loads JAX, as importing the peer loads PyTorch.

    env, start = gym.make(ENV), time.perf_counter()
    settings = tt.SAC(
        hidden=HIDDEN, batch_size=BATCH, learning_rate=RATE, learning_starts=LEARNING_STARTS
    )
    agent = tt.Agent(settings, env.observation_space, env.action_space, seed=seed)
    obs, _ = env.reset(seed=seed)
    for _ in range(STEPS):
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
        agent.observe(obs, reward, terminated, truncated)
        if terminated or truncated:
            obs, _ = env.reset()
    return time.perf_counter() - start, agent.updates, agent.predict


def stable_baselines3(seed):
    from stable_baselines3 import SAC

    env, start = gym.make(ENV), time.perf_counter()
    model = SAC(
        "MlpPolicy",
        env,
        learning_rate=RATE,
        batch_size=BATCH,
        learning_starts=LEARNING_STARTS,
        policy_kwargs={"net_arch": HIDDEN},
        device="cpu",
        seed=seed,
    ).learn(STEPS)
    seconds = time.perf_counter() - start
    return seconds, model._n_updates, lambda obs: model.predict(obs, deterministic=True)[0]


LIBRARIES = {"Trimtab": trimtab, "Stable-Baselines3": stable_baselines3}


def mean_return(policy):
    env, total = gym.make(ENV), 0.0
    for episode in range(EVALUATION_EPISODES):
        obs, over = env.reset(seed=10_000 + episode)[0], False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, over = total + float(reward), terminated or truncated
    return total / EVALUATION_EPISODES


def run_apart(python, library, seed):
    uncached = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    command = [python, __file__, "--only", library, "--seed", str(seed)]
    output = subprocess.run(command, env=uncached, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=LIBRARIES, help="make one run here, and print it as JSON")
    parser.add_argument("--seed", type=int, default=0, help="of that one run")
    options = parser.parse_args()
    if options.only:
        seconds, updates, policy = LIBRARIES[options.only](options.seed)
        print(json.dumps({"seconds": seconds, "updates": updates, "return": mean_return(policy)}))
        return
    runs = {library: [] for library in LIBRARIES}
    # In turn, so that a slow spell of the machine falls on all alike.
    for seed in range(options.seeds):
        for library, results in runs.items():
            run = run_apart(
                sys.executable if library == "Trimtab" else options.peers, library, seed
            )
            results.append(run)
            print(
                f"W1 {library:18} seed {seed}: {run['seconds']:6.1f} s, "
                f"{run['updates']:,} updates, return {run['return']:.0f}",
                flush=True,
            )
    medians = {
        library: {key: statistics.median(run[key] for run in results) for key in results[0]}
        for library, results in runs.items()
    }
    for library, median in medians.items():
        ratio = median["seconds"] / medians["Trimtab"]["seconds"]
        print(
            f"W1 {library:18} median: {median['seconds']:6.1f} s, {ratio:.1f}× Trimtab's time, "
            f"return {median['return']:.0f}"
        )


if __name__ == "__main__":
    main()
