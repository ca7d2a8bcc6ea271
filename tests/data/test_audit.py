from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary

import trimtab as tt

STEPS = 2000
CARTPOLE, PENDULUM, GRID = "CartPole-v1", "Pendulum-v1", "trimtab/GridWorld-v0"


def balance(obs):
    return int(obs @ [0.05, 0.2, 3, 1] > 0)


def swing(obs):
    cos, sin, speed = obs
    return np.clip([-10 * sin - 2 * speed if cos > 0.8 else 2 * np.sign(speed)], -2, 2)


def by_hash(obs):
    """Deterministic, and beyond any smooth model."""
    return int(obs.sum() * 1e6) % 2


def to_the_goal(obs):
    row, column = np.argwhere((obs[..., 2] > 150) & (obs[..., 0] < 150))[0] // 4
    return 1 if column <= row and column < 4 else 2


@cache
def play(env_id, policy=None, *, epsilon=0.0, repeat=0.0, delay=0):
    """Observations, actions and the two flags. `repeat` is how often the last action sticks."""
    env = gym.make(env_id, **({"observation": "pixels"} if env_id == GRID else {}))
    rng, log = np.random.default_rng(1), []
    env.action_space.seed(2)
    obs, _ = env.reset(seed=3)
    for t in range(STEPS):
        if not log or rng.random() >= repeat:
            chance = policy is None or rng.random() < epsilon
            action = env.action_space.sample() if chance else policy(obs)
        applied = log[-delay][1] if 0 < delay <= t else action
        following, _, terminated, truncated, _ = env.step(applied)
        log.append((obs, action, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else following
    return tuple(np.array(column) for column in zip(*log, strict=True))


def audit(observations, actions, terminated=False, truncated=False, *, shift=0):
    log = observations, np.roll(actions, -shift, 0), np.zeros(len(actions)), terminated, truncated
    return tt.audit(tt.Store.from_arrays(*log, convention="action_follows"))


@pytest.mark.parametrize("env_id", [CARTPOLE, PENDULUM, GRID])
@pytest.mark.parametrize("shift", [-2, -1, 0, 1, 2])
def test_a_planted_shift_is_found_and_aligned_data_passes(env_id, shift):
    result = audit(*play(env_id), shift=shift)
    assert result.action_shift == shift
    assert max(result.scores, key=result.scores.get) == shift
    assert ("actuator delay" in str(result)) == (shift != 0)


@pytest.mark.parametrize(
    ("env_id", "policy"), [(CARTPOLE, balance), (PENDULUM, swing), (GRID, to_the_goal)]
)
class TestPoliciesThatLookAtTheObservation:
    @pytest.mark.parametrize("shift", [-1, 0, 1])
    def test_a_deterministic_one_cannot_tell(self, env_id, policy, shift):
        result = audit(*play(env_id, policy), shift=shift)
        assert result.action_shift is None
        assert "deterministic" in result.reason

    @pytest.mark.parametrize("repeat", [0.25, 0.8])
    def test_a_sticky_one_raises_no_alarm(self, env_id, policy, repeat):
        assert audit(*play(env_id, policy, repeat=repeat)).action_shift in (0, None)

    def test_an_exploring_one_passes(self, env_id, policy):
        assert audit(*play(env_id, policy, epsilon=0.5)).action_shift == 0


@pytest.mark.parametrize("env_id", [CARTPOLE, PENDULUM, GRID])
def test_sticky_random_actions_raise_no_alarm(env_id):
    assert audit(*play(env_id, repeat=0.9)).action_shift in (0, None)


def test_a_deterministic_policy_that_looks_random_raises_no_alarm():
    assert audit(*play(CARTPOLE, by_hash)).action_shift in (0, None)


def test_an_observation_without_velocities_raises_no_alarm():
    observations, *rest = play(CARTPOLE)
    assert audit(observations[:, ::2], *rest).action_shift is None


@pytest.mark.parametrize("effect", [0.0, 0.3])
@pytest.mark.parametrize("derivative", [False, True])
def test_feedback_on_a_noisy_plant_raises_no_alarm(effect, derivative):
    """The next action says more about the change than the action that helped to cause it."""
    rng, x, u = np.random.default_rng(0), np.zeros(STEPS + 1), np.zeros(STEPS)
    for t in range(STEPS):
        u[t] = x[t - 1] - x[t] if derivative and effect else -x[t] + rng.normal()
        x[t + 1] = (0.9 if derivative else 0.2) * x[t] + effect * u[t] + rng.normal()
    assert audit(x[:-1], u).action_shift in (0, None)


def test_a_real_actuator_delay_reads_as_a_shift_and_is_named():
    result = audit(*play(PENDULUM, delay=1))
    assert result.action_shift == 1
    assert "actuator delay of 1 step" in result.reason


def test_the_wrong_convention_is_found_and_named():
    observations, actions, _, truncated = play(PENDULUM)
    log = observations, actions, np.zeros(STEPS), False, truncated
    result = tt.audit(tt.Store.from_arrays(*log, convention="action_precedes"))
    assert result.action_shift == 1
    assert '"action_follows" log is read as "action_precedes"' in result.reason


@pytest.mark.parametrize("shift", [0, -1])
def test_nests_of_any_kind_and_scale(shift):
    rng = np.random.default_rng(0)
    push, turn = rng.normal(size=STEPS), rng.integers(3, size=STEPS)
    observations = {
        "wave": 1e-9j * (np.cumsum(push) - push),
        "dial": (np.cumsum(turn) - turn) * 1e3 + 1e9,
        "noise": rng.integers(4, size=STEPS),
        "fixed": np.ones((STEPS, 2)),
    }
    actions = np.roll(push, -shift), np.roll(turn, -shift)
    log = observations, actions, np.zeros(STEPS), False, False
    assert tt.audit(tt.Store.from_arrays(*log, convention="action_follows")).action_shift == shift


def test_a_faint_shift_is_named_and_not_claimed():
    push, noise = np.random.default_rng(0).normal(size=(2, STEPS))
    result = audit(np.cumsum(np.roll(0.4 * push, 1) + noise), push, shift=1)
    assert result.action_shift is None
    assert "only a shift of +1 explains" in result.reason


def test_an_observation_that_holds_the_last_action_is_named_as_a_cause():
    observations, actions, *flags = play(PENDULUM)
    result = audit(np.hstack([observations, np.roll(actions, 1, 0)]), actions, *flags)
    assert result.action_shift is None
    assert "holds the last action" in result.reason


def test_a_store_with_a_shared_leaf():
    space = Dict(own=Discrete(21), switches=MultiBinary(2))
    agent = tt.Agent(tt.QLearning(), space, Discrete(2), shared="switches")
    obs = {"own": np.zeros(30), "switches": [0, 1]}
    for t, push in enumerate(np.random.default_rng(0).integers(2, size=(20, 30))):
        before, obs = obs, {"own": obs["own"] + push, "switches": [t % 2, 1]}
        agent.add(before, push, np.zeros(30), obs)
    assert tt.audit(agent.store).action_shift == 0


REWARDS = {
    "of the action": lambda x, u, y, before: u[0],
    "of the state": lambda x, u, y, before: -x @ x - 0.1 * u @ u,
    "of the next state": lambda x, u, y, before: -np.abs(y).sum(),
    "of a change of action": lambda x, u, y, before: -np.square(u - before).sum(),
    "of a hidden state": lambda x, u, y, before: x[1],
}


@cache
def plant(kind):
    rng, x, before, log = np.random.default_rng(0), np.zeros(2), np.zeros(2), []
    for t in range(STEPS):
        u, end = rng.uniform(-1, 1, 2), t % 50 == 49
        y = 0.9 * x + 0.5 * u + 0.05 * rng.normal(size=2)
        log.append(
            (x[:1] if "hidden" in kind else x, u, REWARDS[kind](x, u, y, before), False, end)
        )
        x, before = rng.normal(size=2) if end else y, u
    return [np.array(column) for column in zip(*log, strict=True)]


def audit_rewards(kind, change):
    observations, actions, rewards, *flags = plant(kind)
    log = observations, actions, change(rewards), *flags
    return tt.audit(tt.Store.from_arrays(*log, convention="action_follows"))


@pytest.mark.parametrize("kind", list(REWARDS)[:3])
def test_late_rewards_are_found(kind):
    assert audit_rewards(kind, np.copy).reward_shift == 0
    result = audit_rewards(kind, lambda rewards: np.roll(rewards, 1))
    assert (result.action_shift, result.reward_shift) == (0, -1)
    assert result.reason.startswith("rewards shifted by -1")
    previous = audit_rewards(
        kind, lambda rewards: np.roll(rewards, 1) * (np.arange(STEPS) % 50 > 0)
    )
    assert previous.reward_shift == -1


def test_early_rewards_are_found():
    assert audit_rewards("of the action", lambda rewards: np.roll(rewards, -1)).reward_shift == 1


@pytest.mark.parametrize("kind", list(REWARDS)[3:])
def test_a_reward_that_depends_on_the_past_raises_no_alarm(kind):
    assert audit_rewards(kind, np.copy).reward_shift is None


def test_rewards_are_audited_where_nothing_is_observed():
    arms = np.random.default_rng(0).integers(3, size=STEPS)
    for shift in (0, -1):
        log = np.zeros(STEPS), arms, np.roll(arms == 2, -shift), True, False
        assert (
            tt.audit(tt.Store.from_arrays(*log, convention="action_follows")).reward_shift == shift
        )


def test_data_that_cannot_tell_says_why():
    noise, actions = np.random.default_rng(0).normal(size=(2, STEPS))
    for result, why in [
        (audit(noise, actions), "no shift of the actions clearly explains"),
        (audit(noise[:100], actions[:100]), "it takes 200 steps"),
        (audit(noise, actions, terminated=True), "there are 0"),
        (audit(noise, actions * 0), "the action never changes"),
        (audit(noise * 0, actions), "the observation never changes"),
    ]:
        assert result.action_shift is None
        assert why in result.reason
    with pytest.raises(tt.ContractError, match=r"expected a tt\.Store, got str"):
        tt.audit("log.tt")
