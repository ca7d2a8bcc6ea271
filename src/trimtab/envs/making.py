"""Make a Gymnasium environment from its id, with each way that can fail as a `ConfigError`."""

import difflib
import importlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from trimtab.errors import ConfigError
from trimtab.user_code import find, is_source

_LIMIT = "max_episode_steps"


def make_registered(env_id: str, options: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    with making(env_id, options):
        return gymnasium.make(env_id, **options)


def own_maker(env_id: object) -> Any:
    """The class or function that `file.py:NAME` or `module:NAME` names. None for an id."""
    if not isinstance(env_id, str) or not is_source(env_id):
        return None
    place, _, name = env_id.rpartition(":")
    if not place.endswith(".py"):  # `module:id` is Gymnasium's, and the id needs no version.
        with making(env_id, {}):
            module = importlib.import_module(place)
        if not hasattr(module, name) or any(x.name == name for x in gymnasium.registry.values()):
            return None
    if not callable(found := find(env_id)):
        raise ConfigError(f"{env_id} is not a class, or a function that makes an environment.")
    return found


def make_own(env_id: str, maker: Any, options: Mapping[str, Any]) -> Any:
    """As for an id, `max_episode_steps` sets a time limit, unless the maker takes that itself."""
    own = dict(options)
    with making(env_id, options):
        takes_limit = _LIMIT in own and _LIMIT in inspect.signature(maker).parameters
        limit = None if takes_limit else own.pop(_LIMIT, None)
        env = maker(**own)
        return env if limit is None else TimeLimit(env, limit)


@contextmanager
def making(env_id: str, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv):
        raise ConfigError(_unknown(env_id)) from None
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(f"{env_id} needs something that is not installed: {error}") from error
    except Exception as error:
        if "Malformed environment ID" in str(error) or "No registered env" in str(error):
            raise ConfigError(_unknown(env_id)) from None
        # Gymnasium appends its own call to the message of a constructor's TypeError.
        reason = str(error).partition(" was raised from the environment creator")[0]
        given = f" with the options {dict(options)}" if options else ""
        raise ConfigError(f"cannot make {env_id}{given}: {reason or repr(error)}") from error


def _unknown(env_id: str) -> str:
    if env_id.endswith(".py"):
        return f"name the environment's class in that file, as in {env_id}:Reactor."
    if env_id.upper().startswith("ALE/"):
        game = env_id[4:].partition("-v")[0]
        return (
            f"there is no environment {env_id!r} until ale_py is imported: write ale_py:{env_id}. "
            "With the usual preprocessing it is trimtab/Atari100k-v0, with "
            f"run.env_options.game={game}."
        )
    known = {name.lower(): name for name in gymnasium.registry}
    if nearest := difflib.get_close_matches(env_id.rpartition(":")[2].lower(), known, n=1):
        return f"there is no environment {env_id!r}. Did you mean {known[nearest[0]]!r}?"
    return (
        f"there is no environment {env_id!r}. Give a Gymnasium id such as CartPole-v1, "
        "FILE.py:CLASS, or `module:id` for one that importing a module registers."
    )
