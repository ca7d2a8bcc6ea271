"""Signs that an environment keeps state where no snapshot can see it."""

import dis
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any

# Their functions keep nothing between calls, or only what a snapshot holds anyway.
STATELESS = frozenset({"numpy", "scipy", "jax", "jaxlib", "mujoco", "pygame", "cv2", "ale_py"})
_KNOWN = frozenset({"gymnasium", "pettingzoo", "trimtab"})
_FROM_A_MODULE = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


@cache
def outside_state(kind: type) -> str | None:
    """A clause, if its methods, or the functions that they call, use a global or compiled code."""
    waiting = [
        function
        for base in kind.__mro__
        for member in vars(base).values()
        for function in _functions_of(member)
    ]
    seen = set()
    while waiting:
        function = waiting.pop()
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        waiting.append(getattr(function, "__wrapped__", None))
        if _is_library(function.__module__, STATELESS | _KNOWN):
            continue
        used = None
        for instruction in _instructions(function.__code__):
            operation, name = instruction.opname, instruction.argval
            if operation == "STORE_GLOBAL":
                return f"{function.__qualname__} changes the global variable {name}"
            if operation == "LOAD_GLOBAL":
                waiting.append(used := function.__globals__.get(name))
            elif operation == "IMPORT_NAME":
                used = sys.modules.get(name)
            elif operation in _FROM_A_MODULE and isinstance(used, ModuleType):
                used = vars(used).get(name)
            elif operation != "EXTENDED_ARG":
                used = None
            if used is not None and _is_compiled(used):
                return f"{function.__qualname__} uses {name}, which is compiled code"
    return None


def _functions_of(member: Any) -> list[Any]:
    if isinstance(member, property):
        return [member.fget, member.fset]
    if isinstance(member, cached_property):
        return [member.func]
    return [member.__func__ if isinstance(member, staticmethod | classmethod) else member]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_library(module: object, others: frozenset[str]) -> bool:
    package = str(module).partition(".")[0]
    return package in others or package in sys.stdlib_module_names


def _is_compiled(value: Any) -> bool:
    kind = type(value)
    home = getattr(kind, "__module__", "")
    # These are how ctypes, CFFI and f2py present a library's routines.
    if home in ("ctypes", "_cffi_backend") or kind.__name__ == "fortran":
        return True
    if isinstance(value, ModuleType):
        module: Any = value
    else:
        module = sys.modules.get(str(getattr(value, "__module__", home)))
    file = str(getattr(module, "__file__", ""))
    return file.endswith(tuple(EXTENSION_SUFFIXES)) and not _is_library(module.__name__, STATELESS)
