import gymnasium as gym
import numpy as np
import pytest
import support.counting_envs  # noqa: F401
from gymnasium.spaces import Box, Discrete

import trimtab as tt


class Clock(gym.Env):
    """Writes the time into one array that it reuses, and pays the action that it was given."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(5, start=1)

    def __init__(self, blows_up_at=None):
        self.time, self.blows_up_at = np.zeros(1, np.float32), blows_up_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time[:] = 0
        return self.time, {}

    def step(self, action):
        self.time += np.nan if self.time[0] + 1 == self.blows_up_at else 1
        return self.time, float(action), not self.time[0] < 4 and self.blows_up_at != 2, False, {}


@pytest.fixture
def trimtab(trimtab, monkeypatch):
    """The status, and all that was printed as one line."""
    spec = gym.envs.registration.EnvSpec("Clock-v0", Clock, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, "Clock-v0", spec)

    def run(line):
        status, output, errors = trimtab(line)
        return status, " ".join((output + errors).split())

    return run


def actions_in(path):
    return np.concatenate([episode.actions for episode in tt.Store.load(path).episodes()]).tolist()


def test_collect_pairs_each_step_and_keeps_final_observations(trimtab):
    status, output = trimtab("collect Clock-v0 --steps 1e1 --out a.tt")
    assert status == 0
    assert "episodes 3: 2 terminated, 0 truncated, 1 unfinished" in output
    episodes = tt.Store.load("a.tt").episodes()
    times = [episode.observations.ravel().tolist() for episode in episodes]
    assert times == [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 1, 2]]
    assert all((episode.rewards == episode.actions).all() for episode in episodes)


def test_collect_is_seeded_and_replaces_nothing_unasked(trimtab):
    trimtab("collect Clock-v0 --steps 30 --out a.tt")
    first = actions_in("a.tt")
    status, output = trimtab("collect Clock-v0 --steps 30 --out a.tt --seed 1")
    assert (status, "Add --overwrite" in output, actions_in("a.tt")) == (1, True, first)
    trimtab("collect Clock-v0 --steps 30 --out a.tt --seed 1 --overwrite")
    trimtab("collect Clock-v0 --steps 30 --out b.tt")
    assert actions_in("a.tt") != first == actions_in("b.tt")


def test_a_blow_up_is_kept_if_it_terminates_and_reported_if_not(trimtab):
    trimtab("collect Clock-v0 --steps 3 --out a.tt --env-option blows_up_at=3")
    assert tt.Store.load("a.tt").episodes()[0].observations.ravel().tolist() == [0, 1, 2, 2]
    status, output = trimtab("check Clock-v0 --env-option blows_up_at=2")
    assert status == 1
    assert "at step 1 of the environment: observation: got nan" in output


@pytest.mark.parametrize(
    ("accident", "status", "kept"),
    [("signal_at=5", 130, 5), ("fail_at=5", 1, 4), ("fail_at=4", 1, 3)],
)
def test_collect_keeps_its_steps_when_it_is_stopped_or_fails(trimtab, accident, status, kept):
    assert trimtab(f"collect Counter-v0 --out a.tt --env-option {accident}")[0] == status
    assert len(actions_in("a.tt")) == kept


def test_collect_plays_a_saved_policy(trimtab):
    env = gym.make("trimtab/GridWorld-v0")
    agent = tt.Agent(tt.QLearning(), env.observation_space, env.action_space, seed=0)
    tt.train(agent, env, 1500)
    agent.save("agent.tt")
    command = "collect trimtab/GridWorld-v0 --policy agent.tt --steps 100 --overwrite --out a.tt"
    for option, least, most in (("", 1, 1), ("--epsilon 0.5", 0.45, 0.8)):
        assert trimtab(f"{command} {option}")[0] == 0
        window = tt.Store.load("a.tt").sample(400, seed=0)
        assert least <= np.mean(agent.predict(window.obs[:, 0]) == window.action[:, 0]) <= most
    assert "does not fit the agent" in trimtab("collect Clock-v0 --policy agent.tt --out b.tt")[1]
    assert "the policy itself" in trimtab(f"{command} --policy . --out agent.tt")[1]


def test_random_actions_obey_the_environments_mask(trimtab):
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    trimtab(f"collect {taxi} --steps 150 --out a.tt")
    episode = tt.Store.load("a.tt").episodes()[0]
    masks = episode.observations["action_mask"]
    assert masks[np.arange(len(episode)), episode.actions].all()
    assert len(set(episode.actions)) > 2


def test_check_describes_and_audits_an_environment_and_a_saved_store(trimtab):
    options = "trimtab/GridWorld-v0 --env-option observation=pixels --steps 1000"
    trimtab(f"collect {options} --out a.tt")
    for source in (options, "a.tt"):
        status, output = trimtab(f"check {source}")
        assert status == 0
        for fact in (
            "steps 1,000",
            "observation uint8 (20, 20, 3)",
            "action int64 (), from 0 to 3",
        ):
            assert fact in output
        assert "non-finite none" in output
        assert "alignment aligned" in output


def test_check_reads_a_log_by_its_config_and_fails_on_a_shift(trimtab, tmp_path):
    push = np.random.default_rng(0).normal(size=400)
    rows = [f"{x};{u};1" for x, u in zip(np.cumsum(push) - push, push, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join(["x;u;reward", *rows]))
    config = "convention: action_follows\ncolumns:\n  observations: [x]\n  actions: u\n"
    (tmp_path / "log.yaml").write_text(f"{config}  terminated: null\n")
    assert trimtab("check log.csv --config log.yaml")[0] == 0
    status, output = trimtab("check log.csv --config log.yaml --convention action_precedes")
    assert (status, "shifted by +1" in output) == (3, True)
    (tmp_path / "log.yaml").write_text(f"{config}  reward: r\n")
    assert "log.yaml, line 5: columns.reward" in trimtab("check log.csv --config log.yaml")[1]


def test_check_fails_on_late_rewards(trimtab):
    push = np.random.default_rng(0).normal(size=400)
    log = {"obs": np.cumsum(push) - push, "action": push, "terminated": np.zeros(400)}
    np.savez("log.npz", reward=np.roll(-(push**2), 1), **log)
    status, output = trimtab("check log.npz --convention action_follows")
    assert (status, "rewards shifted by -1" in output, "aligned" in output) == (3, True, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check missing.npz", "cannot read missing.npz"),
        ("check CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("check Clock-v0 --convention action_follows", "--convention applies only to data"),
        ("collect Clock-v0 --out a.tt --steps 0", "steps: expected a whole number"),
        ("collect Clock-v0 --out a.tt --sample", "Add --policy"),
        ("collect Clock-v0 --out a.tt --env-option x", "takes KEY=VALUE"),
        ("check ~no-such-user/a.npz", "No such file"),
        (f"collect Clock-v0 --out {'a' * 300}/a.tt --env-option blows_up_at=2", "cannot write"),
        ("collect Clock-v0 --out .", "is a folder"),
    ],
)
def test_mistakes(trimtab, tmp_path, line, message):
    status, output = trimtab(line)
    assert (status, message in output, list(tmp_path.iterdir())) == (1, True, [])
