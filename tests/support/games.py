"""Small games for teams, and a critic that records what it is given."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from support.archives import members_of

import trimtab as tt

STRUCTURES = []
"""The shapes of the critic's input, once for each time that it is traced."""
SAMPLES = []
"""Each `(obs, action)` that the critic has been run on."""


def _note(obs, action):
    rows = len(jax.tree.leaves(obs)[0])
    SAMPLES.extend(jax.tree.map(lambda x, i=i: np.array(x[i]), (obs, action)) for i in range(rows))
    return np.zeros(rows, np.float32)


class RecordingCritic(eqx.Module):
    bias: jax.Array

    def __init__(self):
        self.bias = np.zeros((), np.float32)

    def __call__(self, obs, action=None):
        STRUCTURES.append(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", obs))
        zero = jax.pure_callback(
            _note,
            jax.ShapeDtypeStruct((), jnp.float32),
            *jax.lax.stop_gradient((obs, action)),
            vmap_method="broadcast_all",
        )
        return self.bias + zero


class Relay:
    """Runners come and go. Each observes the time and its own number, and earns 1 a step.

    Runner 0 plays steps 0 and 1, and runner 1 steps 0 to 3, when it is cut off with runner 2, who
    joins for step 2. Runner 3 joins and finishes at once. Only the action `time % 3` is legal.
    """

    metadata: ClassVar = {}
    possible_agents: ClassVar = [f"runner_{i}" for i in range(4)]
    state_space = Box(0, 9, (1,))

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(3)

    def state(self):
        return np.array([self.time], np.float32)

    def _seen(self, agents):
        obs = {a: np.array([self.time, int(a[-1])], np.float32) for a in agents}
        return obs, {a: {"action_mask": np.arange(3) == self.time % 3} for a in agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["runner_0", "runner_1"]
        obs, infos = self._seen(self.agents)
        return obs | {"common": "no agent"}, infos

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, self.time % 3)
        self.time += 1
        shown = self.agents + {1: ["runner_3"], 2: ["runner_2"]}.get(self.time, [])
        ended = {a: a == "runner_3" or (a, self.time) == ("runner_0", 2) for a in shown}
        cut = dict.fromkeys(shown, self.time == 4)
        rewards = {a: float(a in self.agents) for a in shown}
        self.agents = [a for a in shown if not (ended[a] or cut[a])]
        obs, infos = self._seen(shown)
        return obs, rewards, ended, cut, infos


SMALL_PPO = tt.PPO(hidden=[4], rollout_size=16, batch_size=16, epochs=1)


def state_of(team, path):
    """All that a checkpoint holds."""
    team.save(path)
    return members_of(path)
