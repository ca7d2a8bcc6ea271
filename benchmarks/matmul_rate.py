"""How much of NumPy's float32 matrix-product rate a SAC update reaches, in the same run.

    python benchmarks/matmul_rate.py

The time is that of a whole `agent.update`: sampling, the call, the losses, Adam and the targets.
The work counts only the products that SAC needs, at 2mnk each: see `needed_flops`. The yardstick
is NumPy's best rate over the hidden layers' own shape and two large squares, on all cores.
"""

import time
from functools import partial
from itertools import pairwise

import numpy as np
from gymnasium.spaces import Box
from speed_workloads import UNSCALED
from timing import in_turns, seconds_each

import trimtab as tt

OBSERVATION, ACTION, CRITICS = 3, 1, 2  # Pendulum's sizes.
CASES = [((256, 256), 256), ((64, 64), 100)]
SQUARES = (512, 1024)
ROUNDS, SECONDS = 7, 0.12


def needed_flops(hidden, batch):
    def layers(inputs, outputs):
        return [2 * batch * m * n for m, n in pairwise((inputs, *hidden, outputs))]

    def trained(network):
        """Forward, the weights' gradients, and the gradient of each layer's input but the first."""
        return 2 * sum(network) + sum(network[1:])

    actor, critic = layers(OBSERVATION, 2 * ACTION), layers(OBSERVATION + ACTION, 1)
    target = sum(actor) + CRITICS * sum(critic)
    # The actor's loss goes forward through each critic, and back as far as the action.
    judged = sum(critic) + sum(critic[1:]) + 2 * batch * ACTION * hidden[0]
    return target + CRITICS * trained(critic) + trained(actor) + CRITICS * judged


def sac_update(hidden, batch):
    rng, steps = np.random.default_rng(0), 10_000
    settings = tt.SAC(hidden=hidden, batch_size=batch, train_every=1, learning_starts=10**6)
    agent = tt.Agent(
        settings, Box(-1, 1, (OBSERVATION,)), Box(-1, 1, (ACTION,)), seed=0, **UNSCALED
    )
    obs, next_obs = rng.uniform(-1, 1, (2, steps, OBSERVATION))
    action = rng.uniform(-1, 1, (steps, ACTION))
    agent.add(obs, action, rng.normal(size=steps), next_obs, truncated=True)
    return lambda: agent.update(force=True), needed_flops(hidden, batch)


def numpy_product(m, k, n):
    rng = np.random.default_rng(0)
    left, right = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
    out = np.empty((m, n), np.float32)
    return lambda: np.matmul(left, right, out=out), 2 * m * k * n


def after_a_rest(call):
    time.sleep(SECONDS)  # The last library's threads spin for a while before they rest.
    return seconds_each(call, SECONDS)


def main():
    work = {size: numpy_product(size, size, size) for size in SQUARES}
    for hidden, batch in CASES:
        work["SAC", hidden] = sac_update(hidden, batch)
        work["NumPy", hidden] = numpy_product(batch, *hidden)
    times = in_turns((partial(after_a_rest, call) for call, _ in work.values()), ROUNDS)
    seconds = dict(zip(work, np.median(times, axis=0), strict=True))
    rate = {name: flops / seconds[name] / 1e9 for name, (_, flops) in work.items()}
    for size in SQUARES:
        print(f"NumPy, {size}×{size} squares: {rate[size]:.0f} GFLOP/s")
    for hidden, batch in CASES:
        ours, alike = rate["SAC", hidden], rate["NumPy", hidden]
        best = max(alike, *(rate[size] for size in SQUARES))
        print(
            f"SAC, 2×{hidden[0]}, batch {batch}: {work['SAC', hidden][1] / 1e6:.1f} MFLOP in "
            f"{seconds['SAC', hidden] * 1e6:,.0f} µs = {ours:.0f} GFLOP/s: {ours / best:.0%} of "
            f"NumPy's best, {ours / alike:.0%} of its {alike:.0f} GFLOP/s on a hidden layer's shape"
        )


if __name__ == "__main__":
    main()
