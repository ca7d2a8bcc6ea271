"""What a checkpoint holds, what may change on loading, and files that cannot be loaded."""

import zipfile

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.archives import rewrite
from support.nests import assert_same, read_checkpoint, refusal
from support.spy import play, stored

import trimtab as tt
from trimtab.agent import checkpoint

REAL = Box(-np.inf, np.inf, (), np.float64)


@pytest.fixture
def path(tmp_path):
    """A table agent, saved in mid-episode on observation 5."""
    agent = tt.Agent(tt.QLearning(), Discrete(9), Discrete(2), frame_stack=2)
    play(agent, list(range(6)))
    agent.save(tmp_path / "agent.tt", metadata={"step": np.int64(5), "time": np.float32([0.5])})
    return tmp_path / "agent.tt"


def test_the_file_is_json_and_arrays_named_by_path(path):
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    assert [name for name in names if not name.endswith(".npy")] == [
        "manifest.json",
        "manifest.sha256",
    ]
    assert "ranks/0/store/columns/observation.npy" in names
    saved = read_checkpoint(path)
    assert (saved["format"], saved["kind"], saved["trimtab"]) == (1, "agent", tt.__version__)
    assert saved["config"]["observation"] == {"discrete": 9, "start": 0, "dtype": "int64"}
    assert saved["ranks"][0]["store"]["columns"]["observation"].tolist() == [0, 1, 2, 3, 4, 5]


def test_metadata_comes_back_and_stays_until_it_is_replaced(path):
    agent = tt.Agent.load(path)
    assert agent.metadata == tt.Policy.load(path).metadata == {"step": 5, "time": [0.5]}
    agent.save(path)
    assert tt.Agent.load(path).metadata == agent.metadata
    agent.save(path, metadata=0)
    assert tt.Agent.load(path).metadata == 0


def test_a_simulation_that_starts_afresh_is_told_to_abandon(path):
    agent = tt.Agent.load(path)
    assert "starts afresh after a load, call abandon()" in refusal(tt.ContractError, agent.act, 0)
    agent.abandon()
    play(agent, [0, 8])
    assert stored(agent) == [[0, 1, 2, 3, 4, 5], [0, 8]]


def test_without_the_store_open_episodes_go_on(path):
    agent = tt.Agent.load(path)
    action = agent.act(5)
    agent.save(path, store=False)
    assert read_checkpoint(path)["ranks"][0]["store"] is None
    loaded = tt.Agent.load(path)
    assert (len(loaded.store), loaded.steps) == (0, 5)
    for each in (agent, loaded):
        each.observe(6, 1.0)
    assert stored(loaded, "actions") == [[action]]
    assert loaded.store.sample(1, stack=2).obs.tolist() == [[[4, 5], [5, 6]]]
    assert_same(loaded.table, agent.table)


def test_before_the_first_call_sizes_stay_open_and_the_drawn_seed_is_kept(tmp_path):
    agent = tt.Agent(tt.DQN(hidden=4), REAL, Discrete(2), auto_update=False)
    agent.save(tmp_path / "a.tt")
    loaded = tt.Agent.load(tmp_path / "a.tt")
    loaded.save(tmp_path / "b.tt")
    assert_same(read_checkpoint(tmp_path / "b.tt"), read_checkpoint(tmp_path / "a.tt"))
    assert (loaded.seed, loaded.config["algorithm"]["train_every"]) == (agent.seed, None)
    loaded.add(np.zeros(7), np.zeros(7), np.zeros(7), np.zeros(7))
    assert loaded.algorithm.train_every == 7


@pytest.mark.parametrize(
    "overrides",
    [{"algorithm.learning_rate": 1}, {"algorithm": {"learning_rate": "1e0"}}, {"learning_rate": 1}],
)
def test_overrides_take_effect_and_are_saved(path, overrides):
    agent = tt.Agent.load(path, overrides=overrides)
    action = agent.act(5)
    agent.observe(6, 42.0, terminated=True)
    assert agent.table[4, 5, action] == 42
    agent.save(path)
    assert tt.Agent.load(path).algorithm.learning_rate == 1


def test_a_new_buffer_size_keeps_the_newest_rows(path):
    agent = tt.Agent.load(path, overrides={"buffer_size": 4})
    assert stored(agent) == [[2, 3, 4, 5]]
    play(agent, [5, 6])
    assert stored(agent) == [[3, 4, 5, 6]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"frame_stack": 3},
            "frame_stack: the stored weights depend on this, so it cannot change.",
        ),
        ({"observation": {"discrete": 4}}, "observation: the stored weights depend on this"),
        ({"algorithm": "sarsa"}, "algorithm.name: a checkpoint cannot change its algorithm."),
        ({"algorithm.gama": 0.5}, "algorithm.gama: unknown setting. Did you mean 'gamma'?"),
        ({"gamma": 2}, "algorithm.gamma: expected less than or equal to 1; got 2."),
        ({"buffer_size": 2}, "algorithm.buffer_size: the store has 2 rows. For 1 stream it needs"),
    ],
)
def test_overrides_that_cannot_work(path, overrides, message):
    assert refusal(tt.ConfigError, tt.Agent.load, path, overrides=overrides).startswith(message)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("algorithm.activation", "relu"),
        ("algorithm.squash", True),
        ("encoder.path.activation", "tanh"),
        ("order", "fortran"),
        ("normalize_observations", False),
    ],
)
def test_overrides_that_fit_the_weights_and_change_their_meaning(tmp_path, key, value):
    encoder = {"path": tt.encoders.MLP(hidden=2, activation="relu")}
    agent = tt.Agent(tt.PPO(hidden=2), Dict(path=REAL), Box(-1, 1, ()), encoder=encoder)
    agent.save(path := tmp_path / "agent.tt")
    for load in (tt.Agent.load, tt.Policy.load):
        message = refusal(tt.ConfigError, load, path, overrides={key: value})
        assert message.startswith(f"{key}: the stored weights depend on this")


def test_a_policy_keeps_the_reward_scale_of_its_time(tmp_path):
    agent = tt.Agent(tt.DQN(hidden=4), REAL, Discrete(2), normalize_rewards=True)
    agent.add(0, 0, 3.0, 0, terminated=True)
    agent.update(force=True)
    policy = agent.policy()
    agent.add(0, 0, 99.0, 0, terminated=True)
    agent.update(force=True)
    policy.save(path := tmp_path / "policy.tt")
    assert read_checkpoint(path)["state"]["normalizers"]["return"]["mean"] == 3


def test_overrides_that_the_weights_do_not_fit(tmp_path):
    tt.Agent(tt.DQN(hidden=4), REAL, Discrete(2)).save(path := tmp_path / "agent.tt")
    for load in (tt.Agent.load, tt.Policy.load):
        message = refusal(tt.CheckpointError, load, path, overrides={"hidden": 5})
        assert message.startswith(f"{path} does not fit the settings: ")


@pytest.mark.parametrize("load", [tt.Agent.load, tt.Policy.load])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m, _: m.update(format=2),
            "has format 2, and this Trimtab reads up to format 1. Up",
        ),
        (lambda m, _: m.pop("state"), "damaged or not a Trimtab checkpoint: it lacks 'state'."),
        (lambda m, _: m["config"].update(frame_stack=0), "holds an invalid config: frame_stack"),
        (lambda m, _: m["config"]["algorithm"].update(name="new"), "holds an invalid config"),
        (lambda m, _: m["config"].update(frame_stack=1), "does not fit the settings"),
        (lambda _, members: members.pop("state/model/values.npy"), "it lacks "),
        (lambda _, members: members.update({"state/model/values.npy": b"?" * 99}), "damaged"),
    ],
)
def test_files_that_cannot_be_loaded(path, load, change, message):
    rewrite(path, change)
    text = refusal(tt.CheckpointError, load, path)
    assert text.startswith(str(path))
    assert message in text


def test_truncated_files_and_other_files(path):
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        assert "truncated, damaged or not a" in refusal(tt.CheckpointError, tt.Agent.load, path)
    path.write_text("algorithm: dqn\n")
    assert "is not a Trimtab checkpoint" in refusal(tt.CheckpointError, tt.Agent.load, path)


def test_a_policy_file_is_not_an_agent(path):
    tt.Policy.load(path).save(path)
    assert refusal(tt.CheckpointError, tt.Agent.load, path) == (
        f"{path} holds a saved policy, not a saved agent. Open it with tt.Policy.load."
    )


class Echo(eqx.Module):
    """A Q network whose two values are its input."""

    gain: jnp.ndarray = eqx.field(default_factory=lambda: np.ones(2, np.float32))

    def __call__(self, obs):
        return self.gain * obs


@pytest.mark.parametrize(("mean", "deviation"), [(10, 2), (101325, 0.001)])
def test_the_normaliser_survives_and_evaluation_does_not_move_it(tmp_path, mean, deviation):
    agent = tt.Agent(tt.DQN(critic=Echo()), REAL, Discrete(2), normalize_observations=True)
    agent.add([mean - deviation, mean + deviation], [0, 0], [0, 0], [1e6, 1e6])
    agent._core.model.normalizers.settle(agent._core.ranks)
    agent.save(path := tmp_path / "agent.tt")
    assert "overrides={'algorithm.critic': module}" in refusal(
        tt.CheckpointError, tt.Agent.load, path
    )
    agent = tt.Agent.load(path, overrides={"algorithm.critic": Echo()})
    agent.predict(1e3), agent.policy().act(1e3), agent.update()
    assert agent.action_values(mean + deviation) == pytest.approx([1, 1], abs=1e-6)


OWN_MODULE = """
from pathlib import Path
import equinox as eqx

Path(__file__).with_name("ran").touch()

class Critic(eqx.nn.Linear):
    def __init__(self, key):
        super().__init__("scalar", 2, key=key)
"""


def test_code_that_a_file_names_runs_only_if_allowed(tmp_path):
    (module := tmp_path / "own.py").write_text(OWN_MODULE)
    (config := tmp_path / "agent.yaml").write_text(
        "algorithm: {name: dqn, critic: 'own.py:Critic'}\n"
        "observation: {shape: []}\naction: {discrete: 2}\n"
    )
    tt.Agent.from_config(config).save(path := tmp_path / "agent.tt")
    (ran := tmp_path / "ran").unlink()
    module.write_text(OWN_MODULE + "# A file that has changed is run anew.\n")
    for load in (tt.Agent.load, tt.Policy.load):
        message = refusal(tt.CheckpointError, load, path, overrides={"gamma": 0.5})
        assert f"{module}:Critic, and loading would run it" in message
        assert "allow_code=True" in message
    assert not ran.exists()
    for options in ({"allow_code": True}, {"overrides": {"critic": f"{module}:Critic"}}):
        tt.Agent.load(path, **options).save(again := tmp_path / "again.tt")
        assert_same(read_checkpoint(again)["state"], read_checkpoint(path)["state"])
    assert ran.exists()


def test_a_file_that_another_run_replaces_during_loading_is_not_mixed_with_it(path, monkeypatch):
    other = tt.Agent(tt.QLearning(gamma=0.5), Discrete(9), Discrete(2), frame_stack=2)
    build = checkpoint.Core
    monkeypatch.setattr(checkpoint, "Core", lambda *given: other.save(path) or build(*given))
    assert "was replaced while" in refusal(tt.CheckpointError, tt.Agent.load, path)


def test_a_runs_folder_stands_for_its_checkpoint(tmp_path):
    agent = tt.Agent(tt.QLearning(), Discrete(2), Discrete(3))
    agent.add(0, 2, 1.0, 1)
    agent.save(tmp_path / "agent.tt")
    started = tt.Agent(tt.QLearning(), Discrete(2), Discrete(3), weights=tmp_path)
    assert tt.Agent.load(tmp_path).steps == 1
    assert tt.Policy.load(str(tmp_path)).act(0) == started.predict(0) == 2


def test_an_episode_that_goes_on_without_its_store_can_be_saved_again(tmp_path):
    agent, path = tt.Agent(tt.QLearning(), Discrete(9), Discrete(2)), tmp_path / "agent.tt"
    for time in range(3):
        agent.act(time)
        agent.observe(time + 1, 1.0)
        agent.save(path, store=time > 0)
        agent = tt.Agent.load(path)
    agent.store.save(path)
    assert tt.Store.load(path).episodes()[0].observations.tolist() == [1, 2, 3]
