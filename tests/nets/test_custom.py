"""Users' own Equinox modules."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple, flatdim
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, Affine, affine, play_bandit, weights

import trimtab as tt

VECTOR, LEVER = Box(-9, 9, (2,)), Box(-1, 1, (1,))
ROBOT = Dict(arm=Dict(pos=Box(-9, 9, (3,))), goal=VECTOR, mode=Discrete(3))


def spy(log):
    """A function that builds a module, which notes its space and the shapes that it is given."""

    class Spy(eqx.Module):
        size: int

        def __call__(self, *inputs):
            log["shapes"].append(jax.tree.map(lambda x: list(x.shape), inputs))
            return jnp.zeros(self.size)

    def build(observation_space, outputs):
        log["spaces"].append(observation_space)
        return Spy(outputs or 1)

    log.update(shapes=[], spaces=[])
    return build


def test_a_module_sees_the_declared_tree_one_sample_at_a_time():
    agent = tt.Agent(tt.DDPG(actor=spy(actor := {}), critic=spy(critic := {})), ROBOT, LEVER)
    obs = {"arm": {"pos": np.zeros((4, 2, 3))}, "goal": np.zeros((4, 2, 2)), "mode": [[0, 1]] * 4}
    assert agent.value(obs).shape == (4, 2)
    tree = {"arm": {"pos": [3]}, "goal": [2], "mode": [3]}
    assert (actor["shapes"], critic["shapes"]) == ([(tree,)] * 2, [(tree, [1])] * 2)
    assert actor["spaces"] == [ROBOT]


def test_an_encoder_sees_what_lies_under_its_path_with_frames_first():
    space = Dict(robot=ROBOT, wave=tt.spaces.Complex((5,)), rest=VECTOR)
    encoder = {"robot/arm": spy(arm := {}), "wave": spy(wave := {})}
    tt.Agent(tt.DQN(), space, Discrete(2), encoder=encoder, frame_stack=4)
    assert (arm["shapes"], wave["shapes"]) == ([({"pos": [4, 3]},)], [([4, 5, 2],)])
    assert arm["spaces"] == [ROBOT["arm"]]


def test_the_mask_and_critic_only_leaves_are_left_out_of_both_tree_and_space():
    space = Dict(pair=Tuple((VECTOR, LEVER)), legal=MultiBinary(2), secret=LEVER)
    options = {"mask": "legal", "critic_only": ["secret", "pair/1"], "encoder": spy(log := {})}
    tt.Agent(tt.PPO(), space, Discrete(2), **options)
    assert log["shapes"] == [({"pair": ([2], None)},), ({"pair": ([2], [1]), "secret": [1]},)]
    assert [flatdim(seen) for seen in log["spaces"]] == [2, 4]


def test_a_built_module_learns_as_an_encoder():
    mlp = eqx.nn.MLP(2, 8, 8, 1, key=jax.random.key(0))
    algorithm = tt.DQN(hidden=(), learning_rate=0.03, learning_starts=0)
    agent = tt.Agent(algorithm, VECTOR, Discrete(2), encoder=mlp, seed=0)
    # Exclusive or, which the layers after the encoder could not learn.
    obs, best = np.float32([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 1, 1, 0])
    play_bandit(agent, 200, lambda: obs, lambda _, action: 1.0 * (action == best))
    assert_array_equal(agent.predict(obs), best)


class Noisy(eqx.Module):
    dropout: eqx.nn.Dropout
    order: jax.Array

    def __call__(self, obs, *, key):
        return self.dropout(obs[self.order], key=key)


def test_a_key_comes_in_training_only_and_differs_between_samples():
    critic = Noisy(eqx.nn.Dropout(0.5), jnp.array([1, 0]))
    agent = tt.Agent(
        tt.DQN(critic=critic, batch_size=4096), VECTOR, Discrete(2), seed=0, **UNSCALED
    )
    assert agent.action_values([5, 1]).tolist() == [1, 5]
    agent.add([5, 1], 0, 1.0, None, terminated=True)
    metrics = agent.update(force=True)
    assert metrics["loss"] == 0.5, "each Q is 0 or 2"
    assert metrics["q"] == pytest.approx(1, abs=0.08)


SOURCE = """
import equinox as eqx
import jax.numpy as jnp

class Head(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, inputs, outputs, key):
        self.layer = eqx.nn.Linear(inputs, outputs or 3, key=key)

    def __call__(self, obs, action=None):
        return self.layer(obs if action is None else jnp.concatenate([obs, action]))
"""
CONFIG = """
algorithm:
  name: td3
  hidden: []
  critic: {source: "mine.py:Head", arguments: {inputs: 3}}
encoder: {type: custom, source: "mine.py:Head", arguments: {inputs: 2}}
normalize_observations: false
observation: {shape: [2]}
action: {shape: [1], low: -1, high: 1}
seed: 0
"""


def test_modules_named_in_a_config_train_and_load_only_if_code_is_allowed(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "agent.yaml").write_text(CONFIG)
    agent = tt.Agent.from_config(tmp_path / "agent.yaml")
    start = weights(agent)
    assert not np.array_equal(*np.split(weights(agent, "critics"), 2)), "twins start apart"
    agent.add([1, 2], [0.5], 1.0, [2, 3])
    for _ in range(2):
        agent.update(force=True)
    assert (weights(agent) != start).all()
    agent.save(tmp_path / "agent.tt")
    with pytest.raises(tt.CheckpointError, match="allow_code"):
        tt.Agent.load(tmp_path / "agent.tt")
    assert_allclose(weights(tt.Agent.load(tmp_path / "agent.tt", allow_code=True)), weights(agent))


def test_a_file_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.py").write_text(SOURCE)
    encoder = tt.encoders.Custom(source="~/mine.py:Head", arguments={"inputs": 2})
    agent = tt.Agent(tt.DQN(), VECTOR, Discrete(2), encoder=encoder)
    assert agent.config["encoder"]["source"] == f"{tmp_path / 'mine.py'}:Head"


def test_a_grid_that_only_your_own_networks_see_earns_no_hint():
    tt.Agent(tt.DQN(critic=spy(log := {})), Box(0, 1, (64, 64)), Discrete(2))
    assert log["shapes"] == [([64, 64],)]


class Returns(eqx.Module):
    value: object

    def __call__(self, obs):
        return self.value


WIDE = affine(np.zeros((2, 5)))
MODULE = Affine(np.zeros((3, 1)), np.zeros(1))


@pytest.mark.parametrize(
    ("algorithm", "encoder", "message"),
    [
        (tt.PPO(actor=WIDE), None, r"algorithm.actor: Affine must return one number.*\(5,\)"),
        (tt.SAC(actor=WIDE), None, r"algorithm.actor: Affine must return shape \(2,\)"),
        (tt.PPO(critic=WIDE), None, "algorithm.critic: Affine must return one number"),
        (tt.SAC(critic=WIDE), None, r"fails on one observation of shape \[2\] and an action"),
        (tt.PPO(), Returns(np.zeros((2, 2))), r"encoder: Returns must return a vector.*\(2, 2\)"),
        (tt.PPO(), Returns((1.0, 2.0)), "must return one real array"),
        (tt.PPO(), Returns(np.zeros(2, complex)), "has complex weights"),
        (tt.PPO(), lambda: np.tanh, "or a callable Equinox module"),
        (tt.PPO(), Affine, "cannot build Affine: TypeError"),
        (tt.PPO(), "missing.py:Net", "cannot load missing.py:Net: FileNotFoundError"),
        (tt.PPO(), "support.networks:Nothing", "cannot load.*AttributeError"),
        (tt.PPO(), tt.encoders.Custom(source=MODULE, arguments={"n": 1}), "already built"),
        (tt.SAC(critic=MODULE), None, "copies of one module"),
        (tt.PPO(actor=WIDE, memory="gru"), None, "cannot have `memory`"),
        (tt.DDPG(actor=spy({}), critic=MODULE), "mlp", "encoder: no network would use it"),
    ],
)
def test_a_module_that_cannot_work_is_refused_at_construction(algorithm, encoder, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(algorithm, VECTOR, LEVER, encoder=encoder)
