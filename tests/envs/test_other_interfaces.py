"""Wrapped, batched and outdated environments, through the public calls."""

import sys
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from support.counting_envs import MODES, Counter, MaskedCounter, vector

import trimtab as tt
from trimtab.jobs.collecting import collect
from trimtab.jobs.experiment import Experiment

SAME_STEP, COUNT = AutoresetMode.SAME_STEP, Counter().observation_space


def idle(observed=COUNT, acted=None, **options):
    """It never learns, so that only `act` is compiled."""
    dqn = tt.DQN(hidden=[4], learning_starts=900, buffer_size=1000)
    return tt.Agent(dqn, observed, acted or Discrete(3), seed=0, **options)


def stored(env, steps):
    tt.train(agent := idle(), env, steps)
    return [episode.observations[:, 0].tolist() for episode in agent.store.episodes()]


class Changed(VectorWrapper):
    def __init__(self, env, change, finals):
        super().__init__(env)
        self.change, self.finals = change, finals

    def step(self, actions):
        obs, *outcome, info = self.env.step(actions)
        for stream in np.flatnonzero(info.get("_final_obs", []) * self.finals):
            info["final_obs"][stream] = self.change(info["final_obs"][stream])
        return self.change(obs), *outcome, info


@pytest.mark.parametrize("change", [lambda x: 10 * x, lambda x: np.multiply(x, 10, out=x)])
def test_a_wrapper_must_change_final_observations_too(change):
    assert stored(Changed(vector(SAME_STEP, [3]), change, True), 3) == [[0, 10, 20, 30]]
    env = wrappers.vector.DictInfoToList(Changed(vector(SAME_STEP, [3]), change, False))
    for call in (tt.train, tt.evaluate):
        with pytest.raises(tt.ContractError, match=r'but not info\["final_obs"\]'):
            call(idle(), env, 3)
    assert "step" not in vars(env.unwrapped)


def test_a_wrapper_may_leave_a_final_observation_at_its_value():
    env = Changed(vector(SAME_STEP, [3]), lambda x: np.where(x == 1, 2, x), True)
    assert stored(env, 3) == [[0, 2, 2, 3]]


@pytest.mark.parametrize("mode", MODES)
def test_infos_as_a_list(mode):
    assert stored(wrappers.vector.DictInfoToList(vector(mode, [2, 2])), 8) == [[0, 1, 2]] * 4
    masked = wrappers.vector.DictInfoToList(vector(mode, [4, 5], MaskedCounter))
    assert tt.evaluate(idle(mask="action_mask"), masked, 2).returns.tolist() == [4, 5]


def normalized(length=4):
    return wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(Counter(length)))


@pytest.mark.parametrize("mode", [None, *MODES, "outside"])
def test_returns_are_those_recorded_before_rewards_were_scaled(mode):
    if mode == "outside":
        recorded = wrappers.vector.RecordEpisodeStatistics(vector(MODES[0], [4, 5]))
        env = wrappers.vector.NormalizeReward(recorded)
    else:
        env = normalized() if mode is None else vector(mode, [4, 5], normalized)
    [report] = tt.train(agent := idle(), env, 20, every=20)
    assert report.returns.tolist() == report.lengths.tolist() != []
    assert next(iter(agent.store.episodes())).rewards.sum() != 4
    for max_steps in (None, 3):
        result = tt.evaluate(agent, env, 2, max_steps=max_steps)
        assert result.returns.tolist() == result.lengths.tolist()


@pytest.mark.parametrize("episode", [7, {"r": None}, {"r": np.nan}, {"r": [1, 2]}, {"id": "a"}])
def test_an_environments_own_episode_key_is_passed_over(episode):
    env = Counter(3)
    env.info = lambda: {"episode": episode}
    assert tt.evaluate(idle(), env, 1).returns.tolist() == [3]


def test_rewards_that_make_no_array_are_refused():
    env = wrappers.TransformReward(Counter(3), lambda reward: (reward, [0, 1]))
    with pytest.raises(tt.ContractError, match="reward: this tuple does not make a regular array"):
        tt.evaluate(idle(), env, 1)


class Gears(Counter):
    def __init__(self, length=3, mask=([0, 1], [0, 1, 0])):
        super().__init__(length)
        self.action_space, self.mask = MultiDiscrete([2, 3]), mask
        if isinstance(mask, dict):
            self.action_space = Dict(b=Discrete(3), a=Discrete(2))

    def info(self):
        return {"action_mask": self.mask}

    def step(self, action):
        assert list(action.values() if isinstance(action, dict) else action) == [1, 1]
        return super().step(action)


@pytest.mark.parametrize("mask", [([0, 1], [0, 1, 0]), {"b": np.int8([0, 1, 0]), "a": [0, 1]}])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_mask_for_each_choice(mode, mask):
    env = Gears(mask=mask) if mode is None else vector(mode, [2, 3], Gears, mask=mask)
    acted = Gears(mask=mask).action_space
    agent = tt.Agent(tt.PPO(hidden=[4]), COUNT, acted, mask="action_mask", seed=0)
    assert tt.train(agent, env, 12)[-1].steps == 12


@pytest.mark.parametrize(
    ("acted", "mask"),
    [
        (Tuple([Discrete(2), Box(0, 1), Discrete(3)]), (None, None, [0, 1, 0])),
        (Dict(a=Discrete(2), b=Discrete(3)), {"a": None, "b": [0, 1, 0]}),
    ],
)
def test_a_part_that_is_none_allows_everything(acted, mask):
    env = Gears(mask=mask)
    env.action_space = acted
    assert tt.with_action_mask(env).reset()[0]["action_mask"].tolist() == [1, 1, 0, 1, 0]


def test_a_mask_with_other_keys_than_the_action_is_refused():
    with pytest.raises(tt.ContractError, match=r"action_mask: has the unknown keys \['c'\]"):
        tt.with_action_mask(Gears(mask={"c": [0, 1], "b": [0, 1, 0]})).reset()


def test_masks_in_the_wrong_order_are_refused():
    with pytest.raises(tt.ContractError, match=r"sizes \[2, 3\].*got \[3, 2\]"):
        tt.with_action_mask(Gears(mask=([0, 1, 0], [0, 1]))).reset()


class Simulator(gym.Env):
    """Two counters in one array, which restart themselves unless told not to."""

    num_envs = 2

    def __init__(self, lengths=(2, 3), finals=None, terminates=False, restarts=True):
        self.observation_space, self.action_space = Box(0, np.inf, (2, 1)), MultiDiscrete([3, 3])
        self.lengths, self.finals = np.array(lengths), finals
        self.terminates, self.restarts = terminates, restarts

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros((2, 1), np.float32)
        return self.count, {}

    def step(self, action):
        assert np.asarray(action) in self.action_space
        self.count += 1
        ended = self.count[:, 0] >= self.lengths
        info = {self.finals: self.count.copy()} if self.finals else {}
        self.count[ended & self.restarts] = 0
        flags = ended & self.terminates, ended & (not self.terminates)
        return self.count, np.ones(2), *flags, info


@pytest.mark.parametrize("finals", ["final_obs", "final_observation"])
def test_one_environment_of_many_copies(finals):
    env = Simulator(finals=finals)
    assert sorted(stored(env, 12)) == [[0, 1, 2]] * 3 + [[0, 1, 2, 3]] * 2
    assert tt.evaluate(idle(), env, 3).returns.tolist() == [2, 3, 2]


def test_the_command_takes_one_copys_spaces_from_it(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Many-v0", Simulator, kwargs={"finals": "final_obs"})
    spec.disable_env_checker = True
    monkeypatch.setitem(gym.registry, "Many-v0", spec)
    settings = {
        "algorithm": {"name": "dqn", "hidden": []},
        "run": {"steps": 12, "eval_episodes": 3},
    }
    experiment = Experiment("Many-v0", settings)
    assert list(experiment.train())[-1].episodes == 5
    assert experiment.agent.observation_space.shape == (1,)
    assert experiment.evaluate().returns.tolist() == [2, 3, 2]
    with pytest.raises(tt.ConfigError, match="steps many copies at once"):
        collect("Many-v0", 4, env_options={})


@pytest.mark.parametrize("restarts", [True, False])
def test_copies_that_terminate_together_need_no_final_observation(restarts):
    env = Simulator((2, 2), terminates=True, restarts=restarts)
    assert [seen[:-1] for seen in stored(env, 8)] == [[0, 1]] * 4


def restarting(lengths, **options):
    env = Simulator(lengths, **options)
    env.metadata = {"autoreset_mode": SAME_STEP}
    return env


def test_a_simulator_that_does_not_say_when_it_restarts_is_asked_to():
    with pytest.warns(tt.TrimtabWarning, match="taken to restart within that step"):
        assert len(stored(Simulator(terminates=True), 12)) == 5


@pytest.mark.parametrize("mask", [None, "action_mask"])
def test_an_episode_with_no_final_observation_is_cut_off_at_the_last_one_seen(mask):
    env, agent = restarting((3, 4)), idle(mask=mask)
    env.action_masks = lambda: np.ones((2, 3), bool)
    with pytest.warns(tt.TrimtabWarning, match="cut off before its last step") as caught:
        [report] = tt.train(agent, env, 12, every=12)
    episodes = agent.store.episodes()
    seen = [(e.observations["observation"] if mask else e.observations) for e in episodes]
    assert sorted(x[:, 0].tolist() for x in seen) == [[0, 1, 2]] * 3 + [[0, 1, 2, 3]] * 2
    assert all(e.truncations[-1] and not e.terminations.any() for e in episodes)
    assert (agent.steps, report.steps, len(caught)) == (12, 12, 1)
    assert report.returns.tolist() == report.lengths.tolist() == [3, 4, 3]
    assert tt.evaluate(agent, env, 2).returns.tolist() == [3, 4]


@pytest.mark.filterwarnings("ignore:.*cut off before its last step")
@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 1)])
def test_a_run_makes_up_for_the_steps_that_were_not_seen(lengths):
    agent = idle()
    for steps in range(1, 8):
        before = agent.steps
        tt.train(agent, restarting(lengths), steps)
        assert agent.steps == len(agent.store) == before + steps
    assert all((np.diff(e.observations[:, 0]) == 1).all() for e in agent.store.episodes())


@pytest.mark.filterwarnings("ignore:.*cut off before its last step")
def test_a_run_that_can_store_nothing_is_refused():
    with pytest.raises(tt.ContractError, match=r'nothing to store.*info\["final_obs"\]'):
        tt.train(idle(), restarting((1, 1)), 4)


def test_workers_that_overwrite_a_final_observation_store_no_false_step():
    workers = partial(AsyncVectorEnv, context="spawn")  # A fork of JAX can deadlock.
    env = vector(SAME_STEP, [3], vectoriser=workers)
    with pytest.warns(tt.TrimtabWarning, match="reuses one array"):
        assert stored(env, 4) == [[0, 1, 2]] * 2
    env.close()
    for scale, expected in [(1, [0, 1, 2, 3]), (0, [0] * 4)]:
        fresh = partial(
            wrappers.TransformObservation, Counter(3), partial(np.multiply, scale), None
        )
        env = workers([fresh], autoreset_mode=SAME_STEP)
        assert stored(env, 6) == [expected] * 2
        env.close()


def test_an_agent_for_the_batched_spaces_is_told_those_of_one_copy():
    env = Simulator()
    agent = tt.Agent(tt.PPO(hidden=[4]), env.observation_space, env.action_space)
    with pytest.raises(tt.ConfigError, match=r"one copy: Box\(0.0, inf, \(1,\).* Discrete\(3\)"):
        tt.train(agent, env, 1)


class Tensor:
    """As a PyTorch tensor on a GPU, it gives its values only when forced."""

    def __init__(self, values, device="cuda:0"):
        self._values, self.device = np.array(values), device

    def numpy(self, *, force):
        return self._values


def test_an_environment_of_tensors_gets_tensors_on_its_device(monkeypatch):
    class OnGpu(VectorWrapper):
        def reset(self, **arguments):
            obs, info = self.env.reset(**arguments)
            return Tensor(obs), info

        def step(self, actions):
            assert actions.device == "cuda:0"
            *arrays, info = self.env.step(actions.numpy(force=True))
            return *map(Tensor, arrays), info

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, tensor=Tensor))
    for mode in MODES:
        assert sorted(stored(OnGpu(vector(mode, [2, 2])), 8)) == [[0, 1, 2]] * 4


def with_method(name, method):
    return type("Old", (Counter,), {name: method})


OUTDATED = {
    "bare-reset": ("reset", lambda self, seed=None, options=None: self.count),
    "bare-pair": ("reset", lambda self, seed=None, options=None: np.zeros(2)),
    "no-seed": ("reset", lambda self: (self.count, {})),
    "four-values": ("step", lambda self, action: (self.count, 1.0, False, {})),
    "none": ("step", lambda self, action: None),
    "no-step": ("step", gym.Env.step),
}
WRAPPINGS = {
    "bare": lambda kind: kind(),
    "made": lambda kind: gym.make(gym.envs.registration.EnvSpec("Old-v0", kind, None, False, 9)),
    "wrapped": lambda kind: wrappers.TransformObservation(kind(), np.array, None),
    "vector": lambda kind: SyncVectorEnv([kind]),
}


@pytest.mark.filterwarnings("ignore:.*(WARN|DEPRECATE)")
@pytest.mark.parametrize("wrap", WRAPPINGS)
@pytest.mark.parametrize("fault", OUTDATED)
def test_an_outdated_interface_is_named(fault, wrap):
    name, method = OUTDATED[fault]
    with pytest.raises(tt.ContractError, match=f"the environment's {name} must"):
        tt.train(idle(), WRAPPINGS[wrap](with_method(name, method)), 2)


def test_an_environments_own_error_stays_its_own():
    def step(self, action):
        _, _ = self.count

    with pytest.raises(ValueError, match="^not enough values to unpack"):
        tt.train(idle(), wrappers.TimeLimit(with_method("step", step)(), 9), 2)


def of_old_gym(module):
    return type("Discrete", (), {"__module__": module})()


class OldSpace(Counter):
    metadata: ClassVar = {}

    def __init__(self):
        super().__init__()
        self.action_space = of_old_gym("gym.spaces.discrete")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Counter, "Call it to make one"),
        (gym.Env(), "has no observation_space"),
        (of_old_gym("gym.core"), "old `gym` package.*Shimmy"),
        (OldSpace(), "old `gym` package.*gymnasium.spaces"),
        ([Counter()], "use gymnasium.vector.SyncVectorEnv"),
        (SimpleNamespace(step=None), "subclass of gymnasium.Env"),
        (None, "got None"),
    ],
)
def test_what_is_no_environment_gets_its_cure(env, message):
    agent = idle()
    for call in (tt.train, tt.run, tt.evaluate, lambda _, env, __: tt.with_action_mask(env)):
        with pytest.raises(tt.ConfigError, match=message):
            call(agent, env, 1)


def test_a_space_of_the_old_gym_gets_its_cure():
    with pytest.raises(tt.ConfigError, match="action: .*old `gym` package"):
        idle(acted=of_old_gym("gym.spaces.discrete"))


@pytest.mark.parametrize(
    ("nest", "space", "deepest"),
    [
        (lambda inner: Dict(a=inner), Discrete(2), 98),
        (lambda inner: Dict(a=inner), MultiDiscrete([[2]]), 97),
        (lambda inner: Tuple([inner]), Discrete(2), 98),
        (lambda inner: Dict({0: inner}), Discrete(2), 65),
    ],
)
def test_the_deepest_space_that_is_taken_can_be_saved(nest, space, deepest, tmp_path):
    for _ in range(deepest):
        space = nest(space)
    tt.Agent(tt.QLearning(), space, Discrete(2)).save(tmp_path / "deep.tt")
    assert tt.Agent.load(tmp_path / "deep.tt").observation_space == space
    with pytest.raises(tt.ConfigError, match="nests too deeply .* about 98 levels, or 65"):
        tt.Agent(tt.QLearning(), nest(space), Discrete(2))
    with pytest.raises(tt.ConfigError, match="nests too deeply"):
        tt.Team(tt.QLearning(), {"a": space}, {"a": Discrete(2)}, critic="independent")


def test_only_a_call_that_can_end_an_episode_is_advised_to():
    agent = idle()
    with pytest.raises(tt.ContractError, match=r"which is not finite\.$"):
        agent.predict([np.nan])
    agent.act([0.0])
    with pytest.raises(tt.ContractError, match="terminated=True"):
        agent.observe([np.nan], 0.0)


def test_an_agent_is_told_that_an_id_is_for_a_team():
    with pytest.raises(tt.ConfigError, match=r"many agents, which needs a tt\.Team"):
        tt.train(idle(), "classic/rps-v2", 1)
