"""What Gymnasium's interface asks of an environment, with the cure where that is not met."""

import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import Env, Wrapper
from gymnasium.spaces import Dict, Graph, Sequence, Tuple
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from trimtab.errors import ConfigError, ContractError
from trimtab.spaces.kinds import is_from_old_gym
from trimtab.spaces.spec import Spec

_RULES = {
    "reset": (
        "the environment's reset must take `seed` and `options`, and return (observation, info)"
    ),
    "step": (
        "the environment's step must return (observation, reward, terminated, truncated, info), "
        "where the old `done` is split into a true end and a time limit"
    ),
}
# A wrapper takes a result apart before it can be checked here. This is how that fails.
_WRAPPER_FAILURES = re.compile(
    r"unpack|keyword argument '(seed|options)'|positional argument|no attribute 'items'|"
    r"element with a sequence|a real number, not|step result|`Env\.step`|`env\.reset\(\)`"
)


def check_env(env: Any, expected: str) -> None:
    """Refuse all but a Gymnasium environment, single or vector, that has its spaces."""
    if not isinstance(env, Env | VectorEnv):
        raise ConfigError(f"expected {expected}, got {env!r:.200}.{_cure_for(env)}")
    for label in ("observation", "action"):
        name = f"{'single_' * isinstance(env, VectorEnv)}{label}_space"
        if (space := getattr(env, name, None)) is None:
            raise ConfigError(
                f"the environment has no {name}. Set it in __init__, to a space such as "
                "gymnasium.spaces.Box(-1, 1, (3,))."
            )
        # An agent's settings may drop or pad the parts of an observation.
        if label == "action" or not isinstance(space, Dict | Tuple | Sequence | Graph):
            Spec(space, label)


def _cure_for(thing: Any) -> str:
    if is_from_old_gym(thing):
        return (
            " It is from the old `gym` package. Port it to Gymnasium, or wrap it in Shimmy's "
            "GymV21CompatibilityV0 or GymV26CompatibilityV0."
        )
    if callable(thing):
        return " Call it to make one."
    if isinstance(thing, str):
        return " Make one with gymnasium.make."
    if hasattr(thing, "possible_agents"):
        return " An environment with many agents needs a tt.Team."
    if isinstance(thing, list | tuple):
        return " For several copies, use gymnasium.vector.SyncVectorEnv."
    return " Make its class a subclass of gymnasium.Env." * hasattr(thing, "step")


def checked_reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    try:
        result = env.reset(**arguments)
    except Exception as error:
        _explain("reset", error)
        raise
    match result:
        case [observation, Mapping() | [Mapping(), *_] | None as info]:
            return observation, info or {}
    raise ContractError(f"{_RULES['reset']}. It gave {_describe(result)}.")


def checked_step(env: Any, action: Any) -> Any:
    try:
        result = env.step(action)
    except Exception as error:
        _explain("step", error)
        raise
    if not (isinstance(result, (tuple, list)) and len(result) == 5):
        raise ContractError(f"{_RULES['step']}. It gave {_describe(result)}.")
    return result


def _explain(call: str, error: Exception) -> None:
    """Raise the cure if the interface is at fault. The environment's own errors stay its own."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
    if module == "gymnasium.core" and isinstance(error, NotImplementedError) and function == call:
        raise ContractError(f"{_RULES[call]}. It has no such method.") from error
    wraps = isinstance(frame.f_locals.get("self"), Wrapper | VectorWrapper) and function == call
    relays = module.startswith((__name__, "gymnasium.vector", "gymnasium.utils"))
    if (wraps or relays) and _WRAPPER_FAILURES.search(str(error)):
        raise ContractError(f"{_RULES[call]}. Calling it ended in: {error}") from error


def _describe(result: Any) -> str:
    if isinstance(result, tuple):
        return f"({', '.join(type(item).__name__ for item in result)})"
    return "None" if result is None else f"one {type(result).__name__}"


def layers(env: Any, stream: int | None = None) -> Iterator[Any]:
    """`env` and all that it wraps in this process, from outside in. `stream` picks one copy."""
    yield env
    if isinstance(env, SyncVectorEnv):
        for member in env.envs if stream is None else [env.envs[stream]]:
            yield from layers(member)
    elif isinstance(inner := vars(env).get("env"), Env | VectorEnv):
        yield from layers(inner, stream)
