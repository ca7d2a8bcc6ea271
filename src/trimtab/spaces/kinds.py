"""Complex-valued arrays and parameterised actions, as Gymnasium spaces."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.typing import ArrayLike, DTypeLike, NDArray

from trimtab.errors import ConfigError

Array = NDArray[Any]
Shape = tuple[int, ...]

NO_BOUND = 1e30
"""Environments write "no bound" as the largest float, too."""
MOST_ENTRIES = 2**28
"""Of a leaf. A Box keeps several arrays of its own shape, so a slip could take all memory."""


def is_from_old_gym(thing: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "gym" for kind in type(thing).__mro__)


def old_gym_cure(space: Any) -> str:
    cure = " It is from the old `gym` package: build the same space with gymnasium.spaces."
    return cure * is_from_old_gym(space)


class Complex(Space[NDArray[Any]]):
    """Unbounded complex arrays of one shape."""

    def __init__(
        self, shape: Sequence[int], dtype: DTypeLike = np.complex128, seed: int | None = None
    ) -> None:
        if np.dtype(dtype).kind != "c":
            raise ConfigError(f"Complex takes complex64 or complex128, got {np.dtype(dtype)}.")
        if np.ndim(shape) != 1 or any(size < 0 or size != int(size) for size in shape):
            raise ConfigError(f"a shape holds whole sizes of 0 or more, got {shape}.")
        super().__init__(tuple(int(size) for size in shape), np.dtype(dtype), seed)

    @property
    def is_np_flattenable(self) -> bool:
        """False: Gymnasium flattens only into real arrays."""
        return False

    def sample(self, mask: None = None, probability: None = None) -> NDArray[Any]:
        """Draw real and imaginary parts from N(0, 1)."""
        real, imaginary = self.np_random.normal(size=(2, *(self.shape or ())))
        return np.asarray(real + 1j * imaginary, dtype=self.dtype)

    def contains(self, x: Any) -> bool:
        """Whether `x` has this shape, and a dtype that converts to this one without loss."""
        array = np.asarray(x)
        return array.shape == self.shape and bool(np.can_cast(array.dtype, np.dtype(self.dtype)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Complex) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __repr__(self) -> str:
        return f"Complex({self.shape}, {self.dtype})"


# Vector environments batch a Complex space as they do a Box.
@batch_space.register(Complex)
def _batch_complex(space: Complex, n: int = 1) -> Complex:
    return Complex((n, *(space.shape or ())), np.dtype(space.dtype))


_function: Any
for _function in (concatenate, create_empty_array, iterate):
    _function.register(Complex, _function.dispatch(Box))


class Parameterized(Tuple):  # type: ignore[type-arg]  # Not generic in Gymnasium 1.1.
    """One of several choices, each with real parameters of its own.

    An action is `(choice, (parameters of each choice, ...))`. A choice given as `None` has
    parameters of shape `(0,)`. `ownership[k, j]` says whether choice k uses parameter j, counting
    over all parameters in C order.
    """

    ownership: NDArray[np.bool_]

    def __init__(self, parameters: Sequence[Box | None], seed: int | None = None) -> None:
        given = list(parameters) if isinstance(parameters, Iterable) else []
        boxes = [Box(0.0, 0.0, (0,)) if box is None else box for box in given]
        if not boxes or not all(isinstance(box, Box) for box in boxes):
            raise ConfigError(
                f"Parameterized takes a Box or None for each choice, got {given or parameters}."
            )
        super().__init__((Discrete(len(boxes)), Tuple(boxes)), seed)
        self.ownership = np.repeat(np.eye(len(boxes), dtype=bool), [b.low.size for b in boxes], 1)

    @classmethod
    def from_ownership(cls, space: Space[Any], matrix: ArrayLike) -> Self:
        """Wrap a `Tuple(Discrete, Box)`, whose actions stay `(choice, all parameters)`.

        `matrix` has a row for each choice and a column for each parameter, with 1 where the
        choice uses the parameter. A parameter may have several owners, but not none.
        """
        parts = space.spaces if isinstance(space, Tuple) else ()
        if len(parts) != 2 or not isinstance(parts[0], Discrete) or not isinstance(parts[1], Box):
            raise ConfigError(f"from_ownership takes a Tuple(Discrete, Box), got {space}.")
        expected = (int(parts[0].n), parts[1].low.size)
        ownership = np.asarray(matrix, dtype=object)
        if ownership.shape != expected:
            raise ConfigError(
                f"the ownership matrix must be choices × parameters, {expected}; "
                f"got {ownership.shape}."
            )
        if not ((ownership == 0) | (ownership == 1)).all():
            raise ConfigError(f"the ownership matrix holds only 0 and 1, got {ownership.tolist()}.")
        if (unowned := np.flatnonzero(~ownership.astype(bool).any(axis=0))).size:
            raise ConfigError(f"parameter {unowned[0]} belongs to no choice: its column is all 0.")
        wrapped = cls.__new__(cls)
        Tuple.__init__(wrapped, parts)
        wrapped.ownership = ownership.astype(bool)
        return wrapped

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Parameterized)
            and self.spaces == other.spaces
            and np.array_equal(self.ownership, other.ownership)
        )

    def __repr__(self) -> str:
        choice, parameters = self.spaces
        if isinstance(parameters, Tuple):
            return f"Parameterized({[box if box.low.size else None for box in parameters]})"
        matrix = self.ownership.astype(int).tolist()
        return f"Parameterized.from_ownership(Tuple({choice}, {parameters}), {matrix})"
