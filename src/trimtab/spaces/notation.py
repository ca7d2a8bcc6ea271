"""How messages write shapes and positions: as Python does, or as Fortran does."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

FORTRAN: ContextVar[bool] = ContextVar("fortran", default=False)
"""True while a call from Fortran is being served."""


def shape_text(shape: Sequence[object]) -> str:
    """A shape in the caller's axis order. Entries may be text, such as `"..."`."""
    sizes = [str(size) for size in shape]
    if FORTRAN.get():
        return f"({', '.join(reversed(sizes))})"
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


def index_text(index: Iterable[int]) -> str:
    """A position in an array, in the caller's axis order and base."""
    positions = [int(position) for position in index]
    if FORTRAN.get():
        return f"({', '.join(str(position + 1) for position in reversed(positions))})"
    return str(positions)


def path_text(label: str, path: Iterable[str | int]) -> str:
    """For example `observation["sensors"][0]`."""
    return label + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


def first_index(flags: ArrayLike) -> tuple[int, ...]:
    """Where the first true flag is."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), np.shape(flags)))


def at_text(index: tuple[int, ...]) -> str:
    return f" at {index_text(index)}" if index else ""
