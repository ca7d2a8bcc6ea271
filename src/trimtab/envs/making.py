"""Make a Gymnasium environment from its id, with each way that can fail as a `ConfigError`."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

from trimtab.errors import ConfigError


def make_registered(env_id: str, options: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    with making(env_id, options):
        return gymnasium.make(env_id, **options)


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
        "or `module:id` for one that importing a module registers."
    )
