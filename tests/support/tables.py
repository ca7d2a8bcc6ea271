"""Textbook loops that the tables are held to, and a random world for them to meet."""

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

import trimtab as tt

ACTIONS = 3


def masked_agent(algorithm, states, **options):
    space = Dict(cell=Discrete(states), legal=MultiBinary(ACTIONS))
    return tt.Agent(algorithm, space, Discrete(ACTIONS), mask="legal", **{"seed": 0} | options)


def random_observations(rng, states, streams):
    legal = rng.random((streams, ACTIONS)) < 0.6
    legal[np.arange(streams), rng.integers(ACTIONS, size=streams)] = True
    return {"cell": rng.integers(states, size=streams), "legal": legal}


def wander(agent, states, streams, calls, rng, obs=None):
    """Act and observe at random. Returns each call's arrays, and the next observations."""
    log, obs = [], obs or random_observations(rng, states, streams)
    for _ in range(calls):
        action = agent.act(obs)
        assert obs["legal"][np.arange(streams), action].all()
        after, reward = random_observations(rng, states, streams), rng.normal(size=streams)
        terminated, truncated = rng.random((2, streams)) < 0.15
        ended = terminated | truncated
        after["legal"][ended & (rng.random(streams) < 0.3)] = False
        agent.observe(after, reward, terminated, truncated)
        log.append(
            (obs["cell"], obs["legal"], action, reward, *after.values(), terminated, truncated)
        )
        fresh = random_observations(rng, states, streams)
        obs = {
            "cell": np.where(ended, fresh["cell"], after["cell"]),
            "legal": np.where(ended[:, None], fresh["legal"], after["legal"]),
        }
    return log, obs


def steps_of(log):
    return [step for call in log for step in zip(*call, strict=True)]


def learn_by_the_book(table, step, *, rate, gamma, epsilon, next_action=None):
    state, _, action, reward, after, legal, terminated, _ = step
    if terminated or not legal.any():
        future = 0.0
    elif next_action is not None:
        future = table[after, next_action]
    else:
        values = table[after, legal]
        chances = np.full(len(values), epsilon / len(values))
        chances[values.argmax()] += 1 - epsilon
        future = chances @ values
    table[state, action] += rate * (reward + gamma * future - table[state, action])
