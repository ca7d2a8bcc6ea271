"""What the committed files are asked, both when they are written and ever after."""

import json
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import trimtab as tt
from trimtab.spaces.padded import PaddedGraph

FILES = Path(__file__).parent.parent / "stored" / "files"


def wave(space, times):
    """A value for each of `times`, from a formula, since a generator's draws may change."""
    times = np.asarray(times)
    if isinstance(space, Dict):
        values = {key: wave(member, times + len(key)) for key, member in space.items()}
        return _with_real_edges(values) if isinstance(space, PaddedGraph) else values
    if isinstance(space, Tuple):
        return tuple(wave(member, times + i) for i, member in enumerate(space))
    if isinstance(space, Discrete):
        return space.start + (times * times // 3) % space.n
    if isinstance(space, MultiDiscrete):
        return space.start + np.add.outer(times, np.arange(len(space.nvec))) % space.nvec
    entries = np.arange(np.prod(space.shape, dtype=int)).reshape(space.shape)
    phase = np.add.outer(0.7 * times, 1.3 * entries)
    if not isinstance(space, Box):
        return np.exp(1j * phase).astype(space.dtype)
    low, high = np.maximum(space.low, -3), np.minimum(space.high, 3)
    return (low + (high - low) * (1 + np.sin(phase)) / 2).astype(space.dtype)


def _with_real_edges(graph):
    """Edges that name no node are moved into the padding."""
    edges, nodes = graph["edges"], graph["nodes"]["count"][..., None, None]
    links = edges["items"]["links"]
    real = (links < nodes).all(axis=-1) & (np.arange(links.shape[-2]) < edges["count"][..., None])
    order = np.argsort(~real, axis=-1, kind="stable")
    items = {
        key: np.take_along_axis(
            x, np.expand_dims(order, tuple(range(order.ndim, x.ndim))), real.ndim - 1
        )
        for key, x in edges["items"].items()
    }
    return graph | {"edges": {"count": real.sum(axis=-1), "items": items}}


def seen(learner, times):
    if isinstance(learner, tt.Team):
        spaces = learner.observation_spaces.items()
        return {name: wave(space, np.add(times, i)) for i, (name, space) in enumerate(spaces)}
    obs = wave(learner.observation_space, times)
    for key in learner.config["shared"]:
        obs[key] = wave(learner.observation_space[key], np.asarray(times)[0])
    return obs


def play(learner, start, stop):
    """Two streams in episodes of 7 steps, up to an action that waits for its outcome."""
    for step in range(start, stop):
        times = np.array([step, step + 100])
        if step:
            ends = (times % 7 == 0) & (times % 2 == 0), (times % 7 == 0) & (times % 2 == 1)
            cost = {"cost": times % 2} if learner.config["cost_limit"] else {}
            learner.observe(seen(learner, times), np.cos(times), *ends, **cost)
        learner.act(seen(learner, times))


def answers(thing):
    """Everything that is compared, as JSON data."""
    if isinstance(thing, tt.Store):
        found = {"episodes": [vars(episode) for episode in thing.episodes()]}
    elif isinstance(thing, tt.Policy):
        found = {"actions": [thing.act(seen(thing, [t, t + 3])) for t in range(3)]}
    elif isinstance(thing, tt.Team):
        obs = seen(thing, np.arange(6))
        found = {"actions": thing.predict(obs), "values": thing.value(obs), "steps": thing.steps}
    else:
        obs = seen(thing, np.arange(18).reshape(6, 3))
        before = wave(thing.action_space, np.ones((6, 3))) if thing.config["max_change"] else None
        found = {
            "actions": thing.predict(obs, history=True),
            "values": thing.value(obs, history=True, previous=before),
            "counts": [thing.steps, thing.updates, len(thing.store)],
            "last_episode": vars(thing.store.episodes()[-1]),
            "metadata": thing.metadata,
        }
    return json.loads(json.dumps(found, default=_plain))


def _plain(array):
    return (np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array).tolist()
