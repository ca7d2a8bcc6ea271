"""The algorithms by name. Each is imported when asked for, since most need JAX."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from trimtab.algorithms.base import Algorithm
from trimtab.errors import ConfigError, suggest
from trimtab.spaces.problem import Problem

# Config name: module and class.
_ALGORITHMS = {
    "epsilon_greedy": ("bandits", "EpsilonGreedy"),
    "ucb": ("bandits", "UCB"),
    "thompson": ("bandits", "Thompson"),
    "gradient_bandit": ("bandits", "GradientBandit"),
    "q_learning": ("tabular", "QLearning"),
    "sarsa": ("tabular", "Sarsa"),
    "expected_sarsa": ("tabular", "ExpectedSarsa"),
    "dqn": ("dqn", "DQN"),
    "pdqn": ("pdqn", "PDQN"),
    "reinforce": ("a2c", "Reinforce"),
    "a2c": ("a2c", "A2C"),
    "ppo": ("ppo", "PPO"),
    "ddpg": ("td3", "DDPG"),
    "td3": ("td3", "TD3"),
    "sac": ("sac", "SAC"),
}
NAMES = tuple(_ALGORITHMS)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def find_algorithm(name: str) -> type[Algorithm]:
    """By its config name, in any case and with any punctuation: `Q-learning` is `q_learning`."""
    for known, (module, kind) in _ALGORITHMS.items():
        if _letters(known) == _letters(name):
            found: type[Algorithm] = getattr(import_module(f"trimtab.algorithms.{module}"), kind)
            return found
    raise ConfigError(f"unknown algorithm {name!r}. {suggest(name, NAMES)}", ("name",))


def parse_algorithm(data: Any) -> Algorithm:
    """From a settings object, a name, or a config section with a `name`."""
    if isinstance(data, Algorithm):
        return data
    if isinstance(data, type) and issubclass(data, Algorithm):
        raise ConfigError(f"expected settings, got their class. Write tt.{data.__name__}().")
    if isinstance(data, str):
        data = {"name": data}
    if not isinstance(data, Mapping) or "name" not in data:
        raise ConfigError(
            f"expected an algorithm with a `name` ({', '.join(NAMES)}), got {data!r}."
        )
    return find_algorithm(str(data["name"])).parse({k: v for k, v in data.items() if k != "name"})


def check_fit(algorithm: Algorithm, problem: Problem) -> None:
    """Refuse a problem that the algorithm cannot serve, and name those that can."""
    if (reason := algorithm.objection(problem)) is None:
        return
    able = [kind.__name__ for kind in map(find_algorithm, NAMES) if not kind.objection(problem)]
    cure = f" These can serve it: {', '.join(able)}." if able else ""
    raise ConfigError(f"{type(algorithm).__name__} {reason}.{cure}", ("algorithm",))
