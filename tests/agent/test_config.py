import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from support.nests import refusal

import trimtab as tt
from trimtab.config.config import Config
from trimtab.config.config_file import dump_config

TABLE = "algorithm: q_learning\nobservation: {discrete: 3}\naction: {discrete: 2}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="agent.yaml", **options):
        (tmp_path / name).write_text(text)
        return tt.Agent.from_config(tmp_path / name, **options)

    return load


def test_numbers_as_people_write_them_and_fortran_order(load):
    agent = load(
        "algorithm: {name: SAC, learning_rate: 3e-4, hidden: [4, 4], buffer_size: 1e6, tau: 1D-2}\n"
        "observation: {shape: [4, 2], dtype: complex128}\n"
        "action: {shape: [6], low: -1, high: 1}\n"
        "order: Fortran\n"
        "seed: 0\n"
    )
    settings = agent.algorithm
    assert (repr(settings.buffer_size), settings.learning_rate) == ("1000000", 0.0003)
    assert (settings.tau, agent.seed) == (0.01, 0)
    assert agent.observation_space == tt.spaces.Complex((2, 4))
    assert (agent.config["order"], agent.config["observation"]["shape"]) == ("c", [2, 4])


@pytest.mark.parametrize(("dump", "name"), [(dump_config, "a.yaml"), (json.dumps, "a.json")])
def test_the_resolved_config_builds_the_same_agent(load, dump, name):
    agent = tt.Agent(
        tt.QLearning(epsilon=tt.schedules.Cosine(start=1, steps=50)),
        Tuple([Discrete(2, start=1), MultiBinary(3)]),
        Discrete(3),
        mask=1,
        frame_stack=2,
    )
    twin = load(dump(agent.config), name)
    obs = np.ones(30, int), np.ones((30, 3))
    assert twin.act(obs).tolist() == agent.act(obs).tolist()
    assert twin.config == agent.config == tt.Agent.from_config(agent.config).config


def test_overrides_lie_over_the_file(load):
    agent = load(TABLE, overrides={"algorithm.gamma": 0.5, "action": {"discrete": 4}})
    assert (agent.algorithm.gamma, agent.action_space) == (0.5, Discrete(4))


def test_a_wrong_override_is_not_blamed_on_the_file(load):
    message = refusal(tt.ConfigError, load, TABLE, overrides={"algorithm.gamma": 2})
    assert message == "algorithm.gamma: expected less than or equal to 1; got 2."


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (
            TABLE + "\n# Frames\nframestack: 2",
            6,
            "framestack: unknown setting. Did you mean 'frame_",
        ),
        (TABLE + "order: f", 4, "order: expected 'c' or 'fortran'; got 'f'."),
        (TABLE + "run: 0", 4, "run: expected a valid dictionary"),
        (TABLE + "max_change:\n  a: 1\n  b: 0", 6, "max_change.b: expected greater than 0"),
        (TABLE + "seed: -1", 4, "seed: expected greater than or equal to 0; got -1."),
        (TABLE + "mask: legal", 4, "mask: the observation has no leaf 'legal'."),
        (TABLE + "run:\n  steps: 1e4\n  step: 1", 6, "run.step: unknown setting. Did you mean 'st"),
        (TABLE + "critic_only: [0]", 4, "critic_only: the observation has no leaf '0'."),
        ("seed: 1\nalgorithm: {budgte: 9}", 2, "algorithm.budgte: unknown setting. Did you mean"),
        ("seed: 1\nalgorithm: q_lerning", 2, "algorithm.name: unknown algorithm 'q_lerning'. Did"),
        ("algorithm: q_learning\naction: {discrete: 2}", 1, "observation: this space is required"),
        (
            "algorithm:\n  name: q_learning\n  gamma: 0.9\n  learning_rat: 1",
            4,
            "algorithm.learning_rat: unknown setting. Did you mean 'learning_rate'?",
        ),
        (
            "algorithm:\n  name: q_learning\n  epsilon:\n"
            "    type: linear\n    start: 1\n    steps: 0",
            6,
            "algorithm.epsilon.steps: expected greater than or equal to 1; got 0.",
        ),
        (
            "algorithm: dqn\nobservation:\n  dict:\n    a:\n      tuple:\n      - {shape: 1}\n"
            "      - {shape: 1, hihg: 2}",
            7,
            "observation.dict.a.tuple.1.hihg: unknown key. Did you mean 'high'?",
        ),
        (
            "observation: {discrete: 3}\naction: {discrete: 2}\nalgorithm:\n  name: sarsa\n"
            "  buffer_size: 1",
            5,
            "algorithm.buffer_size: the store has 1 row. For 1 stream it needs at least 2.",
        ),
        (
            "observation: {shape: 3}\naction: {shape: 2, low: 0, high: [1, .inf]}\nalgorithm: td3",
            3,
            "algorithm: TD3 needs finite bounds on every action, and action dimension [1] lacks "
            "them. These can serve it: Auto, Reinforce, A2C, PPO.",
        ),
    ],
)
def test_a_mistake_is_given_with_its_line(load, tmp_path, text, line, message):
    expected = f"{tmp_path / 'agent.yaml'}, line {line}: {message}"
    assert refusal(tt.ConfigError, load, text).startswith(expected)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((tt.QLearning, Discrete(2), Discrete(2)), {}, "Write tt.QLearning()."),
        ((tt.QLearning(), (4,), Discrete(2)), {}, "observation: expected a space such as"),
        ((tt.QLearning(), Discrete(2), None), {}, "action: this space is required"),
        ((tt.QLearning(), Discrete(2), Discrete(2)), {"frame_stack": 0}, "frame_stack: expected"),
        ((tt.QLearning(), Discrete(2), Discrete(2)), {"seed": 0.5}, "seed: expected a valid int"),
    ],
)
def test_mistakes_in_python(arguments, options, message):
    assert message in refusal(tt.ConfigError, tt.Agent, *arguments, **options)


def encoder_in_fortran_order(encoder):
    data = {"algorithm": "q_learning", "order": "fortran", "encoder": {"field": encoder}}
    # A copy must not be reversed a second time.
    return Config.parse(data).replace(seed=0).encoder["field"]


@pytest.mark.parametrize(
    ("axis", "in_c"), [(1, -1), (3, -3), ("first", -1), ("Last", 0), (None, None)]
)
def test_fortran_order_covers_an_encoders_axes(axis, in_c):
    conv = encoder_in_fortran_order(
        {"type": "conv", "channel_axis": axis, "periodic": [True, False]}
    )
    assert (conv.channel_axis, conv.periodic) == (in_c, (False, True))


def test_fortran_axes_count_from_one():
    message = refusal(tt.ConfigError, encoder_in_fortran_order, {"type": "conv", "channel_axis": 0})
    assert message.startswith("encoder.field.channel_axis: with `order: fortran`, expected first")


@pytest.mark.parametrize("space", [Discrete(4), Dict(cell=Discrete(4))])
def test_a_mask_that_comes_beside_the_observation_joins_its_space(space):
    joined = Dict(observation=space, action_mask=MultiBinary(3))
    for given in (space, joined):
        agent = tt.Agent(tt.QLearning(), given, Discrete(3), mask="action_mask")
        assert agent.observation_space == joined


def test_a_runs_folder_may_be_named_by_a_number():
    config = Config.parse({"weights": 41, "log": {"path": 42}, "run": {"out": 43}})
    assert (config.weights, config.log.path, config.run.out) == ("41", "42", "43")


def test_spaces_given_as_objects_are_never_reversed():
    space = Box(0, 1, (2, 3))
    assert Config(algorithm="dqn", order="fortran", observation=space).observation == space


@pytest.mark.parametrize("wrong", [3, "gamma=0.9", [("gamma", 0.9)]])
def test_a_path_or_overrides_of_the_wrong_kind_are_named(wrong, tmp_path):
    config = {"algorithm": "q_learning", "observation": {"discrete": 2}, "action": {"discrete": 2}}
    tt.Agent.from_config(config).save(tmp_path / "agent.tt")
    for make, source in [(tt.Agent.from_config, config), (tt.Agent.load, tmp_path / "agent.tt")]:
        with pytest.raises(tt.ConfigError, match="overrides: expected a dict"):
            make(source, overrides=wrong)
    with pytest.raises(tt.ConfigError, match="expected a config file's path, or a dict"):
        tt.Agent.from_config(None)
