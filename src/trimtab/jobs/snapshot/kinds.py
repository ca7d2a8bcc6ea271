"""Which of the things in an environment are state, which are fixtures, and which are opaque."""

import logging
import struct
import sys
from contextlib import suppress
from types import BuiltinFunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from trimtab.agent.agent import Agent
from trimtab.errors import TrimtabError
from trimtab.jobs.snapshot.simulators import MUJOCO_MODEL, model_checksum
from trimtab.settings import Settings
from trimtab.team.team import Team

# Their objects keep all their state in attributes, and their functions keep none between calls.
_KNOWN = frozenset({"trimtab", "gymnasium", "pettingzoo", "mpe2", "ale_py", "mujoco", "numpy"})
_KNOWN |= {"jax", "jaxlib", "builtins", "math", "types"}
_FIXTURES = (type, np.ufunc, logging.Logger, EnvSpec, Settings, Agent, Team)
_DRAWING = {"Surface", "Font", "Clock"}
_POINTER_BYTES = struct.calcsize("P")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class UnrestorableError(TrimtabError):
    """The message says why, as a clause."""


def name_of(thing: Any) -> str:
    """The full name of a class or function."""
    return f"{_module_of(thing)}:{getattr(thing, '__qualname__', '')}"


def _module_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", ""))  # SWIG's types have none.


def package_of(value: Any) -> str:
    return _module_of(type(value)).partition(".")[0]


def is_known(thing: Any) -> bool:
    """Of a class, a function or a module."""
    module = thing.__name__ if isinstance(thing, ModuleType) else _module_of(thing)
    return module.partition(".")[0] in _KNOWN


def is_jax_array(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_for_drawing(value: Any) -> bool:
    return package_of(value) == "pygame" and type(value).__name__ in _DRAWING


def is_environment(kind: type) -> bool:
    return hasattr(kind, "reset") and hasattr(kind, "step")


def saves_itself(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def fixture_name(value: Any) -> str | None:
    """What tells `value` from its like, if it is something that stepping does not change."""
    if isinstance(value, ModuleType):
        return value.__name__ if is_known(value) else None
    if isinstance(value, BuiltinFunctionType):
        is_function = isinstance(value.__self__, ModuleType | None)
        return name_of(value) if is_function and is_known(value) else None
    if name_of(type(value)) == MUJOCO_MODEL:
        return f"MuJoCo model {model_checksum(value)}"
    compiled = package_of(value) in ("jax", "jaxlib") and not is_jax_array(value)
    # It holds a JaxEnv's functions, which are pure. Importing its class would load JAX.
    pure = (package_of(value), type(value).__name__) == ("trimtab", "Simulator")
    if compiled or pure or isinstance(value, _FIXTURES):
        return name_of(value if hasattr(value, "__qualname__") else type(value))
    return None


def is_plain_class(kind: type) -> bool:
    """Whether an instance is its attributes and nothing more."""
    if kind is SimpleNamespace:
        return True
    # A compiled class can pass for Python's in its flags, but not in its size.
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    if kind.__itemsize__ or kind.__basicsize__ > object.__basicsize__ + pointers * _POINTER_BYTES:
        return False
    return all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        and _module_of(base) != "ctypes"
        for base in kind.__mro__[:-1]
        if _module_of(base) != "typing"
    )


def attributes_of(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    found.pop("__orig_class__", None)
    for name, slot in slots_of(type(value)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }
