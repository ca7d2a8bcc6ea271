"""DQN's categorical head, noisy layers and self-predictive loss."""

import itertools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, table, weights

import trimtab as tt
from trimtab.extend import Network, SelfPrediction

IDLE = {"learning_starts": 10**6}
MASKED = Dict(state=Discrete(2), legal=MultiBinary(2))
LOW, MIDDLE, HIGH = 50 * np.eye(3)


def categorical(rows, **settings):
    """A table of logits on the atoms -2, 0 and 2."""
    algorithm = tt.DQN(critic=table(rows), atoms=3, value_range=(-2, 2), **IDLE, **settings)
    return tt.Agent(algorithm, MASKED, Discrete(2), mask="legal", seed=0)


def seen(state, legal=(1, 1)):
    return {"state": state, "legal": list(legal)}


def test_the_categorical_target_comes_from_the_best_legal_action():
    start = np.log([1, 1, 2])
    rows = [[*LOW, *start], [*LOW, *HIGH]]
    # With a reward of 1 and γ of 1, the next atom moves to 3, to -1, or with no action to 1.
    cases = [([1, 1], [0, 0, 1], 1), ([1, 0], [0.5, 0.5, 0], 0), ([0, 0], [0, 0.5, 0.5], 0)]
    for legal, target, outside in cases:
        agent = categorical(rows, gamma=1, optimizer="sgd", learning_rate=1)
        assert_allclose(agent.action_values(seen(0)), [-2, 0.5], atol=1e-6)
        agent.add(seen(0), 1, 1.0, seen(1, legal), truncated=True)
        metrics = agent.update(force=True)
        divergence = sum(
            p * np.log(p / q) for p, q in zip(target, [0.25, 0.25, 0.5], strict=True) if p
        )
        got = [metrics[name] for name in ("loss", "q", "out_of_range")]
        assert_allclose(got, [divergence, 0.5, outside], atol=1e-5)
        moved = weights(agent) - np.ravel(rows)
        assert_allclose(
            moved, [0, 0, 0, *np.subtract(target, [0.25, 0.25, 0.5]), *[0] * 6], atol=1e-5
        )


def test_a_dueling_categorical_head_joins_its_streams_before_the_softmax():
    agent = categorical([np.log([1, 2, 1, 1, 1, 5, 1, 1, 1 / 5])] * 2, dueling=True)
    assert_allclose(agent.action_values(seen(0)), [2 * 4 / 8, 2 * -4 / 16], atol=1e-6)
    assert agent.value(seen(0, [0, 1])) == pytest.approx(-0.5, abs=1e-6)


def test_noise_explores_for_each_stream_and_learns_but_leaves_greedy_answers_alone():
    extras = {"noisy": True, "atoms": 5, "value_range": (0, 1)}
    algorithm = tt.DQN(hidden=8, batch_size=128, learning_rate=0.02, **extras, **IDLE)
    agent = tt.Agent(algorithm, MASKED, Discrete(2), mask="legal", seed=0)
    obs = {"state": np.zeros(256, int), "legal": np.ones((256, 2), np.int8)}
    obs["legal"][:56, 1] = 0
    before, action = weights(agent, "noise"), agent.act(obs)
    assert not action[:56].any()
    assert 0.2 < action[56:].mean() < 0.8
    assert len(set(agent.predict(obs)[56:])) == 1
    agent.observe(None, np.where(action, 0.75, 0.25), terminated=True)
    for _ in range(200):
        metrics = agent.update(force=True)
    assert metrics["epsilon"] == 0
    assert_allclose(agent.action_values(seen(0)), [0.25, 0.75], atol=0.05)
    assert (weights(agent, "noise") != before).any()
    assert agent.act(obs)[56:].mean() > 0.95


def test_memory_takes_atoms_and_noise():
    recurrent = {"memory": "gru", "memory_size": 4, "sequence_length": 2, "burn_in": 1}
    extras = {"noisy": True, "atoms": 5, "value_range": (0, 2), "learning_rate": 0.03, "tau": 0.2}
    algorithm = tt.DQN(hidden=8, gamma=0.5, batch_size=16, **recurrent, **extras, **IDLE)
    agent = tt.Agent(algorithm, Discrete(1), Discrete(1), seed=0)
    for last in (False, True):
        agent.act(0)
        agent.observe(0, float(last), terminated=last)
    for _ in range(400):
        agent.update(force=True)
    # The two steps look alike, so only memory tells them apart.
    values = [agent.value([0] * steps, history=True) for steps in (1, 2)]
    assert_allclose(values, [0.5, 1], atol=0.1)


def test_spr_pairs_each_stack_with_the_actions_that_follow_it(monkeypatch):
    calls, encode, loss = [], Network.encode, SelfPrediction.loss

    def spy_encode(network, obs, random=None):
        if random is not None:
            spy_encode.obs = obs
        return encode(network, obs, random)

    def spy_loss(self, network, latent, future, averages):
        jax.debug.callback(lambda *x: calls.append(x), *jax.tree.leaves((spy_encode.obs, future)))
        return loss(self, network, latent, future, averages)

    monkeypatch.setattr(Network, "encode", spy_encode)
    monkeypatch.setattr(SelfPrediction, "loss", spy_loss)
    algorithm = tt.DQN(hidden=3, spr_weight=1, spr_steps=3, n_step=2, batch_size=256, **IDLE)
    agent = tt.Agent(
        algorithm, Box(0, 99, ()), Discrete(99), frame_stack=2, seed=0, engine="xla", **UNSCALED
    )
    # Three streams take turns, with t in each frame and action. One is terminated at 15, one is
    # truncated at 25, and one is still going at 35.
    for t in range(5):
        now = np.array([10, 20, 30]) + t
        ends = {"terminated": [t == 4, False, False], "truncated": [False, t == 4, False]}
        agent.add(now, now, np.zeros(3), now + 1, **ends)
    agent.update(force=True)

    [(stack, future, action, valid)] = jax.tree.map(np.asarray, calls)
    t = stack[:, -1]
    assert set(t) == {first + step for first in (10, 20, 30) for step in range(5)}
    assert_array_equal(stack[:, 0], np.maximum(t - 1, t // 10 * 10))
    steps = t[:, None] + np.arange(3)
    last_usable = np.where(t < 20, 14, t // 10 * 10 + 5)
    assert_array_equal(valid, steps + 1 <= last_usable[:, None])
    assert_array_equal(action[valid][:, 0], steps[valid])
    assert_array_equal(future[valid], np.stack([steps, steps + 1], axis=-1)[valid])


def test_spr_learns_to_predict_only_when_the_actions_explain_the_future():
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=401)

    def final_loss(actions):
        settings = {"hidden": 16, "spr_weight": 1, "spr_steps": 2, "learning_rate": 0.003}
        algorithm = tt.DQN(**settings, spr_tau=1e-6, **IDLE)
        agent = tt.Agent(algorithm, Discrete(4), Discrete(4), seed=0)
        for t, action in enumerate(actions):
            agent.add(states[t], action, 0.0, states[t + 1])
        return [agent.update(force=True)["spr_loss"] for _ in range(300)][-1]

    # An action names the next state, and the same actions a step late tell nothing of it.
    assert final_loss(states[1:]) < 0.1 * final_loss(states[:-1])


PIXELS = Dict(screen=Box(0, 255, (6, 6), np.uint8), legal=MultiBinary(3))
EVERYTHING = tt.DQN(
    **{"hidden": 8, "batch_size": 4, "learning_starts": 6, "n_step": 3, "prioritized": True},
    **{"dueling": True, "atoms": 5, "noisy": True, "shift": 1, "intensity": 0.05, "tau": 1},
    **{"spr_weight": 5, "spr_steps": 2, "spr_tau": 0.25},
)


def play(agent, steps):
    def frame(t):
        screen = np.random.default_rng(t).integers(256, size=(6, 6), dtype=np.uint8)
        return {"screen": screen, "legal": np.arange(3) != t % 3}

    for t in range(agent.steps, agent.steps + steps):
        action = agent.act(frame(t))
        assert action != t % 3
        agent.observe(frame(t + 1), float(action), t % 7 == 6, t % 5 == 4)


def test_everything_at_once_resumes_bit_for_bit_and_keeps_two_slow_copies(tmp_path):
    encoder = {"screen": tt.encoders.Conv(channel_axis=None, channels=2, stride=2, features=None)}
    options = {"encoder": encoder, "frame_stack": 2, "mask": "legal", "seed": 0}
    agent = tt.Agent(EVERYTHING, PIXELS, Discrete(3), **options)
    first = agent._core.model.state()
    play(agent, 6)
    assert agent.updates == 1
    now, trainer = agent._core.model.state(), agent._core.trainer.state()
    assert first["spr"]["transition.first.weight"].shape == (3, 3, 2, 2)
    for part in ("q", "spr"):
        [average] = trainer["averages"][part].values()
        for name, start in first[part].items():
            assert_allclose(average[name], 0.75 * start + 0.25 * now[part][name], atol=1e-7)
    [target] = trainer["targets"]["q"].values()
    jax.tree.map(lambda *x: assert_allclose(*x, atol=1e-7), target, now["q"])

    play(agent, 5)
    agent.save(tmp_path / "agent.tt")
    resumed = tt.Agent.load(tmp_path / "agent.tt")
    assert resumed._core.model.engine.cache is agent._core.model.engine.cache, "it compiles nothing"
    for each in (agent, resumed):
        play(each, 9)
    assert_array_equal(weights(resumed), weights(agent))
    assert agent.metrics["skipped_updates"] == 0
    agent.policy().save(tmp_path / "policy.tt")
    obs = {"screen": np.zeros((6, 6), np.uint8), "legal": [0, 0, 1]}
    assert tt.Policy.load(tmp_path / "policy.tt").act(obs, sample=True) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atoms": 1}, "atoms: expected greater than or equal to 2"),
        ({"value_range": (0, 1)}, "value_range: it has no effect without `atoms`"),
        ({"atoms": 5, "value_range": (1, 1)}, "value_range: expected the lowest return"),
        ({"atoms": 5, "huber_delta": 2}, "huber_delta: it has no effect with `atoms`"),
        ({"noisy_sigma": 0.1}, "noisy_sigma: it has no effect"),
        ({"spr_steps": 2}, "spr_steps: it has no effect"),
        ({"spr_weight": 1, "memory": "gru"}, "spr_weight: .* cannot have `memory`"),
        ({"spr_weight": 1, "hidden": []}, "spr_weight: .* no latent to learn"),
        ({"noisy": True, "critic": table([[0]])}, "noisy: it cannot reach inside"),
        ({"shift": 1}, "algorithm.shift: it moves convolved leaves, and there are none"),
        ({"intensity": 0.1}, "algorithm.intensity: it scales convolved leaves"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(tt.DQN(**settings), Box(0, 1, (4, 4)), Discrete(2))


def test_a_shift_as_large_as_the_grid_is_refused():
    with pytest.raises(tt.ConfigError, match=r"can move all of a grid of \(4, 4\) away"):
        tt.Agent(
            tt.DQN(shift=4),
            Box(0, 1, (4, 4)),
            Discrete(2),
            encoder=tt.encoders.Conv(channel_axis=None),
        )


@pytest.mark.usefixtures("optimizing_compiler")
def test_atoms_with_no_range_fit_returns_of_any_size():
    algorithm = tt.DQN(atoms=21, hidden=(), learning_starts=20, learning_rate=0.05, epsilon=1)
    agent = tt.Agent(algorithm, Discrete(1), Discrete(2), seed=0)
    for _ in range(400):
        agent.observe(0, 2000.0 + 1000 * agent.act(0), terminated=True)
    assert agent.action_values(0) == pytest.approx([2000, 3000], rel=0.05)
    given = tt.Agent(algorithm.replace(value_range=(-10, 10)), Discrete(1), Discrete(2))
    assert not given.config["normalize_rewards"]


@pytest.mark.parametrize("settings", [{}, {"dueling": True, "double": False}])
def test_each_entry_of_an_action_learns_its_best_legal_value(settings):
    """The entries pay 0 to 1 by their values. The second stream may not take the last value."""
    space = Dict(legal=MultiBinary(9), constant=Box(1, 1))
    action = MultiDiscrete([2, 3, 4], start=[0, 1, 0])
    algorithm = tt.DQN(hidden=16, learning_starts=32, learning_rate=5e-3, epsilon=1.0, **settings)
    agent = tt.Agent(algorithm, space, action, mask="legal", seed=0, normalize_rewards=False)
    obs = {"legal": [[1] * 9, [1] * 8 + [0]], "constant": np.ones((2, 1))}
    tried = set()
    for _ in range(300):
        taken = agent.act(obs)
        tried.add(tuple(taken[1]))
        agent.observe(obs, ((taken - action.start) / (action.nvec - 1)).sum(axis=1), True)
    assert tried == set(itertools.product((0, 1), (1, 2, 3), (0, 1, 2)))
    assert agent.predict(obs).tolist() == [[1, 3, 3], [1, 3, 2]]
    assert_allclose(agent.value(obs), [3, 2.67], atol=0.1)
    assert agent.action_values(obs).shape == (2, 9)
    assert_allclose(agent.value(obs, agent.predict(obs)), agent.value(obs), atol=1e-5)
    with pytest.raises(tt.ConfigError, match="single Discrete action"):
        tt.Agent(tt.DQN(atoms=5), space, action)
