"""Which value of the graph each of PyTorch's tensors holds, through views and in-place writes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trimtab.graphs.graph import BOOL, FLOAT, INT
from trimtab.graphs.values import Complex, GraphBuilder, UnsupportedError
from trimtab.pytorch.operators.movement import box_of, overwritten
from trimtab.spaces.spec import Array


def as_array(tensor: torch.Tensor) -> Array:
    return np.array(tensor.detach().resolve_conj().resolve_neg().numpy())


def like(value: Any, tensor: torch.Tensor) -> Any:
    """In the tensor's shape and kind of type."""
    if tensor.is_complex():
        return Complex.of(value).view(tensor.shape)
    dtype = FLOAT if tensor.is_floating_point() else BOOL if tensor.dtype == torch.bool else INT
    return (value.real if isinstance(value, Complex) else value).cast(dtype).view(tensor.shape)


@dataclass
class _Memory:
    """A storage. Its `value` is that of `owner`, the first tensor on it, or None while it is fixed.

    Attributes:
        detached: The same entries as its detached views have them, if there are any. They share
            every write, but no gradient.
        weight: The name of the module's own tensor that it is.
        is_free: Whether it depends on the inputs or on what is trained.
    """

    owner: torch.Tensor
    value: Any = None
    detached: Any = None
    writes: int = 0
    weight: str | None = None
    is_free: bool = False


class Tensors:
    """It keeps every tensor alive, so that no address is used twice."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._memories: dict[int, _Memory] = {}
        self._values: dict[int, tuple[torch.Tensor, Any, int]] = {}
        """By identity: the tensor, its value, and the writes to its memory that this has seen."""
        self._detached: set[int] = set()

    def memory(self, tensor: torch.Tensor) -> _Memory:
        address = tensor.untyped_storage().data_ptr() if tensor.numel() else -id(tensor)
        if address not in self._memories:
            # A view of it, since the tensor's own shape may yet be changed in place.
            self._memories[address] = _Memory(tensor.detach())
            self._values.setdefault(id(tensor), (tensor, None, 0))
        return self._memories[address]

    def is_fixed(self, tensor: torch.Tensor) -> bool:
        return self.memory(tensor).value is None

    def bind(
        self, tensor: torch.Tensor, value: Any, *, is_free: bool, weight: str | None = None
    ) -> None:
        """`tensor` is new, or is a view. An error as `value` is raised if it is ever used."""
        memory = self.memory(tensor)
        if memory.value is None:
            memory.value, memory.is_free, memory.weight = value, is_free, weight
        self._values[id(tensor)] = tensor, value, memory.writes

    def note_view(self, tensor: torch.Tensor, base: torch.Tensor, *, detaches: bool) -> None:
        """If `tensor` is on the memory of `base`, it is detached whenever that is."""
        memory = self.memory(tensor)
        if memory is self.memory(base) and (detaches or id(base) in self._detached):
            self._detached.add(id(tensor))
            memory.detached = memory.detached or memory.value.detach()

    def value(self, tensor: torch.Tensor) -> Any:
        if (memory := self.memory(tensor)).value is None:
            return self._builder.constant(as_array(tensor))
        _, value, writes = self._values.get(id(tensor), (None, None, -1))
        if value is None or writes != memory.writes:
            places = _places(tensor, memory.owner).ravel()
            value = memory.detached if id(tensor) in self._detached else memory.value
            if (box := box_of(places, value.shape)) is None:
                value = value.view((memory.owner.numel(),)).take(places, 0)
            for axis, (start, stop) in enumerate(box or ()):
                value = value.slice(axis, start, stop)
            self._values[id(tensor)] = tensor, (value := value.view(tensor.shape)), memory.writes
        if isinstance(value, Exception):
            raise value
        return value

    def before_writing(self, tensor: torch.Tensor) -> None:
        memory = self.memory(tensor)
        if memory.weight is not None:
            raise UnsupportedError(f"to change {memory.weight}, which is the module's own state")
        if memory.value is None:
            memory.value = self._builder.constant(as_array(memory.owner))

    def write(self, tensor: torch.Tensor, value: Any) -> None:
        """Every view of its memory is read afresh from then on.

        Autograd sees no write under `no_grad`, and only detached views see one through their kind.
        """
        memory, is_detached = self.memory(tensor), id(tensor) in self._detached
        places = _places(tensor, memory.owner)

        def changed(old: Any, *, is_seen: bool) -> Any:
            new = overwritten(old, places, value)
            return new if is_seen and torch.is_grad_enabled() else new.in_place_of(old)

        memory.value = changed(memory.value, is_seen=not is_detached)
        memory.detached = memory.detached and changed(memory.detached, is_seen=is_detached)
        memory.writes, memory.is_free = memory.writes + 1, True
        if torch.is_grad_enabled():
            self._values[id(tensor)] = tensor, value, memory.writes


def _places(tensor: torch.Tensor, owner: torch.Tensor) -> Array:
    """For each entry of a view, its number among the owner's."""
    if tensor.dtype != owner.dtype or tensor.is_conj() or tensor.is_neg():
        raise UnsupportedError("on a complex array that is changed in place, and viewed in parts")
    numbers = np.full(owner.untyped_storage().nbytes() // owner.element_size(), -1)
    numbers[_offsets(owner)] = np.arange(owner.numel()).reshape(owner.shape)
    if ((places := np.asarray(numbers[_offsets(tensor)])) < 0).any():
        raise UnsupportedError("on memory that lies outside every array of the module")
    return places


def _offsets(tensor: torch.Tensor) -> Array:
    steps = zip(np.indices(tensor.shape, sparse=True), tensor.stride(), strict=True)
    return np.asarray(sum((axis * stride for axis, stride in steps), int(tensor.storage_offset())))
