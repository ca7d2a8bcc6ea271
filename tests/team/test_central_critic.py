"""What the critic is given, and what the actor is not."""

from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from support.games import SAMPLES, SMALL_PPO, STRUCTURES, RecordingCritic, Relay
from support.networks import UNSCALED

import trimtab as tt
from trimtab.algorithms import registry
from trimtab.export.exporting import export_policy

CLOCK, PUSH = Box(0, 99, (2,)), Box(-1, 1, (1,))
RIVALS = ("rival_0", "rival_1")


@pytest.fixture(autouse=True)
def _fresh_records():
    STRUCTURES.clear()
    SAMPLES.clear()


def rivals(algorithm, policies="roles", **options):
    spaces = dict.fromkeys(RIVALS, CLOCK), dict.fromkeys(RIVALS, PUSH)
    return tt.Team(algorithm, *spaces, policies=policies, seed=0, **options, **UNSCALED)


def at(time):
    return {agent: np.array([time, i], np.float32) for i, agent in enumerate(RIVALS)}


def seen_by_critic():
    """Time, the agent, its own action and its rival's. Rows that only pad a batch have time 0."""
    for obs, action in SAMPLES:
        (time, me), rival = obs["own"].astype(int), obs["others"]["rival"]
        if time:
            assert rival["observation"].tolist() == [[time, 1 - me]]
            assert rival["alive"].tolist() == [1]
            yield time, me, action, rival["action"][0]
    SAMPLES.clear()


def test_one_structure_and_the_action_that_was_taken(tmp_path):
    ppo = SMALL_PPO.replace(critic=RecordingCritic, initial_sigma=0.1)
    team = rivals(ppo, others_actions=True, state_space=Discrete(3))
    traces, taken, checked, bootstraps = [len(STRUCTURES)], {}, set(), set()

    def play(team, times):
        for time in times:
            taken[time] = team.act(at(time), state=1)
            cut = time % 10 == 5
            team.observe(at(time + 1), 1.0, truncated=cut, state=1)
            for when, me, _, theirs in seen_by_critic():
                if when in taken:
                    assert theirs == taken[when][RIVALS[1 - me]]
                    checked.add((when, me))
                else:
                    assert theirs != 0  # Drawn from a Gaussian, where a blank is exactly 0.
                    bootstraps.add(when)
        traces.append(len(STRUCTURES))

    first, second = [*range(1, 6), *range(11, 16)], [*range(21, 26), 31]
    play(team, first)
    team.save(tmp_path / "team.tt")
    team = tt.Team.load(tmp_path / "team.tt", allow_code=True)
    play(team, second)
    assert checked == {(time, me) for time in first + second for me in (0, 1)}
    assert bootstraps == {6, 14, 16, 26, 32}  # Time limits, and the ends of rollouts.

    team.value(at(50), state=2)
    greedy = team.predict(at(50))
    assert [row[3] for row in seen_by_critic()] == [greedy["rival_1"], greedy["rival_0"]]
    assert 0 < traces[0] < traces[1] < traces[2] < len(STRUCTURES)
    others = {"observation": "float32[1, 2]", "alive": "float32[1]", "action": "float32[1, 1]"}
    expected = {"own": "float32[2]", "others": {"rival": others}, "state": "float32[3]"}
    assert all(structure == expected for structure in STRUCTURES)


@pytest.mark.parametrize("policies", ["roles", None])
def test_replay_pairs_taken_actions_and_bootstraps_from_the_policies(policies):
    sizes = {"batch_size": 8, "learning_starts": 8, "buffer_size": 12}
    team = rivals(tt.DDPG(hidden=[4], critic=RecordingCritic, learning_rate=0.0, **sizes), policies)
    taken = {}
    for time in range(1, 13):
        taken[time] = team.act(at(time))
        team.observe(at(time + 1), 1.0)
    greedy = {time: team.predict(at(time)) for time in range(1, 14)}
    kinds = []
    for time, me, own, theirs in seen_by_critic():
        agent, rival = RIVALS[me], RIVALS[1 - me]
        replayed = time in taken and np.allclose(theirs, taken[time][rival])
        if time in taken and np.allclose(own, taken[time][agent]):
            assert replayed
        elif not replayed:
            assert theirs == pytest.approx(greedy[time][rival], rel=1e-4)
            assert theirs != 0
        kinds.append(replayed)
    # Each draw gives a Q to fit, a Q for the actor to climb, and a bootstrap.
    assert kinds.count(True) == 2 * kinds.count(False) > 0

    team.value(at(20), {"rival_0": [0.25], "rival_1": [0.5]})
    assert [row[2:] for row in seen_by_critic()] == [(0.25, 0.5), (0.5, 0.25)]


def test_the_critic_sees_who_is_alive():
    ppo = SMALL_PPO.replace(critic=RecordingCritic, rollout_size=8)
    team = tt.Team.for_env(ppo, Relay(), state=True, policies="roles", seed=0, **UNSCALED)
    tt.train(team, Relay(), 4)
    present = {0: {0, 1}, 1: {0, 1}, 2: {1, 2}, 3: {1, 2}, 4: {1, 2}}
    frames = set()
    for obs, _ in SAMPLES:
        (time, me), others = obs["own"]["observation"].astype(int), obs["others"]["runner"]
        if others["alive"].any():
            frames.add((time, me))
            rest = [i for i in range(4) if i != me]
            assert others["alive"].tolist() == [i in present[time] for i in rest]
            shown = [[time, i] if i in present[time] else [0, 0] for i in rest]
            assert others["observation"]["observation"].tolist() == shown
            assert obs["state"] == time
    assert frames == {(time, me) for time, agents in present.items() for me in agents}


def test_critic_only_input_never_changes_an_action():
    answers = []
    for rival, state in [(0, 0), (77, 2)]:
        team = rivals(SMALL_PPO, state_space=Discrete(3))
        obs = at(1) | {"rival_1": np.array([rival, 1], np.float32)}
        answers.append((team.act(obs, state=state), team.value(obs, state=state)))
    (action, value), (other_action, other_value) = answers
    assert action["rival_0"] == other_action["rival_0"]
    assert value["rival_0"] != other_value["rival_0"]


class OwnActor(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, key, observation_space):
        assert observation_space == CLOCK
        self.layer = eqx.nn.Linear(2, 1, key=key)

    def __call__(self, obs):
        return jax.nn.tanh(self.layer(obs))


def test_an_actor_of_ones_own_gets_the_bare_observation():
    team = rivals(SMALL_PPO.replace(actor=OwnActor))
    assert team.policy("rival_1").act(at(1)["rival_1"]) == team.predict(at(1))["rival_1"]


def test_an_algorithm_of_ones_own_gets_a_central_critic(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_outside", {})
    file = Path(__file__).parents[2] / "examples/algorithms/simple_policy.py"
    team = rivals({"name": f"{file}:SimplePolicy", "hidden": 4, "rollout_size": 4, "batch_size": 4})
    for time in (1, 2):
        team.act(at(time))
        team.observe(at(time + 1), 1.0)
    assert team.updates == 4
    moved = at(1) | {"rival_1": np.float32([77, 1])}
    assert team.value(at(1))["rival_0"] != team.value(moved)["rival_0"]
    team.policy("rival_0").save(tmp_path / "alone.tt")
    alone = tt.Policy.load(tmp_path / "alone.tt")
    assert alone.act(moved["rival_0"]) == pytest.approx(team.predict(moved)["rival_0"])


def test_an_actor_runs_saves_and_exports_alone(tmp_path):
    observed = Dict(a=Box(-9, 9, (2,)), b=Tuple([Discrete(3, start=1), MultiDiscrete([2, 3])]))
    observed.seed(0)
    team = tt.Team(
        SMALL_PPO,
        dict.fromkeys((0, 1), observed),
        dict.fromkeys((0, 1), PUSH),
        encoder={"a": tt.encoders.MLP(hidden=[3])},
        critic_encoder={"others/agent/observation": tt.encoders.MLP(hidden=[3])},
        normalize_observations=True,
        others_actions=True,
        frame_stack=2,
        seed=0,
    )
    obs = {agent: observed.sample() for agent in (0, 1)}
    for _ in range(16):
        team.act(obs)
        team.observe(obs := {agent: observed.sample() for agent in (0, 1)}, {0: 1.0, 1: -1.0})
    assert team.updates == 2
    team.policy(1).save(tmp_path / "alone.tt")
    alone = tt.Policy.load(tmp_path / "alone.tt")
    assert alone.observation_space == observed
    assert alone.act(obs[1]) == pytest.approx(team.predict({1: [obs[1]]}, history=True)[1])
    assert "others" not in export_policy(alone, tmp_path / "alone.c")[1].read_text()


def test_a_critics_memory_comes_from_the_finished_frame():
    team = rivals(SMALL_PPO.replace(memory="gru", memory_size=3))
    core = team._groups["rival"].core
    team.act(at(1))
    team.observe(at(2), 0.0)
    _, expected = core.model.ask(
        "value", core.ring.stacks(core.ring.completed(), 1), np.zeros((2, 6), np.float32)
    )
    np.testing.assert_array_equal(core.acting.streams.carry, expected)
