"""A solver whose states depend only on the rank and the time, so that any part can be rerun."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, Sequence

import trimtab as tt

FIELD, PUSH, CHOICE = Box(-np.inf, np.inf, (3,), np.float64), Box(-1, 1, (2,)), Discrete(3)
MASKED, CELL = Dict(field=FIELD, legal=MultiBinary(3)), Discrete(4)
GOALS = Dict(achieved_goal=FIELD, desired_goal=FIELD)
SETS = Dict(drops=Sequence(Box(-np.inf, np.inf, ())), mesh=Graph(Box(-np.inf, np.inf, ()), None))
EPISODE = 5

_TINY = {"hidden": [4]}
_REPLAY = _TINY | {"batch_size": 8, "learning_starts": 6}
_ROLLOUTS = _TINY | {"rollout_size": 12, "batch_size": 8, "epochs": 2}
_MEMORY = {"memory": "gru", "memory_size": 4, "sequence_length": 2}
_NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
_RAW = dict.fromkeys(_NORMALIZED, False)

# Algorithm, its settings, observations, actions, and the agent's options.
_AGENTS = {
    "dqn": ("DQN", _REPLAY, FIELD, CHOICE, _NORMALIZED),
    "prioritized": ("DQN", _REPLAY | {"prioritized": True, "n_step": 2}, FIELD, CHOICE, _RAW),
    "recurrent dqn": ("DQN", _REPLAY | _MEMORY | {"burn_in": 1}, MASKED, CHOICE, {"mask": "legal"}),
    "sac": ("SAC", _REPLAY, FIELD, PUSH, {"frame_stack": 2}),
    "ppo": ("PPO", _ROLLOUTS, FIELD, PUSH, _NORMALIZED),
    "recurrent ppo": ("PPO", _ROLLOUTS | _MEMORY, MASKED, CHOICE, {"mask": "legal"}),
    "hindsight": ("DQN", _REPLAY | {"hindsight": 0.8, "goal_tolerance": 0}, GOALS, CHOICE, {}),
    "sets": ("DQN", _REPLAY, SETS, CHOICE, {"max_size": {"drops": 3, "mesh": (3, 1)}}),
    "lin_ucb": ("LinUCB", {}, FIELD, CHOICE, {}),
    "q_learning": ("QLearning", {}, CELL, CHOICE, {}),
    "sarsa": ("Sarsa", {}, CELL, CHOICE, {}),
    "thompson": ("Thompson", {}, CELL, CHOICE, {}),
}


def build(name, comm, **changes):
    kind, settings, observations, actions, options = _AGENTS[name]
    algorithm = getattr(tt, kind)(**settings | changes)
    return tt.Agent(algorithm, observations, actions, seed=0, comm=comm, **options)


def field(rank, time, width):
    return np.random.default_rng([rank, time]).normal(rank, 1 + rank, (width, 3))


def observation(agent, rank, time, width):
    values = field(rank, time, width)
    if isinstance(agent.observation_space, Discrete):
        return np.abs(values[:, 0]).astype(int) % agent.observation_space.n
    if agent.observation_space == GOALS:
        return {"achieved_goal": values, "desired_goal": np.zeros_like(values)}
    if agent.config["max_size"]:
        counts, links = (values > 0).sum(axis=1), np.tile([0, 1], (width, 1, 1))
        items = {"count": counts, "items": values}
        edges = {"count": counts // 2, "items": {"links": links}}
        return {"drops": items, "mesh": {"nodes": items, "edges": edges}}
    if agent.mask:
        return {"field": values, "legal": (values >= np.median(values, 1)[:, None]).astype(np.int8)}
    return values


def step(agent, rank, time, width, ids=None):
    action = agent.act(observation(agent, rank, time, width), ids=ids)
    reward = field(rank, time, width)[:, 0] * (action if action.ndim == 1 else action[:, 0])
    if agent.observation_space == GOALS:
        reward = -np.ones(width)  # The goal is never hit exactly.
    ended = (time + 1) % EPISODE == 0
    agent.observe(observation(agent, rank, time + 1, width), reward, truncated=ended, ids=ids)
    return action


def drive(agent, rank, times, width):
    for time in times:
        step(agent, rank, time, width)
        agent.update()


def leaves(tree, path=""):
    if isinstance(tree, list | tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {path: np.array(tree)}
    return {k: v for key, item in tree.items() for k, v in leaves(item, f"{path}/{key}").items()}


def shared_state(agent):
    """Weights, targets, optimisers, normalisers, counts and metrics, by path."""
    return leaves(agent._core.state())


def caught(call, *arguments, **options):
    """The name and message of the call's error, or None."""
    try:
        call(*arguments, **options)
    except Exception as error:
        return type(error).__name__, str(error)
    return None
