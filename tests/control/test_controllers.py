"""A controller of the user's own: measured, shown as a line, and joined to an observation."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from support.plants import Cart

import trimtab as tt

FLAT_OUT = 17 + 2.0**-18


class Burst:
    """Flat out for the first step of each episode."""

    def reset(self):
        self.left = 1.0

    def __call__(self, obs):
        action, self.left = self.left, 0.0
        return action


class Model:
    """As Stable-Baselines3's recurrent models are called."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.float32([deterministic and state is None]), "memory"


@pytest.mark.parametrize("env", [Cart(), SyncVectorEnv([Cart] * 2)], ids=["single", "vector"])
def test_each_kind_of_controller_is_evaluated_with_its_own_state(env):
    assert tt.evaluate(lambda obs: np.ones_like(obs), env, 3).returns.tolist() == [FLAT_OUT] * 3
    for controller in (Burst(), Model()):
        np.testing.assert_allclose(tt.evaluate(controller, env, 3).returns, 1, atol=1e-4)
    assert tt.evaluate(Model(), env, 1, sample=True).mean == 0


def test_a_controller_and_an_agent_meet_the_same_episodes():
    def valve(obs):
        return [295.0]

    env = tt.with_controller(gymnasium.make("trimtab/Reactor-v0"), valve)
    agent = tt.Agent(tt.PPO(), env.observation_space, env.action_space, baseline="controller")
    theirs = tt.evaluate(valve, "trimtab/Reactor-v0", 2).returns
    np.testing.assert_array_equal(tt.evaluate(agent, env, 2).returns, theirs)


def test_a_wrapped_controller_is_reset_with_its_environment():
    env = tt.with_controller(Cart(), Burst(), "pid")
    assert set(env.observation_space) == {"observation", "pid"}
    for _ in range(2):
        assert env.reset()[0]["pid"] == [1]
        assert (obs := env.step([1.0])[0]) in env.observation_space
        assert (obs["pid"], obs["observation"]) == (0, 0.5)
    with pytest.raises(tt.ConfigError, match="already"):
        tt.with_controller(env, Burst(), "pid")


@pytest.mark.parametrize("action", [None, [np.nan], [0.5, 0.5], [[0.5], [0.5]]])
def test_a_controllers_bad_action_is_named(action):
    with pytest.raises(tt.ContractError, match="controller"):
        tt.evaluate(lambda _: action, Cart(), 1)


def test_reports_show_the_line_to_beat():
    agent = tt.Agent(tt.PPO(), Cart.observation_space, Cart.action_space, seed=0)
    for given in (lambda _: 1.0, FLAT_OUT, tt.evaluate(lambda _: 1.0, Cart(), 1)):
        [report] = tt.train(agent, Cart(), 20, every=20, to_beat=given)
        assert report.to_beat == FLAT_OUT
        assert "(to beat: 17.0)" in str(report)
    with pytest.raises(tt.ConfigError, match="to_beat"):
        tt.train(agent, Cart(), 20, to_beat="my PID")
