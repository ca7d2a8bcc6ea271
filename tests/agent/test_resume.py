"""A resumed run equals an unbroken one bit for bit, and a steady run compiles nothing."""

import copy
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from support.compiling import compilations
from support.nests import assert_same, each, episodes, read_checkpoint
from support.networks import UNSCALED

import trimtab as tt

STREAMS = 8
REAL = Dict(field=Box(-np.inf, np.inf, (2,), np.float64), mode=Discrete(2))
FORCE = Box(-1, 2, (2,), np.float64)


class Simulation:
    """Streams that end at random. With `ragged`, each step is taken by 3 to 8 of them."""

    def __init__(self, agent, ragged):
        self.rng, self.ragged = np.random.default_rng(0), ragged
        self.real = agent.observation_space == REAL
        self.state, self.actions = np.zeros((STREAMS, 2)), []

    def obs(self):
        state = self.state[self.chosen]
        signs = (state > 0).astype(int)
        return {"field": 100 + state, "mode": signs[:, 0]} if self.real else signs

    def act(self, agent):
        width = self.rng.integers(3, STREAMS + 1)
        self.ids = self.rng.permutation(STREAMS)[:width] if self.ragged else None
        self.chosen = self.ids if self.ragged else np.arange(STREAMS)
        self.actions.append(agent.act(self.obs(), ids=self.ids))

    def observe(self, agent):
        width = len(self.chosen)
        push = self.actions[-1].reshape(width, -1) - 0.5
        self.state[self.chosen] += push + self.rng.normal(size=(width, 2))
        terminated, truncated = self.rng.random((2, width)) < 0.1
        reward = -np.abs(self.state[self.chosen]).sum(axis=1)
        agent.observe(self.obs(), reward, terminated, truncated, ids=self.ids)
        self.state[self.chosen[terminated | truncated]] = 0

    def finish(self, agent, steps):
        """From a pending action to a pending action."""
        for _ in range(steps):
            self.observe(agent)
            self.act(agent)


def outcome(agent, simulation, path):
    agent.save(path)
    return simulation.actions, episodes(agent.store), agent.config, read_checkpoint(path)["state"]


RATE = tt.schedules.Linear(start=1e-2, end=1e-3, steps=400)
SMALL = {"hidden": 4, "learning_rate": RATE, "batch_size": 16}
REPLAY = SMALL | {"buffer_size": 100, "learning_starts": 20, "train_every": 5}
RUNS = {
    "dqn": (tt.DQN(**REPLAY, prioritized=True, n_step=3, target_every=7), Discrete(2), True),
    "ppo": (tt.PPO(**SMALL, rollout_size=40, epochs=2), FORCE, True),
    "sac": (tt.SAC(**REPLAY), FORCE, False),
    "nsac": (tt.NSAC(**REPLAY, critic_hidden=4, recall=2, longest_delay=3), FORCE, False),
    "td3": (tt.TD3(**REPLAY, noise="ou"), FORCE, False),
}


@pytest.fixture(scope="module", params=RUNS)
def unbroken(request, tmp_path_factory):
    """A run that is saved half way, between `act` and `observe`, and then goes on."""
    algorithm, action_space, ragged = RUNS[request.param]
    options = {"frame_stack": 2, "normalize_observations": True, "normalize_rewards": True}
    run = SimpleNamespace(path=tmp_path_factory.mktemp("run") / "half.tt")
    with compilations() as run.early:
        agent = tt.Agent(algorithm, REAL, action_space, seed=1, **options)
        simulation = Simulation(agent, ragged)
        simulation.act(agent)
        simulation.finish(agent, 33)
    agent.save(run.path)
    agent.save(run.path.with_name("light.tt"), store=False)
    run.simulation, run.updates = copy.deepcopy(simulation), agent.updates
    with compilations() as run.late:
        simulation.finish(agent, 30)
    run.agent, run.outcome = agent, outcome(agent, simulation, run.path.with_name("end.tt"))
    return run


def test_a_resumed_run_equals_an_unbroken_one(unbroken, tmp_path):
    half = read_checkpoint(unbroken.path)["ranks"][0]["store"]
    assert half["oldest"] > 0, "the ring has wrapped"
    assert 0 < unbroken.updates < unbroken.agent.updates
    agent, simulation = tt.Agent.load(unbroken.path), copy.deepcopy(unbroken.simulation)
    simulation.finish(agent, 30)
    assert_same(outcome(agent, simulation, tmp_path / "end.tt"), unbroken.outcome)


def test_without_its_store_a_run_gathers_data_before_it_learns_again(unbroken):
    agent = tt.Agent.load(unbroken.path.with_name("light.tt"))
    simulation = copy.deepcopy(unbroken.simulation)
    needed = agent.algorithm.warm_up or agent.algorithm.rollout_size
    while len(agent.store) < needed:
        assert agent.updates == unbroken.updates
        simulation.finish(agent, 1)
    simulation.finish(agent, 2)
    assert agent.updates > unbroken.updates


def test_a_steady_run_compiles_nothing(unbroken):
    assert unbroken.early
    assert unbroken.late == []


def test_a_policy_is_the_same_from_memory_and_from_either_file(unbroken, tmp_path):
    agent = unbroken.agent
    agent.policy().save(tmp_path / "policy.tt")
    files = tmp_path / "policy.tt", unbroken.path.with_name("end.tt")
    rng = np.random.default_rng(0)
    frames = {"field": 100 + 3 * rng.normal(size=(16, 3, 2)), "mode": rng.integers(2, size=(16, 3))}
    for policy in (agent.policy(), *map(tt.Policy.load, files)):
        for t in range(3):
            action = policy.act(each(lambda x, t=t: x[:, t], frames))
        assert_same(action, agent.predict(frames, history=True))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("kind", ["QLearning", "Sarsa"])
def test_a_run_may_be_resumed_between_any_two_calls(tmp_path, kind, ragged):
    def run(reload):
        algorithm = getattr(tt, kind)(epsilon=0.5, buffer_size=40)
        agent = tt.Agent(algorithm, MultiDiscrete([2, 2]), Discrete(2), frame_stack=2, seed=3)
        simulation = Simulation(agent, ragged)
        for call in (simulation.act, simulation.observe) * 10:
            if reload:
                agent.save(tmp_path / "agent.tt")
                agent = tt.Agent.load(tmp_path / "agent.tt")
            call(agent)
        return outcome(agent, simulation, tmp_path / "agent.tt")

    assert_same(run(reload=True), run(reload=False))


def test_an_observation_that_overflows_the_network_changes_nothing():
    def run(refused):
        agent = tt.Agent(
            tt.A2C(hidden=()), Box(-np.inf, np.inf, (4096,)), Box(-1, 1, ()), seed=0, **UNSCALED
        )
        agent._core.model.restore(jax.tree.map(np.ones_like, agent._core.model.state()))
        if refused:
            with pytest.raises(tt.ContractError, match="output non-finite.*normalize_obs"):
                agent.act(np.full(4096, 3e38))
            assert agent.config["algorithm"]["rollout_size"] is None
        return agent.act(np.full(4096, -1 / 4096))

    assert run(refused=True) == run(refused=False)
