"""Batches, which are arrays or nests of dicts and tuples of them, in NumPy or in PyTorch."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trimtab.envs.contract import checked_reset, checked_step


class InNumPy:
    """An environment's checked calls. If it observes PyTorch tensors, it gets actions as such."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._device: str | None = None

    def reset(self, **arguments: Any) -> Any:
        result = checked_reset(self.env, **arguments)
        if "torch" in sys.modules:
            tensors = filter(_is_tensor, leaves_of(result[0]))
            self._device = next((str(tensor.device) for tensor in tensors), None)
        return result if self._device is None else on_host(result)

    def step(self, action: Any) -> Any:
        if (device := self._device) is None:
            return checked_step(self.env, action)
        tensors = _mapped(lambda x: sys.modules["torch"].tensor(x, device=device), action)
        return on_host(tuple(checked_step(self.env, tensors)))

    def release(self) -> None:
        """Undo whatever was attached to the environment."""


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _mapped(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: _mapped(function, member) for key, member in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_mapped(function, member) for member in batch)
    return function(batch)


def leaves_of(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        batch = tuple(batch[key] for key in sorted(batch, key=str))
    if isinstance(batch, tuple):
        return [leaf for member in batch for leaf in leaves_of(member)]
    return [batch]


def on_host(batch: Any) -> Any:
    return _mapped(lambda x: x.numpy(force=True) if _is_tensor(x) else x, batch)


def batched_info(env: Any, info: Any) -> Mapping[str, Any]:
    """A vector environment's info in its usual form, where `DictInfoToList` has made it a list."""
    if not isinstance(info, list | tuple):
        return info or {}
    batched: dict[str, Any] = {}
    for stream, own in enumerate(info):
        batched = env._add_info(batched, on_host(own), stream)
    return batched


def rows_of(batch: Any, index: Any) -> Any:
    return _mapped(lambda leaf: np.asarray(leaf)[index], batch)


def final_of(finals: Any, stream: Any) -> Any:
    """From `info["final_obs"]`, which is a batch, or a list with None for those that go on."""
    return on_host(finals[stream]) if isinstance(finals, list) else rows_of(on_host(finals), stream)


def copied(batch: Any) -> Any:
    return _mapped(np.array, batch)


def put_rows(batch: Any, index: Any, rows: Any) -> None:
    """In place. None, as a terminated episode's final observation may be, makes reals NaN."""
    if not isinstance(batch, np.ndarray):
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            put_rows(batch[key], index, None if rows is None else rows[key])
    elif rows is not None:
        batch[index] = rows
    elif batch.dtype.kind in "fc":
        batch[index] = np.nan
