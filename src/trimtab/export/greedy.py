"""Each algorithm's greedy choice, from its networks to the action's code: see `ActionCode`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trimtab.export import graph
from trimtab.export.graph import Node, cut, join, width_of
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Array

if TYPE_CHECKING:
    from trimtab.export.networks import Wiring


class Task(NamedTuple):
    settings: Mapping[str, Any]
    code: ActionCode
    legal: Node | None

    def best(self, scores: Node) -> Node:
        return graph.Best(scores, self.legal, self.code.counts)


def _squashed(x: Node, function: str) -> Node:
    return graph.Squash(x, function, np.ones(width_of(x), bool))


def _as_layers(x: Node) -> graph.Layers:
    if isinstance(x, graph.Layers):
        return x
    same = np.eye(width_of(x), dtype=np.float32), np.zeros(width_of(x), np.float32)
    return graph.Layers(x, (graph.Layer(*same, None),))


def _dqn(wiring: "Wiring", task: Task) -> Node:
    outputs = wiring.run(wiring.nets["q"], "critic")
    dueling, count = task.settings["dueling"], task.settings["atoms"]
    if count is None:
        # A dueling head's first output moves every Q alike, so the advantages decide.
        return task.best(cut(outputs, int(dueling), width_of(outputs)))
    if dueling:
        # Joining the streams is linear, so the last layer can do it.
        outputs = _as_layers(outputs)
        *hidden, last = outputs.layers
        last = last._replace(weight=_joined(last.weight, count), bias=_joined(last.bias, count))
        outputs = graph.Layers(outputs.x, (*hidden, last))
    low, high = task.settings["value_range"]
    atoms = np.linspace(low, high, count, dtype=np.float32)
    return task.best(graph.Expectation(outputs, atoms))


def _joined(columns: Array, atoms: int) -> Array:
    """From a run of `atoms` columns for the value and for each advantage, to one for each Q."""
    leading, width = columns.shape[:-1], columns.shape[-1]
    value, advantage = np.split(columns.reshape(*leading, width // atoms, atoms), [1], axis=-2)
    joined: Array = value + advantage - advantage.mean(axis=-2, keepdims=True)
    return joined.reshape(*leading, width - atoms)


def _actor_critic(wiring: "Wiring", task: Task) -> Node:
    nets, flags = wiring.nets, sum(task.code.counts)
    shared = [wiring.run(nets["trunk"], "actor")] if "trunk" in nets else []
    outputs = wiring.run(nets["actor"], "actor", *shared)
    mean = cut(outputs, flags, flags + task.code.continuous)
    if task.settings["squash"] and task.code.bounded.any():
        mean = graph.Squash(mean, "tanh", task.code.bounded)
    return join(task.best(cut(outputs, 0, flags)), mean)


def _deterministic(wiring: "Wiring", task: Task) -> Node:
    clips = (task.settings["actor"] or {}).get("action_units")
    return _squashed(wiring.run(wiring.nets["actor"], "actor"), "clip" if clips else "tanh")


def _sac(wiring: "Wiring", task: Task) -> Node:
    components, size = task.settings["components"], task.code.size
    outputs = wiring.run(wiring.nets["actor"], "actor")
    if components == 1:
        return _squashed(cut(outputs, 0, size), "tanh")
    # Each component's mean has a fixed offset, which the last bias can carry.
    outputs = _as_layers(outputs)
    *hidden, last = outputs.layers
    bias = last.bias.copy()
    bias[: components * size] += np.linspace(-1, 1, components, dtype=np.float32).repeat(size)
    outputs = graph.Layers(outputs.x, (*hidden, last._replace(bias=bias)))
    heaviest = graph.Best(cut(outputs, len(bias) - components, len(bias)), None, (components,))
    return _squashed(graph.Pick(outputs, heaviest, size), "tanh")


def _soft_actor(wiring: "Wiring", task: Task) -> Node:
    outputs, flags = wiring.run(wiring.nets["actor"], "actor"), sum(task.code.counts)
    means = cut(outputs, flags, flags + task.code.continuous)
    return join(task.best(cut(outputs, 0, flags)), _squashed(means, "tanh"))


def _pdqn(wiring: "Wiring", task: Task) -> Node:
    parameters = _squashed(wiring.run(wiring.nets["actor"], "actor"), "clip")
    critic = wiring.nets["critic"]
    features = wiring.encode(critic, "critic")
    if not task.settings["multi_pass"]:
        return join(task.best(wiring.head(critic, features, parameters)), parameters)
    q = [
        cut(wiring.head(critic, features, graph.Multiply(parameters, owned)), choice, choice + 1)
        for choice, owned in enumerate(task.code.ownerships[0].matrix.astype(np.float32))
    ]
    return join(task.best(join(*q)), parameters)


GREEDY: dict[str, Callable[["Wiring", Task], Node]] = {
    "dqn": _dqn,
    "reinforce": _actor_critic,
    "a2c": _actor_critic,
    "ppo": _actor_critic,
    "ddpg": _deterministic,
    "td3": _deterministic,
    "sac": _sac,
    "nsac": _soft_actor,
    "iql": _soft_actor,
    "pdqn": _pdqn,
}
