"""Networks whose outputs are known, and a look at an agent's weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

UNSCALED = {"normalize_observations": False, "normalize_rewards": False}
"""For an agent whose networks must meet the very numbers that a test gives it."""


class Affine(eqx.Module):
    """`features @ weight + bias`, of every leaf flattened and then the action."""

    weight: jax.Array
    bias: jax.Array

    def __call__(self, obs, action=None):
        features = jnp.concatenate([x.ravel() for x in jax.tree.leaves((obs, action))])
        return features @ self.weight + self.bias


class Table(eqx.Module):
    """A row of values for each state of a lone Discrete leaf, whatever the action."""

    rows: jax.Array

    def __call__(self, obs, action=None):
        [state] = jax.tree.leaves(obs)
        return state @ self.rows


def affine(weight, bias=0.0):
    weight = np.array(weight, np.float32)
    return lambda: Affine(weight, np.full(weight.shape[1], bias, np.float32))


def table(rows):
    return lambda: Table(np.array(rows, np.float32))


def _joined(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def weights(agent, part=None):
    """One part's weights, or all, as a vector."""
    state = agent._core.model.state()
    return _joined(state if part is None else state[part])


def target_weights(agent, part):
    return _joined(agent._core.trainer.state()["targets"][part])


def play_bandit(agent, calls, observe, reward):
    """One-step episodes: `observe()` gives a batch of observations, and `reward(obs, action)`."""
    for _ in range(calls):
        obs = observe()
        agent.observe(None, reward(obs, agent.act(obs)), terminated=True)


def spy_on_rollouts(agent, look):
    """Each rollout goes to `look`, and nothing is learned from it."""

    def learn(rollout):
        look(rollout)
        yield 1.0
        return {}

    agent._core.trainer._learn = learn
