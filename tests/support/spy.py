"""A real `Agent` around a model with no network, which takes any space and notes what it sees."""

import copy
from unittest.mock import patch

import numpy as np
from gymnasium.spaces import Box, Discrete

import trimtab as tt
from trimtab.learning.model import Decision, Model, Trainer
from trimtab.learning.normalizers import Normalizers

NUMBER = Box(-np.inf, np.inf, ())
CHOICE = Discrete(1000)
POISON = 666
"""The model refuses a first leaf that holds this, as a network does one that overflows it."""


class Spy(tt.QLearning):
    @classmethod
    def objection(cls, problem):
        return None


class SpyModel(Model):
    """Acts at random. With `memory` it keeps h <- h + o, and its greedy action and value are h."""

    def __init__(self, config, problem, memory):
        self.problem, self.remembers, self.carry_size = problem, memory, int(memory)
        self.normalizers = Normalizers(
            problem, observations=config.normalize_observations, rewards=config.normalize_rewards
        )
        self.seen, self.memories = [], []

    def act(self, stacks, carry, mode, now, rng, *, steady=False):
        if np.any(stacks[0] == POISON):
            raise tt.ContractError("observation: it makes the network's output non-finite.")
        self.seen.append(self.problem.observation.nest([np.array(stack) for stack in stacks]))
        code = self.problem.code
        values = rng.uniform(-1, 1, (len(carry), code.size))
        values[:, : code.discrete] = rng.integers(code.counts, size=(len(carry), code.discrete))
        if not self.remembers:
            return Decision(code.decode(values))
        _, carry = self.ask("value", stacks, carry)
        self.memories.append(carry[:, 0].tolist())
        return Decision(code.decode(carry if mode == "greedy" else values), carry)

    def ask(self, question, stacks, carry, action=None):
        total = carry.sum(axis=1) + stacks[0][:, -1].reshape(len(carry), -1).sum(axis=1)
        return total, total[:, None][:, : self.carry_size]

    def frozen(self):
        return copy.copy(self)

    def state(self):
        return {}

    def restore(self, state):
        pass


class SpyTrainer(Trainer):
    def __init__(self, algorithm, model, context):
        self._model, self._context = model, context

    def update(self, fresh, force):
        self._model.normalizers.settle(self._context.ranks)
        self._context.ring.release()
        return {"fresh": fresh} if fresh else {}

    state = local_state = SpyModel.state
    restore = restore_local = SpyModel.restore


def spy_agent(observation=NUMBER, action=CHOICE, *, memory=False, buffer_size=None, **options):
    """Its model is `agent.spy`."""
    models = []

    def build_model(config, problem):
        models.append(SpyModel(config, problem, memory))
        return models[0]

    with patch.multiple("trimtab.agent.core", build_model=build_model, build_trainer=SpyTrainer):
        agent = tt.Agent(Spy(buffer_size=buffer_size), observation, action, seed=0, **options)
    agent.spy = models[0]
    return agent


def play(agent, frames, *, ids=None, terminated=False, truncated=False):
    """One stretch of an episode, with a reward of 1 a step. Returns the actions."""
    actions = []
    for t, after in enumerate(frames[1:], 1):
        actions.append(agent.act(frames[t - 1], ids=ids))
        last = t == len(frames) - 1
        reward = np.ones(np.shape(actions[-1]))
        agent.observe(after, reward, last and terminated, last and truncated, ids=ids)
    return actions


def stored(agent, field="observations"):
    return [getattr(episode, field).tolist() for episode in agent.store.episodes()]
