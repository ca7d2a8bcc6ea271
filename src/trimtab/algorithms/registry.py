"""The algorithms by name. Each is imported when asked for, since most need JAX.

An algorithm from outside the package is known by its name once its class is defined. Its config
section also has a `source`, from which another process can import it.
"""

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from trimtab.algorithms.base import HOW_TO_EXTEND, Algorithm
from trimtab.errors import CheckpointError, ConfigError, suggest
from trimtab.spaces.problem import Problem
from trimtab.user_code import absolute, find

# Config name: module and class.
_ALGORITHMS = {
    "auto": ("auto", "Auto"),
    "epsilon_greedy": ("bandits", "EpsilonGreedy"),
    "ucb": ("bandits", "UCB"),
    "thompson": ("bandits", "Thompson"),
    "gradient_bandit": ("bandits", "GradientBandit"),
    "lin_ucb": ("linear", "LinUCB"),
    "linear_thompson": ("linear", "LinearThompson"),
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
    "nsac": ("nsac", "NSAC"),
    "iql": ("iql", "IQL"),
}
NAMES = tuple(_ALGORITHMS)

# By source, or by name where there is none. The newest comes last.
_outside: dict[str, type[Algorithm]] = {}


def register(kind: type[Algorithm]) -> None:
    """A class that is defined again, as in a notebook, replaces its earlier self."""
    key = source_of(kind) or kind.name
    _outside.pop(key, None)
    _outside[key] = kind


def source_of(kind: type[Algorithm]) -> str | None:
    """None for a class of the main script, which an import would run again, or of a function."""
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if file is None or kind.__module__ == "__main__" or "<" in kind.__qualname__:
        return None
    # A lone file is seldom on another process's import path.
    lone = file.endswith(".py") and not getattr(module, "__package__", None)
    return f"{Path(file).resolve() if lone else kind.__module__}:{kind.__qualname__}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _defined(name: str) -> type[Algorithm] | None:
    named = [kind for kind in _outside.values() if _letters(kind.name) == _letters(name)]
    return named[-1] if named else None


def find_algorithm(name: str) -> type[Algorithm]:
    """By its config name, in any case and with any punctuation: `Q-learning` is `q_learning`."""
    for known, (module, kind) in _ALGORITHMS.items():
        if _letters(known) == _letters(name):
            found: type[Algorithm] = getattr(import_module(f"trimtab.algorithms.{module}"), kind)
            return found
    if (defined := _defined(name)) is not None:
        return defined
    names = [*NAMES, *(kind.name for kind in _outside.values())]
    raise ConfigError(f"unknown algorithm {name!r}. {suggest(name, names)}", ("name",))


def class_of(section: Mapping[str, Any]) -> type[Algorithm]:
    """The class that a config's section names. This imports a `source` that is not yet loaded."""
    name, source = str(section["name"]), section.get("source")
    if ":" in name:
        return _imported(name, "name")
    if source is None:
        # A `source` of null still marks it as the user's, should Trimtab gain one of that name.
        return (_defined(name) if "source" in section else None) or find_algorithm(name)
    kind = _imported(str(source), "source")
    if _letters(kind.name) != _letters(name):
        raise ConfigError(f"{source} is {kind.name!r}, not {name!r}. Drop one.", ("source",))
    return kind


def _imported(source: str, key: str) -> type[Algorithm]:
    if (whole := absolute(source)) in _outside:
        return _outside[whole]
    try:
        found = find(whole)
    except ConfigError as error:
        raise error.under(key) from error.__cause__
    if not (inspect.isclass(found) and issubclass(found, Algorithm) and hasattr(found, "name")):
        raise ConfigError(f"{source} is not an algorithm. {HOW_TO_EXTEND}", (key,))
    return found


def without_unasked_code(section: Mapping[str, Any], path: object, allowed: bool) -> dict[str, Any]:
    """The section of the checkpoint at `path`, such that parsing it imports only if `allowed`.

    A class that this process has defined needs no import, wherever its file now is.
    """
    name, source = str(section["name"]), section.get("source")
    if ":" not in name and "source" not in section:
        return dict(section)
    if (kind := _outside.get(str(source)) or _defined(name)) is not None:
        return {**section, "name": kind.name, "source": source_of(kind)}
    code = name if ":" in name else source
    if code is None:
        raise CheckpointError(
            f"{path} was trained with an algorithm of your own, {name!r}, that has no importable "
            "name. Define its class before loading."
        )
    if not allowed:
        raise CheckpointError(
            f"{path} names an algorithm of your own, {code}, and loading would run it. "
            "If you trust the file, pass allow_code=True. Or import the class first."
        )
    return dict(section)


def parse_algorithm(data: Any) -> Algorithm:
    """From a settings object, a name, or a config section. With no name it is `Auto`."""
    if isinstance(data, Algorithm):
        return data
    if isinstance(data, type) and issubclass(data, Algorithm):
        prefix = "tt." if data.__module__.startswith("trimtab.") else ""
        raise ConfigError(f"expected settings, got their class. Write {prefix}{data.__name__}().")
    if data is None or isinstance(data, str):
        data = {"name": data}
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"expected an algorithm with a `name` ({', '.join(NAMES)}), got {data!r}."
        )
    data = {**data, "name": "auto" if data.get("name") is None else data["name"]}
    kind = class_of(data)
    if missing := sorted(kind.__abstractmethods__):
        raise ConfigError(f"{kind.__name__} does not define {', '.join(missing)}.", ("name",))
    return kind.parse({k: v for k, v in data.items() if k not in ("name", "source")})


def check_fit(algorithm: Algorithm, problem: Problem) -> None:
    """Refuse a problem that the algorithm cannot serve, and name those that can."""
    if (reason := algorithm.objection(problem)) is None:
        return
    able = [kind.__name__ for kind in map(find_algorithm, NAMES) if not kind.objection(problem)]
    cure = f" These can serve it: {', '.join(able)}." if able else ""
    raise ConfigError(f"{type(algorithm).__name__} {reason}.{cure}", ("algorithm",))
