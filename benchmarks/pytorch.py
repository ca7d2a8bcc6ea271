"""The time of an update with PyTorch networks, beside Trimtab's own and beside PyTorch eager.

python benchmarks/pytorch.py
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from speed_workloads import UNSCALED
from timing import in_turns, seconds_each
from torch import nn

import trimtab as tt

STATE, FORCE, ROUNDS, SECONDS = Box(-9, 9, (17,)), Box(-1, 1, (6,)), 15, 0.25
FIELDS = {"2 × 32 × 32, batch 64": ((2, 32, 32), 64), "4 × 64 × 64, batch 32": ((4, 64, 64), 32)}
Update = Callable[[], Any]


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def convolutional(channels: int) -> nn.Module:
    first, second = nn.Conv2d(channels, 16, 4, 2), nn.Conv2d(16, 32, 3, 2)
    head = nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, 4)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), *head)


def update_of(algorithm: Any, observed: Box, acted: Any, **options: Any) -> Update:
    """It draws its batch from a store, as in training."""
    agent = tt.Agent(algorithm, observed, acted, seed=0, auto_update=False, **UNSCALED, **options)
    for _ in range(2):
        obs = np.random.default_rng(0).normal(size=(256, *observed.shape))
        agent.act(obs)
        agent.observe(obs, np.ones(256))
    agent.update()
    return lambda: agent.update(force=True)


def eager_update(network: nn.Module, shape: tuple[int, ...], batch: int) -> Update:
    """DQN's, without double Q and on one fixed batch."""
    obs, action = torch.randn(2, batch, *shape), torch.randint(4, (batch, 1))
    network(obs[0])
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 5e-4)

    def update() -> None:
        with torch.no_grad():
            wanted = 1 + 0.99 * target(obs[1]).amax(1, keepdim=True)
        optimizer.zero_grad()
        nn.functional.huber_loss(network(obs[0]).gather(1, action), wanted).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimizer.step()
        with torch.no_grad():
            for follower, leader in zip(target.parameters(), network.parameters(), strict=True):
                follower.lerp_(leader, 0.005)

    return update


def milliseconds(*updates: Update) -> list[float]:
    measures = [partial(seconds_each, update, SECONDS) for update in updates]
    return list(1e3 * np.median(in_turns(measures, ROUNDS), axis=0))


def main() -> None:
    print("| SAC, batch 256, ms | Trimtab's own | Imported | Ratio |\n|---|---|---|---|")
    ratios, pace = [], {"learning_starts": 0, "train_every": 10**6, "gradient_steps": 1}
    for width in (64, 256):
        networks = {"actor": mlp(17, width, 12), "critic": mlp(23, width, 1)}
        both = [tt.SAC(batch_size=256, **pace, **x) for x in ({"hidden": [width] * 2}, networks)]
        own, imported = milliseconds(*(update_of(each, STATE, FORCE) for each in both))
        ratios.append(imported / own)
        print(f"| 2 × {width} | {own:.2f} | {imported:.2f} | {ratios[-1]:.2f} |", flush=True)
    print("\n| DQN on a field, ms | PyTorch eager | Imported | Ratio |\n|---|---|---|---|")
    for label, (shape, batch) in FIELDS.items():
        eager = eager_update(network := convolutional(shape[0]), shape, batch)
        dqn = tt.DQN(critic=network, batch_size=batch, buffer_size=1024, double=False, **pace)
        theirs, ours = milliseconds(eager, update_of(dqn, Box(-9, 9, shape), Discrete(4)))
        print(f"| {label} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |", flush=True)
    if max(ratios) > 1.1:
        raise SystemExit("missed: an imported MLP is over 10% slower than Trimtab's own")


if __name__ == "__main__":
    main()
