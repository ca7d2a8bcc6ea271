"""Keep shapes honest, and few."""

from typing import Any


def same_shape(**arrays: Any) -> None:
    """Refuse to broadcast. Under `jax.jit` this runs once, while tracing."""
    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"these must have one shape, and are never broadcast: {shapes}")


def bucket(size: int) -> int:
    """The power of two that a ragged batch is padded to, so that few shapes get compiled."""
    return 1 << max(size - 1, 0).bit_length()
