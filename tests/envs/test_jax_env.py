import copy
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env
from support import fake_gymnax
from support.pure_envs import LINE, walk, walk_reset, walk_step

import trimtab as tt
from trimtab.envs.adapters import adapt, make_env, make_vector_env, open_env
from trimtab.envs.adapters.pure import PureAdapter
from trimtab.envs.cartpole import CartPole
from trimtab.envs.jax_env import as_jax_env, in_python


@pytest.fixture(scope="module")
def env():
    return walk()


def test_it_is_a_gymnasium_environment_of_one_copy(env):
    check_env(env, skip_render_check=True)
    (start, _), _ = env.reset(seed=0)
    outcomes = [env.step(0)[:4] for _ in range(5)]
    assert [obs.tolist() for obs, *_ in outcomes] == [[start + n, n] for n in range(1, 6)]
    assert outcomes[-1][1:] == ((start + 5) / 4, False, True)
    with pytest.raises(tt.ContractError, match="no episode is running"):
        env.step(0)
    env.reset()
    with pytest.raises(tt.ContractError, match="action: got 2, outside the range"):
        env.step(2)
    assert copy.deepcopy(env).step(1)[1] == env.step(1)[1]


def returning(**changes):
    """`walk_step`, with some of what it returns changed."""

    def step(key, state, action):
        names = "state", "obs", "reward", "terminated", "truncated"
        return tuple(
            (dict(zip(names, walk_step(key, state, action), strict=True)) | changes).values()
        )

    return {"step": step}


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (
            {"reset": lambda key: jnp.zeros(2)},
            r"reset: expected it to return \(state, obs.*one val",
        ),
        ({"step": lambda *given: walk_step(*given)[:4]}, r"terminated, truncated\), got 4 values"),
        (returning(obs=jnp.zeros(3)), r"step: observation: expected shape \(2,\), got \(3,\)"),
        (returning(obs={"x": 1}), "step: observation: expected an array, got a dict"),
        (returning(obs=jnp.zeros(2, "complex64")), "expected float32, got complex64"),
        (returning(reward=jnp.zeros(1)), r"reward: expected one real number.*shape \(1,\)"),
        (returning(truncated={}), "truncated: expected numbers, got a dict. It must return"),
        (returning(truncated=None), "truncated: expected numbers, got None"),
        (returning(state=jnp.zeros(3)), r"state as float32 of shape \(3,\).*keeps its shape"),
        (returning(state={"x": jnp.zeros(2)}), "it returns the state as .* and reset as"),
        (returning(state="left"), "step: state: expected numbers, got a str"),
        ({"step": lambda key, state, action: 1 if action else 0}, "step: it does not run under"),
        ({"step": lambda key, state, action: np.sin(state)}, "step: it does not run under"),
    ],
)
def test_wrong_functions_are_refused_when_it_is_built(functions, message):
    with pytest.raises(tt.ContractError, match=message):
        walk(**functions)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: walk(num_envs=0), "num_envs: "),
        (lambda: walk(max_episode_steps=2.5), "max_episode_steps: "),
        (lambda: walk(reset="trimtab/Pendulum-v0"), "reset: expected a function.*JaxEnv.make"),
        (lambda: tt.JaxEnv(walk_reset, walk_step, LINE, 2), "action: 2 is not a space"),
        (lambda: tt.JaxEnv.make("Pendulum-v1"), "not written in JAX.*trimtab/Pendulum-v0"),
        (lambda: tt.JaxEnv.make("trimtab/Pendulm-v0"), "Did you mean 'trimtab/Pendulum-v0'"),
        (lambda: tt.JaxEnv.from_gymnax(CartPole()), "expected a gymnax environment"),
        (lambda: tt.JaxEnv.from_gymnax(fake_gymnax.Count), "Call it to make one"),
        (lambda: tt.JaxEnv.from_gymnax(fake_gymnax.Count(), {"goal": 1}), "params: expected"),
        (lambda: walk(num_envs=10**12), "num_envs: .*16,?777,?216"),
        (lambda: walk(reset=walk_step), r"reset: it is called as reset\(key\)"),
        (lambda: walk(step=lambda state, action: 0), r"called as step\(key, state, action\)"),
    ],
)
def test_wrong_arguments_are_refused(build, message):
    with pytest.raises(tt.ConfigError, match=message):
        build()


def test_a_state_may_start_as_a_whole_number_and_each_step_and_copy_has_its_own_key():
    def step(key, state, action):
        return state + 0.5, state + 0.5, jax.random.key_data(key)[0] % 2**20, False, False

    env = tt.JaxEnv(lambda key: (0, 0), step, Box(0, 9, ()), Discrete(1), num_envs=3)
    rewards = []
    with adapt(env, env.observation_space, env.action_space) as adapter:
        for seed in (0, 0, 1):
            adapter.reset(seed)
            for _ in range(2):
                rewards += adapter.step(np.zeros(3, int), 3)[1].tolist()
                adapter.advance()
            assert adapter.observation.tolist() == [1, 1, 1]
    assert rewards[:6] == rewards[6:12]
    assert len(set(rewards)) == 12


def test_only_what_is_sure_to_behave_the_same_is_compiled():
    class Heavier(CartPole):
        pass

    name = "trimtab/CartPole-v0"
    found = as_jax_env(gym.make_vec(name, 3, max_episode_steps=9))
    assert (found.num_envs, found.max_episode_steps) == (3, 9)
    assert as_jax_env(gym.make(name)).max_episode_steps == 500
    assert as_jax_env(CartPole()).max_episode_steps is None
    assert make_vector_env(name, {}, 10_000).num_envs == 10_000
    filmed = gym.make(name)
    filmed.step = lambda action: None
    uneven = gym.vector.SyncVectorEnv([CartPole, lambda: gym.make(name)])
    wrapped = gym.wrappers.ClipReward(gym.make(name), 0, 0.5)
    for other in (Heavier(), filmed, uneven, wrapped, gym.make("CartPole-v1")):
        assert as_jax_env(other) is None


def test_one_built_in_copy_takes_its_single_steps_in_python(env):
    plain = in_python(tt.JaxEnv.make("trimtab/CartPole-v0", max_episode_steps=2))
    plain.reset(seed=0)
    assert type(plain.unwrapped) is CartPole
    assert [plain.step(0)[3] for _ in range(2)] == [False, True]
    assert in_python(env) is env


def test_a_registered_one_takes_copies_and_a_shorter_limit():
    gym.register("JaxWalk-v0", lambda **options: walk(**options), max_episode_steps=3)
    try:
        copies = make_vector_env("JaxWalk-v0", {}, 4)
        wrapped = gym.Wrapper(make_env("JaxWalk-v0", {"num_envs": 4}))
    finally:
        del gym.registry["JaxWalk-v0"]
    assert (type(copies), copies.num_envs, copies.max_episode_steps) == (tt.JaxEnv, 4, 3)
    with (
        pytest.warns(tt.TrimtabWarning, match="Wrapper must see each step, so one copy"),
        adapt(wrapped, LINE, Discrete(2), pure=True) as adapter,
    ):
        assert not isinstance(adapter, PureAdapter)


def ending(env, actions):
    """The last step's observation, reward and flags."""
    env.reset(seed=0)
    obs, *outcome, _ = [env.step(action) for action in actions][-1]
    return obs.tolist(), *outcome


@pytest.mark.parametrize(
    ("source", "reward"),
    [
        (fake_gymnax.Count(), 1),
        (fake_gymnax.Doubled(fake_gymnax.Count()), 2),
    ],
)
def test_gymnax_gives_its_final_observation_and_its_limit_truncates(source, reward):
    env = tt.JaxEnv.from_gymnax(source, fake_gymnax.Params(max_steps_in_episode=4, goal=2))
    assert env.observation_space == Box(0, np.array([9, 1], np.float32))
    assert ending(env, [0, 0, 0, 1]) == ([1, 1], reward, False, True)
    assert ending(env, [1, 1]) == ([2, 0.5], reward, True, False)
    assert ending(env, [0, 0, 1, 1])[:3] == ([2, 1], reward, True)


def test_gymnax_before_1_is_refused():
    with pytest.raises(tt.ConfigError, match="before 1.0. Upgrade"):
        tt.JaxEnv.from_gymnax(SimpleNamespace(step_env=None))


def test_gymnax_by_its_id_or_as_it_was_made(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", fake_gymnax)
    env = make_env("gymnax/Count-v0", {"start": 1, "goal": 9, "max_episode_steps": 2})
    assert ending(env, [1, 1]) == ([3, 1], 1, False, True)
    with open_env(fake_gymnax.make("Count-v0")) as opened:
        assert isinstance(opened, tt.JaxEnv)
    with pytest.raises(tt.ConfigError, match="Did you mean 'Count-v0'"):
        make_env("gymnax/count")
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(tt.ConfigError, match="needs something that is not installed"):
        make_env("gymnax/Count-v0")


ON_A_SECOND_DEVICE = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
import gymnasium as gym
import trimtab as tt
from gymnasium.spaces import Box, Discrete
from trimtab.engines.xla.simulation import Simulator

def step(self, world, action, step=Simulator.step):
    world, outcome = step(self, world, action)
    seen.update(device.id for device in world.age.devices())
    return world, outcome

Simulator.step, spaces = step, (Box(0, 1, ()), Discrete(2))
env = tt.JaxEnv(lambda key: (0, 0), lambda *_: (0, 0, 1, True, False), *spaces, num_envs=2)
agent = tt.Agent(tt.PPO(hidden=[2]), *spaces, device="cpu:1")
for env.num_envs, wrap in ((2, lambda env: env), (1, gym.Wrapper)):
    seen = set()
    tt.evaluate(agent.policy(), wrap(env), 1)
    print(*seen)
"""


def test_evaluation_steps_it_on_the_agents_device():
    assert subprocess.check_output([sys.executable, "-c", ON_A_SECOND_DEVICE]).split() == [b"1"] * 2


def test_the_real_gymnax_agrees_with_gymnasium():
    pytest.importorskip("gymnax")
    env, real = make_env("gymnax/CartPole-v1", {"max_episode_steps": 12}), gym.make("CartPole-v1")
    for actions, flags in (([0, 1] * 6, [False, True]), ([1] * 12, [True, False])):
        real.reset()
        real.unwrapped.state = env.reset(seed=0)[0].astype(float)
        for action in actions:
            obs, reward, *ended, _ = env.step(action)
            expected, *outcome, _, _ = real.step(action)
            np.testing.assert_allclose(obs, expected, atol=1e-5)
            assert [reward, ended[0]] == outcome
            if any(ended):
                break
        assert ended == flags
