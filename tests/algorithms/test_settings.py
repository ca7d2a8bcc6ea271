"""Defaults, and what is refused at construction. Nothing here compiles."""

import inspect
import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import trimtab as tt
from trimtab.algorithms.registry import parse_algorithm
from trimtab.settings import Settings

NUMBER, LEVER = Box(-1, 1, (1,)), Box(-1, 1, (2,))
HALF_OPEN = Box(np.float32([-1, 0]), np.float32([1, np.inf]))
HYBRID = tt.spaces.Parameterized([None, LEVER])
ACTIONS = {tt.DQN: Discrete(2), tt.PDQN: HYBRID}
KINDS = [tt.DQN, tt.PDQN, tt.SAC, tt.DDPG, tt.TD3, tt.PPO, tt.A2C, tt.Reinforce]


@pytest.mark.parametrize(
    ("algorithm", "defaults"),
    [
        (
            tt.DQN(),
            {"hidden": (64, 64), "activation": "relu", "gamma": 0.99, "learning_rate": 5e-4}
            | {"batch_size": 64, "buffer_size": 50_000, "learning_starts": 1000, "train_every": 1}
            | {"tau": 0.005, "double": True, "huber_delta": 1, "max_grad_norm": 10}
            | {"epsilon": tt.schedules.Linear(start=1, end=0.05, steps=10_000)},
        ),
        (
            tt.PPO(),
            {"hidden": (64, 64), "activation": "tanh", "gamma": 0.99, "learning_rate": 1e-3}
            | {"gae_lambda": 0.95, "clip": 0.2, "epochs": 4, "batch_size": 64, "value_coef": 0.5}
            | {"entropy_coef": 0.01, "max_grad_norm": 0.5, "normalize_advantages": True},
        ),
        (tt.TD3(), {"critics": 2, "policy_delay": 2, "target_noise": 0.2}),
        (tt.DDPG(), {"critics": 1, "policy_delay": 1, "target_noise": 0}),
        (tt.Reinforce(), {"learning_rate": 3e-3, "gae_lambda": 1}),
    ],
)
def test_the_documented_defaults(algorithm, defaults):
    assert {name: getattr(algorithm, name) for name in defaults} == defaults


@pytest.mark.parametrize("kind", KINDS)
def test_a_resolved_config_builds_the_same_agent(kind):
    config = tt.Agent(kind(hidden=()), NUMBER, ACTIONS.get(kind, LEVER), seed=0).config
    assert tt.Agent.from_config(config).config == config
    assert parse_algorithm(kind().to_data()).to_data() == kind().to_data()


@pytest.mark.parametrize(("action", "weight"), [({"discrete": 2}, 0.01), ({"shape": [1]}, 0)])
def test_the_default_entropy_weight_follows_the_actions_however_the_settings_come(action, weight):
    ppo, spaces = tt.PPO(hidden=()), {"observation": {"shape": [1]}, "action": action}
    for given, overrides in [(ppo, {}), (ppo.to_data(), {}), (ppo, {"algorithm.gamma": 0.9})]:
        agent = tt.Agent.from_config({"algorithm": given} | spaces, overrides=overrides)
        assert agent.config["algorithm"]["entropy_coef"] == weight


@pytest.mark.parametrize(
    ("kind", "name", "value", "beside"),
    [
        (tt.DQN, "memory_size", 8, {}),
        (tt.DQN, "burn_in", 8, {}),
        (tt.PPO, "sequence_length", 8, {}),
        (tt.DQN, "priority_alpha", 1, {}),
        (tt.SAC, "priority_beta", 1, {}),
        (tt.SAC, "target_entropy", -3, {"temperature": 0.1}),
        (tt.SAC, "initial_temperature", 0.5, {"temperature": 0}),
        (tt.SAC, "layer_norm", True, {"critic": "mine.py:Critic"}),
        (tt.SAC, "dropout", 0.1, {"critic": "mine.py:Critic"}),
        (tt.SAC, "dropout", 0.1, {"hidden": ()}),
        (tt.TD3, "noise_theta", 0.5, {}),
        (tt.DDPG, "target_noise_clip", 0.1, {}),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(kind, name, value, beside):
    with pytest.raises(tt.ConfigError, match=f"^{name}: it has no effect"):
        kind(**{name: value}, **beside)


@pytest.mark.parametrize(
    ("settings", "actions"),
    [
        ({"squash": True}, Discrete(2)),
        ({"squash": True}, Box(0, np.inf, (1,))),
        ({"initial_sigma": 0.5}, Discrete(2)),
        ({"gaussian_entropy_coef": 0.1}, Discrete(2)),
        ({"entropy_coef": 0.1, "gaussian_entropy_coef": 0}, LEVER),
    ],
)
def test_so_is_one_that_does_nothing_for_these_actions(settings, actions):
    with pytest.raises(tt.ConfigError, match=f"^algorithm.{next(iter(settings))}: it has no eff"):
        tt.Agent(tt.PPO(**settings), NUMBER, actions)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (tt.DQN, {"target_every": 10, "tau": 0.1}, "Set it or `tau`"),
        (tt.Reinforce, {"gae_lambda": 0.9}, "gae_lambda"),
        (tt.SAC, {"initial_sigma": 100}, "initial_sigma"),
        (tt.PPO, {"shared_encoder": True, "critic": "mine.py:Critic"}, "cannot be shared"),
        (tt.PPO, {"optimizer": {"momentum": 0.9}}, "optimizer.momentum: adam has no such"),
        (tt.PPO, {"optimizer": {"type": "sgd", "nesterov": True}}, "needs a `momentum`"),
    ],
)
def test_settings_that_contradict_each_other(kind, settings, message):
    with pytest.raises(tt.ConfigError, match=message):
        kind(**settings)


@pytest.mark.parametrize(
    ("kind", "actions", "message"),
    [
        (tt.SAC, HALF_OPEN, r"finite bounds.*action dimension \[?1.*PPO"),
        (tt.TD3, Dict(a=LEVER, b=HALF_OPEN), r'action\["b"\] dimension \[?1'),
        (tt.PDQN, tt.spaces.Parameterized([None, HALF_OPEN]), "finite bounds"),
        (tt.DDPG, Discrete(2), "needs continuous actions.*DQN"),
        (tt.DQN, LEVER, "needs discrete actions.*SAC"),
        (tt.UCB, MultiDiscrete([2, 2]), "single Discrete.*DQN.*PPO"),
        (tt.PDQN, Tuple((Discrete(2), LEVER)), "from_ownership"),
    ],
)
def test_an_action_space_it_cannot_serve_names_those_that_can(kind, actions, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(kind(), NUMBER, actions)


@pytest.mark.parametrize("kind", [tt.DQN, tt.PDQN])
def test_critic_only_leaves_need_a_separate_critic(kind):
    with pytest.raises(tt.ConfigError, match="no separate critic"):
        tt.Agent(kind(), Dict(a=NUMBER, b=NUMBER), ACTIONS[kind], critic_only="b")


@pytest.mark.parametrize("setting", ["gamma", "batch_size", "critic_learning_rate", "target_kl"])
def test_a_built_in_algorithm_cannot_read_a_setting_that_sharers_may_differ_in(
    setting, monkeypatch
):
    monkeypatch.setattr(tt.PPO, "parts", lambda self, build: (self.hidden, getattr(self, setting)))
    with pytest.raises(AttributeError, match=setting):
        tt.Agent(tt.PPO(), NUMBER, LEVER)


@pytest.mark.parametrize("kind", KINDS)
def test_every_built_in_algorithm_is_written_in_the_public_interface(kind):
    assert issubclass(kind, tt.extend.OffPolicy if kind.off_policy else tt.extend.OnPolicy)
    assert "source" not in kind().to_data()


@pytest.mark.parametrize("kind", [tt.A2C, tt.Reinforce])
def test_the_plain_policy_gradient_takes_one_step_on_each_rollout(kind):
    assert kind().passes == (1, None, None)
    with pytest.raises(tt.ConfigError, match="epochs: unknown setting"):
        kind(epochs=2)


def test_every_public_setting_is_described():
    public = [getattr(m, name) for m in (tt, tt.encoders, tt.schedules) for name in m.__all__]
    kinds = [kind for kind in public if isinstance(kind, type) and issubclass(kind, Settings)]
    assert len(kinds) > 25
    for kind in kinds:
        text = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in kind.__mro__)
        entries = re.findall(r"^    (\w+(?:, \w+)*): \S", text, re.MULTILINE)
        assert set(kind.model_fields) <= set(", ".join(entries).split(", ")), kind
