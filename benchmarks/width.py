"""What many streams cost: a step against a bare forward pass, and how it grows with the sizes.

    python benchmarks/width.py

A step is `act` and `observe`, with every check and no update. The bare pass is the same 2×64
network under `jax.jit`, on the same batch, with NumPy in and out. The two take turns of eight
calls, and each figure is from the median turn. Take times on a quiet machine.
"""

import timeit
import tracemalloc
from functools import partial
from itertools import count

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from speed_workloads import UNSCALED
from timing import bare_pass, in_turns

import trimtab as tt
from trimtab.agent.agent import core_of

WIDE, NARROW = 10_000, 1_000
SENSORS, FIELD = Box(-10, 10, (8,)), Box(-10, 10, (128, 128))
PUSH, CHOICE = Box(-1, 1, (2,)), Discrete(4)
EPISODE, REPEATS, TURN = 100, 80, 8


class Loop:
    """Streams whose episodes end at different times, on observations that are made beforehand."""

    def __init__(self, algorithm, action_space, streams, *, named=False, field=False, **options):
        rng = np.random.default_rng(0)
        self.sensors = rng.standard_normal((3, streams, *SENSORS.shape), np.float32)
        self.frames, space = list(self.sensors), SENSORS
        if field:
            space = Dict(field=FIELD, sensors=SENSORS)
            self.frames = [
                {"field": rng.standard_normal(FIELD.shape, np.float32), "sensors": sensors}
                for sensors in self.sensors
            ]
            options |= {"shared": "field", "critic_only": "field"}
            options["encoder"] = {"field": tt.encoders.MLP(hidden=[64])}
        self.agent = tt.Agent(
            algorithm, space, action_space, seed=0, auto_update=False, **UNSCALED | options
        )
        self.ids = np.arange(streams) if named else None
        self.reward, self.times = rng.standard_normal(streams), count()
        self.endings = np.arange(streams) % EPISODE == np.arange(EPISODE)[:, None]

    def step(self):
        t = next(self.times)
        before, after = self.frames[t % 3], self.frames[(t + 1) % 3]
        if isinstance(after, dict):
            after["field"][0, 0] = t % 1000 / 1000  # So that every step has a new field to store.
        self.agent.act(before, ids=self.ids)
        self.agent.observe(after, self.reward, False, self.endings[t % EPISODE], ids=self.ids)
        core_of(self.agent).ring.release()  # As an update would, so that old rows are reused.

    def fill(self):
        """Go once round the store. Until then each step also pays for fresh pages of memory."""
        self.step()
        while not core_of(self.agent).ring.oldest:
            self.step()
        return self


def medians(*functions, repeats=REPEATS):
    """Seconds for a call of each function."""
    turns = [partial(timeit.timeit, function, number=TURN) for function in functions]
    return np.median(in_turns(turns, repeats // TURN), axis=0) / TURN


def ppo(streams, **options):
    return Loop(tt.PPO(), PUSH, streams, **options).fill()


def dqn(streams, *, full=True):
    loop = Loop(tt.DQN(), CHOICE, streams)
    return loop.fill() if full else loop


def report_steps():
    print(f"act and observe for {WIDE:,} streams, against a bare forward pass")
    cases = {
        "PPO": (ppo, {}),
        "PPO, normalised": (ppo, {"normalize_observations": True, "normalize_rewards": True}),
        "PPO, with ids": (ppo, {"named": True}),
        "PPO, shared 128×128 field": (ppo, {"field": True}),
        "DQN": (dqn, {}),
        "DQN, while its store fills": (dqn, {"full": False}),
    }
    for name, (build, options) in cases.items():
        loop = build(WIDE, **options)
        activation, outputs = ("relu", 4) if build is dqn else ("tanh", 2)
        forward = bare_pass(SENSORS.shape[0], outputs, activation)
        ours, bare = medians(loop.step, partial(forward, loop.sensors[0]))
        print(f"  {name:<28} {ours / bare:.2f}×  ({1e3 * ours:.2f} and {1e3 * bare:.2f} ms)")


def peak_bytes(streams):
    """Of all that NumPy and Python allocate for a new agent and 20 steps, its store included."""
    tracemalloc.start()
    loop = dqn(streams, full=False)
    for _ in range(20):
        loop.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report_growth():
    print(f"from {NARROW:,} to {WIDE:,} streams of DQN; {WIDE // NARROW}× is linear")
    narrow, wide = medians(dqn(NARROW).step, dqn(WIDE).step)
    print(f"  {'time':<28} {wide / narrow:.2f}×  ({1e3 * narrow:.2f} and {1e3 * wide:.2f} ms)")
    narrow, wide = peak_bytes(NARROW), peak_bytes(WIDE)
    print(f"  {'memory':<28} {wide / narrow:.2f}×  ({narrow / 1e6:.1f} and {wide / 1e6:.1f} MB)")


def filled(rows):
    loop = Loop(
        tt.DQN(buffer_size=rows, batch_size=256, n_step=3, train_every=10**9), CHOICE, NARROW
    )
    loop.fill().agent.update(force=True)
    return loop.agent


def report_sampling():
    print("from 100,000 to 1,000,000 stored steps; 1× is flat")
    agents = filled(100_000), filled(1_000_000)
    draws = {
        "store.sample(256, length=3)": lambda agent: agent.store.sample(256, length=3),
        "one update of 256": lambda agent: agent.update(force=True),
    }
    for name, draw in draws.items():
        small, large = medians(*(lambda a=a, draw=draw: draw(a) for a in agents), repeats=300)
        print(f"  {name:<28} {large / small:.2f}×  ({1e6 * small:.0f} and {1e6 * large:.0f} µs)")


if __name__ == "__main__":
    report_steps()
    report_growth()
    report_sampling()
