"""Stable-Baselines3's models act the same here, and train on."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from support.torch_agents import STATE, assert_close

import trimtab as tt

PRESSURE, VALVES = Box(1e5, 1e5 + 1, (3,), np.float64), Box(np.float32([0, -3]), np.float32([4, 1]))
MIXED = Dict(p=Box(5, 50, (2,)), q=STATE, mode=Discrete(3))
ON_POLICY = {"n_steps": 8}
OFF_POLICY = {"learning_starts": 8, "batch_size": 8, "buffer_size": 99, "train_freq": 4}


class Anything(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 100 + float(np.sum(action)), False, False, {}


def model_of(kind, observed, acted, normalize=None, policy=(), **settings):
    env = DummyVecEnv([lambda: Anything(observed, acted)])
    env = env if normalize is None else VecNormalize(env, **normalize)
    name = (
        "MultiInput" if isinstance(observed, Dict) else "Cnn" if len(observed.shape) > 1 else "Mlp"
    )
    usual = {sb3.PPO: ON_POLICY | {"batch_size": 8, "n_epochs": 1}, sb3.A2C: ON_POLICY}
    settings = usual.get(kind, OFF_POLICY) | settings
    model = kind(
        f"{name}Policy", env, policy_kwargs={"net_arch": [4], **dict(policy)}, seed=0, **settings
    )
    model.learn(12)
    with torch.no_grad():  # Its last layer starts so small that any action would pass.
        for weight in model.policy.parameters():
            weight.add_(
                torch.randn_like(weight) * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1)
            )
    return model


def observations(space, count=12):
    (batch := batch_space(space, count)).seed(1)
    return batch.sample()


def as_it_sees(model, obs):
    normalize = model.get_vec_normalize_env()
    return obs if normalize is None else normalize.normalize_obs(obs)


def assert_acts_alike(agent, model):
    obs = observations(agent.observation_space)
    expected = model.predict(as_it_sees(model, obs), deterministic=True)[0]
    if isinstance(model, sb3.DQN):
        q = model.q_net(model.policy.obs_to_tensor(as_it_sees(model, obs))[0]).detach().numpy()
        assert_close(agent.action_values(obs), model.env.unnormalize_reward(q), 1e-4)
    else:
        assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(agent.predict(obs), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "observed", "acted", "normalize", "role", "part"),
    [
        (sb3.PPO, PRESSURE, VALVES, {}, "actor", "policy"),
        (sb3.A2C, STATE, MultiDiscrete([2, 3]), None, "actor", "policy"),
        (sb3.DQN, MIXED, Discrete(3), {"norm_obs_keys": ["p"]}, "critic", "q_net"),
        (sb3.SAC, STATE, VALVES, {"clip_obs": 1.0}, "actor", "actor"),
        (sb3.TD3, STATE, VALVES, None, "actor", "actor"),
    ],
)
def test_it_acts_alike_trains_on_and_goes_back(kind, observed, acted, normalize, role, part):
    model = model_of(kind, observed, acted, normalize)
    assert_acts_alike(agent := tt.Agent.from_sb3(model), model)
    tt.train(agent, Anything(observed, acted), 16)
    before, after = getattr(model, part).state_dict(), agent.torch_state_dict(role)
    assert all(not torch.equal(before[key], after[key]) for key in before)
    getattr(model, part).load_state_dict(after)
    assert_acts_alike(agent, model)


@pytest.mark.parametrize(
    ("kind", "observed", "acted", "settings"),
    [
        (sb3.PPO, Discrete(4), MultiBinary(3), {"policy": {"share_features_extractor": False}}),
        (sb3.PPO, STATE, VALVES, {"use_sde": True, "policy": {"squash_output": True}}),
        (sb3.SAC, STATE, VALVES, {"use_sde": True, "ent_coef": 0.1}),
        (sb3.DDPG, STATE, VALVES, {"normalize": {"clip_obs": 20.0}}),
        (
            sb3.A2C,
            Box(0, 255, (36, 38, 1), np.uint8),
            VALVES,
            {"policy": {"features_extractor_kwargs": {"features_dim": 8}}},
        ),
    ],
)
def test_other_kinds_of_model_act_alike(kind, observed, acted, settings):
    model = model_of(kind, observed, acted, **settings)
    assert_acts_alike(tt.Agent.from_sb3(model), model)


def test_values_and_spread_carry_over_in_their_own_units():
    model = model_of(sb3.PPO, STATE, Box(-50, 90, (2,)), {})
    agent, obs = tt.Agent.from_sb3(model), observations(STATE)
    values = model.policy.predict_values(torch.tensor(as_it_sees(model, obs))).detach().numpy()
    assert_close(agent.value(obs), model.env.unnormalize_reward(values)[:, 0], 1e-4)
    spread = agent.predict(np.zeros((2000, 3)), sample=True).std(axis=0)
    assert_close(spread / model.policy.log_std.detach().exp().numpy(), 1, 0.03)


def test_both_critics_carry_over_and_a_trained_model_has_no_random_start(tmp_path):
    model = model_of(sb3.TD3, STATE, VALVES)
    tt.Agent.from_sb3(model, overrides={"algorithm.noise_sigma": 0}).save(tmp_path / "agent.tt")
    agent, obs = tt.Agent.load(tmp_path / "agent.tt"), observations(STATE)
    action = agent.act(obs)
    assert_close(action, agent.predict(obs))
    both = model.critic(torch.tensor(obs), torch.tensor(model.policy.scale_action(action)))
    assert_close(agent.value(obs, action), torch.minimum(*both).detach()[:, 0])


def test_a_model_that_was_saved_apart_from_its_statistics_takes_them_as_an_argument(tmp_path):
    (model := model_of(sb3.A2C, PRESSURE, VALVES, {})).save(tmp_path / "model")
    assert_acts_alike(tt.Agent.from_sb3(sb3.A2C.load(tmp_path / "model"), model.env), model)


def test_what_would_act_otherwise_is_refused():
    with pytest.raises(tt.ConfigError, match="expected a Stable-Baselines3 PPO"):
        tt.Agent.from_sb3("model.zip")
    model = model_of(sb3.TD3, STATE, VALVES)
    model.policy._predict = lambda obs, deterministic: -model.actor(obs)
    with pytest.raises(tt.ConfigError, match="acts otherwise"):
        tt.Agent.from_sb3(model)
