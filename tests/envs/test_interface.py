"""What holds for every built-in environment."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import trimtab.envs  # noqa: F401
from trimtab import ConfigError, ContractError, TrimtabWarning

LIMITS = {
    "Bandit": None,
    "GridWorld": 1000,
    "CliffWalk": 1000,
    "CartPole": 500,
    "CartPoleNoVelocity": 500,
    "Pendulum": 200,
    "Platform": 200,
    "Moving": None,
    "CueRecall": None,
    "Burgers": 200,
    "Reactor": 120,
    "BitFlipping": 20,
    "Building": 192,
}
VARIANTS = [(name, {}) for name in LIMITS] + [
    ("GridWorld", {"observation": "one_hot", "slip": 0.3}),
    ("GridWorld", {"observation": "pixels"}),
]
# The checker's advice on spaces that these tasks' definitions fix.
ADVICE = {"CartPole": "infinity", "Pendulum": "normalized space", "Platform": "normalized space"}
ADVICE |= dict.fromkeys(["Burgers", "Reactor", "Building"], "(infinity|normalized space)")


def make(name, **options):
    return gym.make(f"trimtab/{name}-v0", **options)


def play(env, actions):
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return tuple(results)


def test_import_registers_everything_and_loads_no_environment():
    code = (
        "import sys, gymnasium, trimtab.envs\n"
        "print(*(id for id in gymnasium.registry if id.startswith('trimtab/')))\n"
        "print(*sys.modules)"
    )
    ids, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert set(ids.split()) == {f"trimtab/{name}-v0" for name in (*LIMITS, "Atari100k")}
    assert not {"jax", "trimtab.envs.base"} & set(modules.split())


@pytest.mark.parametrize(("name", "limit"), LIMITS.items())
def test_step_limit(name, limit):
    assert make(name).spec.max_episode_steps == limit


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_passes_gymnasiums_checker(name, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if name in ADVICE:
            warnings.filterwarnings("ignore", f".*{ADVICE[name]}")
        check_env(make(name, **options).unwrapped)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_seed_a_copy_and_a_pickle_all_repeat_a_run(name, options):
    env = make(name, **options)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(60)]
    env.reset(seed=1)
    first = play(env, actions[:30])
    clones = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    second = play(env, actions[30:])
    for clone in clones:
        assert data_equivalence(play(clone, actions[30:]), second, exact=True)
    env.reset(seed=1)
    assert data_equivalence(play(env, actions), first + second, exact=True)
    assert all(result[0] in env.observation_space for result in first + second)


@pytest.mark.parametrize("name", LIMITS)
def test_runs_in_a_vector_environment(name):
    envs = gym.make_vec(f"trimtab/{name}-v0", 3)
    envs.reset(seed=0)
    for _ in range(5):
        observations, *_ = envs.step(envs.action_space.sample())
        assert observations in envs.observation_space


BAD_CHOICES = [-1, 99, 1.0, "1", None, [0], np.array([0, 1])]
BAD_NUMBERS = [[np.nan], [np.inf], [0.0, 0.0], [[0.0]], [], "1", None, [1j], [[0], 0]]
BAD_HYBRIDS = [0, None, (0,), (0, 1.0), (0, "abc"), (0, ([1.0],)), (0, np.array(1.0))]
BAD_HYBRIDS += [(choice, ([0.0], [0.0], [0.0])) for choice in BAD_CHOICES]
BAD_HYBRIDS += [(1, ([0.0], number, [0.0])) for number in BAD_NUMBERS]
BAD_ACTIONS = {"Pendulum": BAD_NUMBERS, "Platform": BAD_HYBRIDS, "Moving": BAD_HYBRIDS}
BAD_ACTIONS |= dict.fromkeys(["Burgers", "Reactor", "Building"], BAD_NUMBERS)


@pytest.mark.parametrize("name", LIMITS)
def test_an_illegal_action_is_refused_and_changes_nothing(name):
    env, twin = make(name), make(name)
    env.reset(seed=0)
    twin.reset(seed=0)
    for action in BAD_ACTIONS.get(name, BAD_CHOICES):
        with pytest.raises(ContractError, match="^action"):
            env.step(action)
    actions = [env.action_space.sample() for _ in range(12)]
    assert data_equivalence(play(env, actions), play(twin, actions), exact=True)


def test_no_step_outside_an_episode():
    env = make("GridWorld", map="SG").unwrapped
    with pytest.raises(ContractError, match="reset"):
        env.step(1)
    env.reset()
    assert env.step(1)[2]
    with pytest.raises(ContractError, match="reset"):
        env.step(1)


@pytest.mark.parametrize("name", LIMITS)
def test_unknown_options_are_refused(name):
    with pytest.raises(ConfigError, match="gravity: unknown setting"):
        make(name, gravity=1)
    with pytest.raises(ConfigError, match="takes no options"):
        make(name).reset(options={"low": 0})


def test_render_needs_a_mode_that_exists():
    with pytest.warns(UserWarning, match="rgb"), pytest.raises(ConfigError, match="'rgb_array'"):
        make("CartPole", render_mode="rgb_arary")
    env = make("CartPole")
    env.reset()
    with pytest.warns(TrimtabWarning, match="no render_mode"):
        assert env.render() is None


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("GridWorld", 1),
        ("CartPole", 1),
        ("Pendulum", [2.0]),
        ("Platform", (0, (5, 0, 0))),
        ("Moving", (0, (1, 0, ()))),
    ],
)
def test_the_picture_follows_the_state(name, action):
    env = make(name, render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    assert np.array_equal(env.render(), before)
    env.step(action)
    env.step(action)
    after = env.render()
    assert (after.shape, after.dtype) == (before.shape, np.uint8)
    assert not np.array_equal(after, before)
