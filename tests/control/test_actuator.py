"""`baseline`, `max_change` and `ramp`."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import affine, weights
from support.plants import JACKET, SENSORS, SMALL, drive, nsac, sensed

import trimtab as tt
from trimtab.config.config import Config

ALGORITHMS = {
    "nsac": nsac,
    "sac": lambda: tt.SAC(**SMALL),
    "td3": lambda: tt.TD3(**SMALL),
    "ppo": lambda: tt.PPO(hidden=(8,), rollout_size=16, batch_size=16, epochs=1),
}
BOTH = {"baseline": "controller", "max_change": [2.0, 0.5]}


def agent_with(name="td3", **options):
    return tt.Agent(ALGORITHMS[name](), SENSORS, JACKET, seed=0, **options)


def moves_of(actions, length=10):
    """In float64, with each episode's first move from rest."""
    episodes = np.array(actions, float).reshape(-1, length, *np.shape(actions)[1:])
    return np.diff(episodes, axis=1, prepend=280.0)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_correction_starts_at_nothing_and_stays_within_its_scale(name):
    agent, obs = agent_with(name, baseline="controller", residual_scale=0.2), sensed(0, 50)
    np.testing.assert_array_equal(agent.predict(obs), obs["controller"], strict=True)
    np.testing.assert_array_equal(agent.policy().act(obs), obs["controller"], strict=True)
    corrections = drive(agent, range(30)) - [sensed(time)["controller"] for time in range(30)]
    assert 0.1 < np.abs(corrections).max() <= 3.0001
    fresh, obs = agent_with(name, baseline="controller", residual_scale=0.2), sensed(0, 16)
    assert (
        fresh.act(obs) - obs["controller"]
    ).std() < 1.3  # Random warm-up actions would have 1.7.


def test_a_correction_is_learned():
    settings = tt.PPO(hidden=(8,), rollout_size=64, learning_rate=0.01)
    agent = tt.Agent(settings, SENSORS, JACKET, seed=0, baseline="controller")
    for time in range(100):
        correction = agent.act(obs := sensed(time, 16)) - obs["controller"]
        agent.observe(None, -np.square(correction - [2, -1]).sum(axis=-1), terminated=True)
    obs = sensed(0) | {"controller": np.float32([290, 300])}
    np.testing.assert_allclose(agent.predict(obs), [292, 299], atol=0.5)
    assert agent.config["residual_scale"] == 0.3


@pytest.mark.parametrize("name", ["nsac", "ppo"])
@pytest.mark.parametrize("options", [{"max_change": [2.0, 0.5]}, BOTH], ids=["alone", "both"])
def test_no_step_moves_further_than_max_change(name, options):
    agent = agent_with(name, **options)
    explored, policy = drive(agent, range(40), 3), agent.policy()
    assert agent.updates
    played = []
    for time in range(20):
        played.append(policy.act(sensed(time, 3), sample=True))
        if time == 9:
            policy.reset()
    for actions in (explored, played):
        largest = np.abs(moves_of(actions)).max(axis=(0, 1, 2))
        assert (largest <= [2.0, 0.5]).all()
        assert (largest > [1.0, 0.25]).all()


@settings(max_examples=60)
@given(
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.floats(-1e3, 1e3),
    st.floats(0.02, 3),
    st.lists(st.sampled_from([-1.0, 1.0, 0.3]), min_size=1, max_size=8),
)
def test_rounding_never_breaks_the_limit(dtype, low, share, choices):
    space = Box(dtype(low), dtype(low + 2 * abs(low) + 1), (1,), dtype)
    limit = share * (abs(low) + 1)
    problem = Config(observation=Discrete(1), action=space, max_change=limit).problem()
    previous = np.clip(0, space.low, space.high)[None]
    for choice in choices:
        [action] = problem.actuator.action([None, previous], [np.float32([[choice]])])
        assert action[0] in space
        assert abs(float(action[0, 0]) - float(previous[0, 0])) <= limit
        previous = action


def test_the_networks_see_the_previous_action():
    agent, obs = agent_with(max_change=1.0), sensed(0)
    drive(agent, range(20))
    values = [agent.value(obs, previous=[x, x]) for x in (281.0, 282.0)]
    assert values[0] != values[1]
    assert np.abs(agent.predict(obs, previous=[300.0, 290.0]) - [300, 290]).max() <= 1
    with pytest.raises(tt.ContractError, match="previous="):
        agent.predict(obs)
    with pytest.raises(tt.ContractError, match="only an agent with max_change"):
        agent_with().predict(obs, previous=[300.0, 290.0])


def test_a_history_is_played_from_rest_as_a_policy_plays_it():
    agent = agent_with(frame_stack=2, **BOTH)
    drive(agent, range(20))
    policy, history = agent.policy(), sensed(0, 6)
    for time in range(6):
        last = policy.act({key: leaf[time] for key, leaf in history.items()})
    np.testing.assert_allclose(agent.predict(history, history=True), last, rtol=1e-6)


def test_the_store_holds_what_the_plant_was_given(tmp_path):
    agent = agent_with(**BOTH)
    actions = list(drive(agent, range(3)))
    agent.act(sensed(3))
    agent.observe(sensed(4), 0.0, action=(stuck := actions[-1]))
    actions += [stuck, agent.act(sensed(4))]
    assert np.abs(actions[-1] - stuck)[1] <= 0.5
    agent.observe(None, 0.0, terminated=True)
    agent.store.save(tmp_path / "steps.tt")
    for store in (agent.store, tt.Store.load(tmp_path / "steps.tt")):
        assert (store.observation_space, store.action_space) == (SENSORS, JACKET)
        [episode] = store.episodes()
        np.testing.assert_array_equal(episode.actions, actions, strict=False)
    assert agent.store.sample(4).action.shape == (4, 1, 2)
    with pytest.raises(tt.ContractError, match="own store"):
        agent.add_store(agent.store)


def test_the_learner_has_each_steps_previous_action_and_choice_however_it_came():
    acting, adding, copying = (agent_with(max_change=2.0, auto_update=False) for _ in range(3))
    for time, action in enumerate(actions := drive(acting, range(20))):
        reward = action.mean() - 280
        adding.add(sensed(time), action, reward, sensed(time + 1), False, time % 10 == 9)
    copying.add_store(acting.store)
    ours = acting._core.ring
    for ring in (adding._core.ring, copying._core.ring):
        np.testing.assert_array_equal(ring.observations[-1][:22], ours.observations[-1][:22])
        asked = ring.actions[0][ours.completed()]
        np.testing.assert_allclose(295 + 15 * asked, actions, atol=1e-4)
    # The agent itself asked for more than it could get.
    assert np.abs(ours.actions[0][ours.completed()] - asked).max() > 0.5


def test_each_named_stream_has_its_own_previous_action():
    agent = agent_with(max_change=1.0)
    first = agent.act(sensed(0, 2), ids=[7, 3])
    agent.observe(sensed(1, 2), [0.0, 0.0], truncated=[True, False], ids=[7, 3])
    later = {key: leaf[::-1] for key, leaf in sensed(1, 2).items()}
    second = agent.act(later, ids=[3, 7])
    np.testing.assert_array_equal(agent.ramp(0, ids=[3, 7]), [first[1], [280, 280]])
    np.testing.assert_array_equal(agent.ramp(1, ids=7), second[1], strict=True)
    np.testing.assert_array_equal(agent.ramp(1, ids={3, 7}), agent.ramp(1, ids=[*{3, 7}]))


def test_a_nested_action_takes_a_limit_for_each_leaf_and_keeps_its_choices():
    space = Dict(fan=Box(-1, 1, ()), mode=Discrete(3, start=1), valve=Box(-np.inf, np.inf, (2,)))
    agent = tt.Agent(nsac(), Box(0, 1, (1,)), space, seed=0, max_change={"fan": 0.1, "valve": 50})
    fans, valves, modes = [0.0], [np.zeros(2)], set()
    for _ in range(60):
        action = agent.act([0.5])
        assert action in space
        fans.append(action["fan"]), valves.append(action["valve"]), modes.add(action["mode"])
        assert agent.ramp(0.1)["mode"] == action["mode"]
        agent.observe([0.5], 0.0)
    assert 0.05 < np.abs(np.diff(fans)).max() <= 0.1
    assert 25 < np.abs(np.diff(valves, axis=0)).max() <= 50
    assert len(modes) > 1


@pytest.mark.parametrize("name", ["nsac", "ppo"])
def test_a_resumed_run_equals_an_unbroken_one(name, tmp_path):
    agent = agent_with(name, cost_limit=20.0, **BOTH)
    drive(agent, range(25), 3)
    agent.save(tmp_path / "agent.tt")
    resumed, twin = tt.Agent.load(tmp_path / "agent.tt"), copy.deepcopy(agent)
    expected = drive(agent, range(25, 45), 3)
    for other in (resumed, twin):
        np.testing.assert_array_equal(drive(other, range(25, 45), 3), expected)
        np.testing.assert_array_equal(weights(other), weights(agent))
    with pytest.raises(tt.ConfigError, match="max_change"):
        tt.Agent.load(tmp_path / "agent.tt", overrides={"max_change": 5})


@pytest.mark.parametrize("options", [{}, {"max_change": 30.0}], ids=["free", "limited"])
def test_a_ramp_runs_from_the_previous_action_to_the_present_one(options):
    agent = agent_with("sac", **options)
    policy, previous = agent.policy(), {}
    for time in range(4):
        for player in (agent, policy):
            present = player.act(sensed(time), **({"sample": True} if player is policy else {}))
            start = previous.get(player, np.float32([280, 280]))
            np.testing.assert_array_equal(player.ramp(0), start, strict=True)
            np.testing.assert_array_equal(player.ramp(1.0, "smooth"), present, strict=True)
            for shape, weight in {"linear": 0.25, "smooth": 0.0650, "cosine": 0.1464}.items():
                expected = start + weight * (present - start)
                np.testing.assert_allclose(player.ramp(0.25, shape), expected, atol=3e-3)
            previous[player] = present
        agent.observe(sensed(time + 1), 0.0, truncated=time == 1)
        if time == 1:
            policy.reset(), previous.clear()


def test_a_policy_ramps_on_from_one_sample_to_a_batch_of_one():
    policy = agent_with().policy()
    first = policy.act(sensed(0), sample=True)
    policy.act(sensed(1, 1))
    np.testing.assert_array_equal(policy.ramp(0), [first])


def test_a_policy_ramps_from_rest_in_the_streams_that_were_reset():
    policy = agent_with().policy()
    first = policy.act(sensed(0, 2), sample=True)
    policy.reset([1])
    policy.act(sensed(1, 2))
    np.testing.assert_array_equal(policy.ramp(0), [first[0], [280, 280]])
    with pytest.raises(tt.ContractError, match="max_change"):
        policy.ramp(0.5, ids=[0])


@pytest.mark.parametrize("options", [{}, {"max_change": 1.0}], ids=["free", "limited"])
def test_a_ramp_is_refused_without_an_action_or_with_odd_arguments(options):
    agent = agent_with(**options)
    for player in (agent, agent.policy()):
        with pytest.raises(tt.ContractError, match="no present action"):
            player.ramp(0.5)
        player.act(sensed(0))
        for share in (-0.1, 1.1, np.nan, "half", [0.5]):
            with pytest.raises(tt.ContractError, match="share"):
                player.ramp(share)
        with pytest.raises(tt.ContractError, match="Did you mean 'linear'"):
            player.ramp(0.5, "linaer")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"baseline": "controler"}, "baseline.*Did you mean 'controller'"),
        ({"baseline": "heat", "action": Box(0, 1, (3,))}, "baseline.*form of the action"),
        ({"baseline": "heat", "action": Box(0, np.inf, (2,))}, "baseline.*two bounds"),
        ({"baseline": "heat", "action": Discrete(2)}, "baseline.*imitate"),
        ({"baseline": "controller", "critic_only": "controller"}, "baseline.*critic-only"),
        ({"baseline": "controller", "residual_scale": 0}, "residual_scale"),
        ({"baseline": "controller", "algorithm": tt.SAC(components=2)}, "components"),
        ({"baseline": "controller", "algorithm": tt.TD3(actor=affine([[0, 0]] * 4))}, "encoder"),
        ({"residual_scale": 0.5}, "residual_scale.*without a `baseline`"),
        ({"max_change": 0}, "max_change"),
        ({"max_change": [1, np.nan]}, "max_change"),
        ({"max_change": [1, 2, 3]}, r"max_change.*shape \(2,\)"),
        ({"max_change": [[1], [2, 3]]}, "max_change.*rows"),
        ({"max_change": 1e-6}, "max_change.*so small"),
        ({"max_change": 1, "action": Discrete(2)}, "max_change.*real numbers"),
        ({"max_change": [1, 1], "action": Tuple([JACKET] * 2)}, "max_change.*a dict"),
        ({"max_change": {0: 1}, "action": Tuple([JACKET] * 2)}, "max_change.*has none"),
        ({"max_change": 1, "algorithm": tt.TD3(critic=affine([[0]] * 6))}, "previous action"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(changes, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent.from_config({"observation": SENSORS, "action": JACKET} | changes)


def test_limits_are_written_in_the_files_own_axis_order():
    data = {"observation": {"shape": [1]}, "action": {"shape": [3, 2], "low": 0, "high": 9}}
    config = Config.parse(data | {"order": "fortran", "max_change": [[1, 2], [3, 4], [5, 6]]})
    assert config.max_change == config.resolve().max_change == [[1, 3, 5], [2, 4, 6]]


def test_a_team_refuses_them():
    spaces = {"a": SENSORS}, {"a": JACKET}
    config = tt.Team(tt.PPO(), *spaces).config
    with pytest.raises(tt.ConfigError, match=r"max_change.*one agent"):
        tt.Team.from_config(config | {"max_change": 1.0})


def test_a_compiled_environment_is_held_to_the_limit_too():
    spaces = Box(-np.inf, np.inf, (3,)), Box(-2, 2, (1,))
    agent = tt.Agent(tt.SAC(learning_starts=10_000), *spaces, seed=0, max_change=0.1)
    tt.train(agent, "trimtab/Pendulum-v0", 30)
    [episode] = agent.store.episodes()
    assert 0 < np.abs(np.diff(episode.actions[:, 0], prepend=0)).max() <= 0.1
