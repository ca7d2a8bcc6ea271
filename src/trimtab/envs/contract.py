"""What Gymnasium's interface asks of `reset` and `step`, with the cure where it is not met."""

import inspect
from collections.abc import Mapping
from typing import Any

from trimtab.errors import ContractError

_FROM_WRAPPERS = {"seed": None, "options": None}


def checked_reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    """`env.reset(**arguments)`."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        inner = getattr(env, "unwrapped", env)
        try:
            inspect.signature(inner.reset).bind(**(arguments if inner is env else _FROM_WRAPPERS))
        except TypeError:
            raise ContractError(
                f"the environment's reset does not take its arguments ({error}). Define it as "
                "reset(self, *, seed=None, options=None)."
            ) from error
        raise
    if not (_holds(result, 2) and isinstance(result[1], Mapping)):
        raise ContractError(
            f"the environment's reset must return (observation, info), and gave {_kind(result)}. "
            "End it with `return observation, {}`."
        )
    return result[0], result[1]


def checked_step(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    """What `env.step` returned."""
    if _holds(result, 5) and isinstance(result[4], (dict, Mapping)):
        return result  # type: ignore[no-any-return]
    cure = ""
    if _holds(result, 4):
        cure = " Split the old `done` into terminated, for a true end, and truncated, for a limit."
    elif _holds(result, 5):
        cure = f" The info must be a dict, such as {{}}, and is {_kind(result[4])}."
    raise ContractError(
        "the environment's step must return (observation, reward, terminated, truncated, info), "
        f"and gave {_kind(result)}.{cure}"
    )


def _holds(result: Any, count: int) -> bool:
    return isinstance(result, (tuple, list)) and len(result) == count


def _kind(result: Any) -> str:
    if isinstance(result, tuple):
        return f"{len(result)} values"
    return "None" if result is None else f"one {type(result).__name__}"
