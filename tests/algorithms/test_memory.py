"""Recurrent PPO and DQN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, weights

import trimtab as tt
from trimtab.learning.optimization import Optimization
from trimtab.nets import network
from trimtab.nets.memory import Core

NUMBER, CHOICE, STREAMS, GAMMA = Box(-99, 99, (1,)), Discrete(2), 16, 0.9
SMALL = {"hidden": (), "memory_size": 8, "sequence_length": 4, "batch_size": 64, "gamma": GAMMA}


def dqn(memory, **settings):
    replay = {"burn_in": 2, "n_step": 2, "huber_delta": None, "learning_starts": 128, "tau": 0.1}
    return tt.DQN(memory=memory, **SMALL | replay | settings)


def ppo(memory, **settings):
    return tt.PPO(memory=memory, **SMALL | {"rollout_size": 16 * STREAMS} | settings)


EACH = pytest.mark.parametrize("memory", ["gru", "lstm"])


@EACH
@pytest.mark.parametrize("kind", [dqn, ppo])
def test_acting_learning_a_policy_and_a_history_all_remember_alike(kind, memory):
    """Each reward is V - γV' of the histories so far. If learning sees the same values, through
    sequences that start anywhere and cross episodes, every error is 0."""
    still = {"epsilon": 0} if kind is dqn else {"clip": 1e-5}
    algorithm = kind(memory, learning_rate=0, **still)
    agent = tt.Agent(algorithm, NUMBER, CHOICE, seed=0, auto_update=False, **UNSCALED)
    policy, rng = agent.policy(), np.random.default_rng(0)
    histories = [[rng.normal(size=1)] for _ in range(STREAMS)]
    ids, forgetful = np.arange(STREAMS), 0

    def ask(question):
        return np.array([question(history, history=True) for history in histories])

    for _ in range(16):
        obs, value = [history[-1] for history in histories], ask(agent.value)
        action, greedy = agent.act(obs, ids=ids), policy.act(obs, ids=ids)
        assert_array_equal(greedy, ask(agent.predict))
        if kind is dqn:
            assert_array_equal(action, greedy)
        forgetful += np.count_nonzero(greedy != [agent.predict([x], history=True) for x in obs])
        for history in histories:
            history.append(rng.normal(size=1))
        terminated, truncated = rng.random((2, STREAMS)) < 0.1
        reward = value - GAMMA * ~terminated * ask(agent.value)
        agent.observe(
            [history[-1] for history in histories], reward, terminated, truncated, ids=ids
        )
        policy.reset(ended := ids[terminated | truncated])
        for stream in ended:
            histories[stream] = [rng.normal(size=1)]
    assert forgetful > 0, "the past matters to these networks"
    metrics = agent.update()
    assert metrics["loss" if kind is dqn else "value_loss"] < 1e-11
    assert metrics.get("clip_fraction", 0) == 0


@EACH
@pytest.mark.parametrize("kind", [dqn, ppo])
def test_it_learns_to_recall_a_cue(kind, memory):
    settings = {"epsilon": 0.5} if kind is dqn else {}
    agent = tt.Agent(kind(memory, learning_rate=0.02, **settings), NUMBER, CHOICE, seed=0)
    rng, blank = np.random.default_rng(0), np.zeros((STREAMS, 1))
    for _ in range(100):
        cue = rng.integers(2, size=STREAMS)
        agent.act(2.0 * cue[:, None] - 1)
        for _ in range(3):
            agent.observe(blank, blank[:, 0])
            action = agent.act(blank)
        agent.observe(None, 1.0 * (action == cue), terminated=True)
    for cue in (0, 1):
        history = [[2 * cue - 1], [0], [0], [0]]
        assert agent.predict(history, history=True) == cue
        assert agent.value(history, history=True) == pytest.approx(1, abs=0.15)


class Adder(Core):
    """h ← h + o."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.from_input = lambda x: x

    def _step(self, drive, state):
        return state + drive


@pytest.mark.parametrize("kind", [dqn, ppo])
def test_a_running_sum_restarts_with_each_episode(kind, monkeypatch):
    batches, run = [], Optimization.run
    monkeypatch.setattr(network, "Core", Adder)
    monkeypatch.setattr(Optimization, "run", lambda *call: batches.append(call[1]) or run(*call))
    agent = tt.Agent(kind("gru", memory_size=1), NUMBER, CHOICE, seed=0, **UNSCALED)
    for obs, following, ends in [(1, 2, False), (2, 3, True), (10, 20, False), (20, 30, True)]:
        agent.act([obs])
        agent.observe([following], 0.0, terminated=ends)
    ring = agent._core.ring
    assert ring.extras["memory"][ring.next[ring.completed()], 0].tolist() == [1, 3, 10, 30]

    agent.update(force=True)
    batch = jax.tree.map(lambda x: x[0], batches[0])
    obs, core = batch.obs[0][..., 0, :], Adder("gru", 1, 1, np.random.default_rng(0))
    sums, _ = jax.jit(core.__call__)(
        obs, jnp.asarray(batch.memory.state[..., :1]), batch.memory.restart
    )
    pairs = set(zip(obs.ravel().tolist(), sums.ravel().tolist(), strict=True))
    assert pairs == {(1, 1), (2, 3), (10, 10), (20, 30)}


def test_everything_at_once_resumes_exactly(tmp_path):
    """A nested observation, a mask, hybrid actions, memory and ragged streams."""
    space = Dict(
        body=Dict(pose=Box(-9, 9, (2, 2), np.float64), parts=Tuple((Discrete(3), NUMBER))),
        rules=Dict(legal=MultiBinary(3)),
    )
    actions = tt.spaces.Parameterized([None, Box(-1, 1, (1,)), Box(0, 5, (2,))])
    algorithm = ppo("lstm", rollout_size=24, batch_size=32, epochs=2, learning_rate=0.01)
    options = {"normalize_observations": True, "normalize_rewards": True, "frame_stack": 2}

    def seen(ids, times):
        phase = 1.0 * ids + times
        pose = np.sin(phase[:, None, None] + np.arange(4).reshape(2, 2))
        legal = np.arange(3) != (ids + times)[:, None] % 3
        body = {"pose": pose, "parts": (times % 3, np.cos(phase)[:, None])}
        return {"body": body, "rules": {"legal": legal}}

    def play(agent, calls, times, pending):
        """On each call three of seven streams get their outcome, if they wait for one, and act."""
        record = []
        for call in calls:
            ids = np.random.default_rng(call).choice(7, 3, replace=False)
            if len(waiting := ids[np.isfinite(pending[ids])]):
                times[waiting] += 1
                ends = times[waiting] % 5 == 0, times[waiting] % 7 == 0
                agent.observe(seen(waiting, times[waiting]), pending[waiting], *ends, ids=waiting)
            obs = seen(ids, times[ids])
            choice, parameters = agent.act(obs, ids=ids)
            assert obs["rules"]["legal"][range(3), choice].all()
            pending[ids] = choice + np.hstack(parameters).sum(axis=1)
            record.append(np.c_[choice, *parameters])
        return record

    agent = tt.Agent(algorithm, space, actions, seed=0, mask="rules/legal", **options)
    times, pending = np.zeros(7, int), np.full(7, np.nan)
    play(agent, range(21), times, pending)
    agent.save(tmp_path / "agent.tt")
    resumed, halfway = tt.Agent.load(tmp_path / "agent.tt"), weights(agent)
    assert resumed.updates > 0
    expected = play(agent, range(21, 50), times.copy(), pending.copy())
    assert_array_equal(play(resumed, range(21, 50), times, pending), expected)
    assert_array_equal(weights(resumed), weights(agent))
    assert resumed.metrics == agent.metrics
    assert np.abs(weights(agent) - halfway).max() > 0.01


@pytest.mark.parametrize(("kind", "size"), [("gru", 1), ("lstm", 2)])
def test_a_core_follows_its_equations(kind, size):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    core = Core(kind, 1, 1, np.random.default_rng(0))
    x, state = np.float32([[0.7]]), np.float32([[0.3, -0.6]])[:, :size]
    drive, recalled = 0.7 * core.from_input.weight[0], 0.3 * core.from_state.weight[0]
    if kind == "gru":
        reset, keep, _ = sigmoid(drive + recalled + [0, 1, 0])
        expected = [keep * 0.3 + (1 - keep) * np.tanh(drive[2] + reset * recalled[2])]
    else:
        write, keep, _, read = sigmoid(drive + recalled + [0, 1, 0, 0])
        cell = keep * -0.6 + write * np.tanh(drive[2] + recalled[2])
        expected = [read * np.tanh(cell), cell]
    assert_allclose(jax.jit(lambda: core(x, state, None)[1])(), [expected], 1e-5)
