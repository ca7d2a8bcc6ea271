"""The table of rules, by the name of the operator. An in-place form takes the plain one's.

A rule is given those arguments of the operator's schema that it names, with each tensor as a
`Value`. The first is always `x`. It may also name these:

    result   what PyTorch got. A rule's own result is given that shape and type.
    known    the arguments as PyTorch has them, where they are the same for all weights and inputs.
    run      the operator itself, as a function of its first argument.
    builder  the graph's.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register
