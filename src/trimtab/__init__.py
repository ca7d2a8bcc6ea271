"""Reinforcement learning that plugs into a loop somebody else owns."""

from importlib import import_module
from typing import TYPE_CHECKING

from trimtab.after_import import after_import
from trimtab.errors import (
    CheckpointError,
    ConfigError,
    ContractError,
    DivergedError,
    TrimtabError,
    TrimtabWarning,
)

if TYPE_CHECKING:
    from trimtab import encoders, envs, export, extend, schedules, spaces
    from trimtab.agent.agent import Agent
    from trimtab.agent.policy import Policy
    from trimtab.algorithms.a2c import A2C, Reinforce
    from trimtab.algorithms.bandits import UCB, EpsilonGreedy, GradientBandit, Thompson
    from trimtab.algorithms.base import Algorithm
    from trimtab.algorithms.dqn import DQN
    from trimtab.algorithms.optimizer import Optimizer
    from trimtab.algorithms.pdqn import PDQN
    from trimtab.algorithms.ppo import PPO
    from trimtab.algorithms.sac import SAC
    from trimtab.algorithms.sgi import SGI
    from trimtab.algorithms.tabular import ExpectedSarsa, QLearning, Sarsa
    from trimtab.algorithms.td3 import DDPG, TD3
    from trimtab.data.audit import Audit, audit
    from trimtab.data.store import Store
    from trimtab.envs.adapters import with_action_mask
    from trimtab.envs.jax_env import JaxEnv
    from trimtab.pretraining import pretrain
    from trimtab.runs import Evaluation, Report, evaluate, run, train
    from trimtab.team.team import Team

__version__ = "0.1.0"

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PDQN",
    "PPO",
    "SAC",
    "SGI",
    "TD3",
    "UCB",
    "Agent",
    "Algorithm",
    "Audit",
    "CheckpointError",
    "ConfigError",
    "ContractError",
    "DivergedError",
    "EpsilonGreedy",
    "Evaluation",
    "ExpectedSarsa",
    "GradientBandit",
    "JaxEnv",
    "Optimizer",
    "Policy",
    "QLearning",
    "Reinforce",
    "Report",
    "Sarsa",
    "Store",
    "Team",
    "Thompson",
    "TrimtabError",
    "TrimtabWarning",
    "audit",
    "encoders",
    "envs",
    "evaluate",
    "export",
    "extend",
    "pretrain",
    "run",
    "schedules",
    "spaces",
    "train",
    "with_action_mask",
]

# These load on first use, so that `import trimtab` is quick and a tabular agent never loads JAX.
_LAZY = {
    "agent.agent": ("Agent",),
    "agent.policy": ("Policy",),
    "algorithms.a2c": ("A2C", "Reinforce"),
    "algorithms.base": ("Algorithm",),
    "algorithms.bandits": ("UCB", "EpsilonGreedy", "GradientBandit", "Thompson"),
    "algorithms.dqn": ("DQN",),
    "algorithms.optimizer": ("Optimizer",),
    "algorithms.pdqn": ("PDQN",),
    "algorithms.ppo": ("PPO",),
    "algorithms.sac": ("SAC",),
    "algorithms.sgi": ("SGI",),
    "algorithms.tabular": ("ExpectedSarsa", "QLearning", "Sarsa"),
    "algorithms.td3": ("DDPG", "TD3"),
    "data.audit": ("Audit", "audit"),
    "data.store": ("Store",),
    "envs.adapters": ("with_action_mask",),
    "envs.jax_env": ("JaxEnv",),
    "runs": ("Evaluation", "Report", "evaluate", "run", "train"),
    "pretraining": ("pretrain",),
    "team.team": ("Team",),
}

if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

    def __getattr__(name):
        if name in ("encoders", "envs", "export", "extend", "schedules", "spaces"):
            return import_module(f"trimtab.{name}")
        for module, names in _LAZY.items():
            if name in names:
                globals()[name] = getattr(import_module(f"trimtab.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'trimtab' has no attribute {name!r}")

    def __dir__():
        return __all__


# `gymnasium.make("trimtab/...")` must work, but Gymnasium is most of the cost of an import.
after_import("gymnasium", lambda: import_module("trimtab.envs"))
