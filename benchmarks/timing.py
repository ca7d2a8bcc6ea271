"""How the benchmarks take times, and the loop and the yardstick that several of them time."""

import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np


def in_turns(measures: Iterable[Callable[[], float]], rounds: int, warm_up: int = 1) -> np.ndarray:
    """`[rounds, measures]`. They take turns, so that a slow spell falls on all alike."""
    each = list(measures)
    return np.array([[measure() for measure in each] for _ in range(warm_up + rounds)][warm_up:])


def seconds_each(call: Callable[[], Any], seconds: float) -> float:
    """The mean time of as many calls as fit in `seconds`."""
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return elapsed / calls


def stepper(agent: Any, env: Any, seed: int = 0) -> Callable[[int], None]:
    """A function that takes so many more steps of a user's plain loop."""
    obs, _ = env.reset(seed=seed)

    def step(count: int) -> None:
        nonlocal obs
        for _ in range(count):
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            agent.observe(obs, reward, terminated, truncated)
            if terminated or truncated:
                obs, _ = env.reset()

    return step


def bare_pass(inputs: int, outputs: int, activation: str) -> Callable[[Any], Any]:
    """`jax.jit` of a 2×64 network, with NumPy in and out."""
    import jax

    rng, shapes = np.random.default_rng(0), pairwise((inputs, 64, 64, outputs))
    layers = jax.device_put(
        [(rng.standard_normal(s, np.float32) / 8, np.zeros(s[1], np.float32)) for s in shapes]
    )

    @jax.jit
    def forward(layers: Any, x: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = getattr(jax.nn, activation)(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return lambda obs: np.asarray(forward(layers, obs))
