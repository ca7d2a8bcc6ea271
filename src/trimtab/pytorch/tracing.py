"""Runs a module once, and writes each ATen operator that it reaches into a graph.

A module, TorchScript and an exported program all come down to the same dispatcher, so this one way
serves the three.
"""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._decomp import get_decompositions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from trimtab.graphs.values import Complex, GraphBuilder, Shaped, UnsupportedError
from trimtab.pytorch.operators import RULES
from trimtab.pytorch.tensors import Tensors, as_array, like

_ON_DATA = "Its control flow, or a shape, depends on the data. Use torch.where for a choice."
_OWN_BACKWARD = "Its `backward` would be lost. For a straight-through gradient, use detach()."
# They read only the shape and type of their argument.
_FROM_SHAPE = re.compile(r"(zeros|ones|empty|full)_like|new_(zeros|ones|empty|full).*|_assert.*")
_LEAVES_PYTORCH = ("numpy", "tolist", "__array__", "__dlpack__")
_NO_DROPOUT = {"train": False, "dropout_p": 0.0}
_ACTING = _NO_DROPOUT | {"training": False}
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<")


class RefusedError(Exception):
    """`operator` is ATen's name for it. `place` is the user's line, if it is on Python's stack."""

    def __init__(self, operator: str, reason: str) -> None:
        super().__init__(operator, reason)
        self.operator, self.reason = operator, reason
        inside = takewhile(lambda frame: frame.name != "_forward", traceback.extract_stack()[::-1])
        frame = next((f for f in inside if not f.filename.startswith(_NOT_THE_USERS)), None)
        self.place = frame and f"{frame.filename}, line {frame.lineno}: {frame.line}"


def _forward(call: Callable[[], Any], watch: Any, mode: Any) -> Any:
    """In inference mode operators arrive whole. Gradients stay on, so that `no_grad` shows."""
    unfused = torch.jit.optimized_execution(False)
    with torch.inference_mode(), torch.enable_grad(), unfused, _plain_kernels(), watch, mode:
        return call()


@contextmanager
def _plain_kernels() -> Iterator[None]:
    backends = torch.backends
    usual = backends.mkldnn.enabled, backends.mha.get_fastpath_enabled()
    backends.mkldnn.enabled = False
    backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        backends.mkldnn.enabled = usual[0]
        backends.mha.set_fastpath_enabled(usual[1])


def _has_its_own_backward() -> bool:
    """Whether the present operator is inside a `torch.autograd.Function`."""
    apply = torch.autograd.Function.apply.__code__
    return any(frame.f_code is apply for frame, _ in traceback.walk_stack(None))


def _arguments(operator: Any, given: Any, options: Any) -> dict[str, Any]:
    named = {each.name: each.default_value for each in operator._schema.arguments}
    return named | dict(zip(named, given, strict=False)) | dict(options or {})


def _call(operator: Any, arguments: Mapping[str, Any], how: Any = None) -> Any:
    keywords = {each.name for each in operator._schema.arguments if each.kwarg_only}
    given = [value for name, value in arguments.items() if name not in keywords]
    return (how or operator)(*given, **{name: arguments[name] for name in keywords})


class _Mode(TorchDispatchMode):
    """`settings` replace the arguments of those names, in every operator."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._settings = settings

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or each use would import the compiler, which takes seconds.

    def arguments(self, operator: Any, given: Any, options: Any) -> dict[str, Any]:
        arguments = _arguments(operator, given, options)
        if "batch_norm" in operator.__name__ and arguments.get("running_mean", 0) is None:
            reason = "It keeps no running statistics, so samples would mix in acting."
            raise RefusedError("batch norm", reason)
        return {name: self._settings.get(name, value) for name, value in arguments.items()}


class Steady(_Mode):
    """Turns dropout off, and unless `by_batch` has batch norm use its running statistics.

    A traced or exported program has no `eval()` that would.
    """

    def __init__(self, *, by_batch: bool) -> None:
        super().__init__(_NO_DROPOUT if by_batch else _ACTING)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func, self.arguments(func, args, kwargs))

    def run(self, call: Callable[[], Any]) -> Any:
        return _forward(call, _Watch(lambda *_: None), self)


class _Watch(TorchFunctionMode):
    """Sees what leaves PyTorch without an operator."""

    def __init__(self, leaves: Callable[[str, torch.Tensor], None]) -> None:
        self._leaves = leaves

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _LEAVES_PYTORCH:
            self._leaves(name, args[0])
        return func(*args, **kwargs or {})


class Tracer(_Mode):
    """For `training`, dropout and batch norm are as the module has them.

    Attributes:
        refusal: The first, which stands even if the module has caught it.
    """

    def __init__(self, *, training: bool) -> None:
        super().__init__({} if training else _ACTING)
        self.builder = GraphBuilder()
        self.tensors = Tensors(self.builder)
        self.refusal: RefusedError | None = None
        self._under_way: list[str] = []

    def run(self, call: Callable[[], Any]) -> Any:
        return _forward(call, _Watch(self._check_exit), self)

    def _check_exit(self, name: str, tensor: torch.Tensor) -> None:
        if not self._under_way and self._is_free([tensor]):
            raise self._refused(f"Tensor.{name}", "The values leave PyTorch there.")

    def _refused(self, operator: str, reason: str) -> RefusedError:
        self.refusal = self.refusal or RefusedError(operator, reason)
        return self.refusal

    def _is_free(self, tensors: list[torch.Tensor]) -> bool:
        return any(self.tensors.memory(tensor).is_free for tensor in tensors)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        self._under_way.append(f"{func.namespace}.{name}")
        try:
            return self._record(func, name, self.arguments(func, args, kwargs))
        except UnsupportedError as error:
            raise self._refused(self._operator(), f"Trimtab lacks it {error}.") from None
        finally:
            self._under_way.pop()

    def _operator(self) -> str:
        outer, inner = self._under_way[0], self._under_way[-1]
        return outer if outer == inner else f"{outer}, by way of {inner}"

    def _record(self, operator: Any, name: str, arguments: dict[str, Any]) -> Any:
        tensors = [x for x in tree_leaves(list(arguments.values())) if isinstance(x, torch.Tensor)]
        draws = torch.Tag.nondeterministic_seeded in operator.tags
        is_fixed = all(map(self.tensors.is_fixed, tensors))
        if (is_fixed and not draws) or _FROM_SHAPE.fullmatch(name):
            return self._fixed(operator, name, arguments)
        if self._is_free(tensors) and _has_its_own_backward():
            raise self._refused("torch.autograd.Function", _OWN_BACKWARD)
        is_aten = operator.namespace == "aten"  # Others may use the same names otherwise.
        rule = (RULES.get(name) or RULES.get(name.removesuffix("_"))) if is_aten else None
        if rule is not None and not any(each.is_out for each in operator._schema.arguments):
            return self._by_rule(rule, operator, arguments, is_free=draws or self._is_free(tensors))
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}:
            if self._is_free(tensors):
                raise self._refused(self._under_way[0], _ON_DATA)
            return self._fixed(operator, name, arguments)
        with self:
            result = _call(operator, arguments, operator.decompose)
            if result is NotImplemented and (parts := _decomposition(operator)):
                result = _call(operator, arguments, parts)
        if result is NotImplemented:
            raise self._refused(self._operator(), "Trimtab lacks that operator.")
        return result

    def _fixed(self, operator: Any, name: str, arguments: Any) -> Any:
        """Its result is the same for all inputs and weights, so the graph needs only that."""
        result = _call(operator, arguments)
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.tensors.memory(tensor)
            if "empty" in name:
                tensor.zero_()
        return result

    def _by_rule(
        self, rule: Any, operator: Any, arguments: dict[str, Any], *, is_free: bool
    ) -> Any:
        tensors, (first, *_) = self.tensors, operator._schema.arguments
        target = arguments[first.name]
        writes = first.alias_info and first.alias_info.is_write
        writes = writes and torch.Tag.inplace_view not in operator.tags
        named = {"x" if key == first.name else key: value for key, value in arguments.items()}
        wanted = _parameters(rule)
        given = {key: value for key, value in named.items() if key in wanted or "**" in wanted}
        values = tree_map_only(torch.Tensor, tensors.value, given)
        if "known" in wanted:
            values["known"] = tree_map_only(torch.Tensor, self._if_known, given)
        if writes:
            tensors.before_writing(target)
        result = _call(operator, arguments)

        def run(array: Any) -> Any:
            return as_array(
                _call(operator, arguments | {first.name: torch.from_numpy(np.array(array))})
            )

        offered = {"result": result, "run": run, "builder": self.builder}
        try:
            made = rule(**values, **{key: item for key, item in offered.items() if key in wanted})
        except (AttributeError, TypeError):
            if not any(isinstance(x, Complex) for x in tree_leaves(values)):
                raise
            raise UnsupportedError("on complex values") from None
        results = [result] if isinstance(result, torch.Tensor) else result
        for tensor, value in zip(results, [made] if results is not result else made, strict=True):
            detaches = tensor is not target and (
                not torch.is_grad_enabled() or operator is torch.ops.aten.detach.default
            )
            if isinstance(value, Shaped):
                value = like(value, tensor)
                value = value.detach() if detaches else value
            if writes:
                tensors.write(tensor, value)
            else:
                tensors.bind(tensor, value, is_free=is_free)
                if isinstance(target, torch.Tensor):
                    tensors.note_view(tensor, target, detaches=detaches)
        return result

    def _if_known(self, tensor: torch.Tensor) -> Any:
        return as_array(tensor) if self.tensors.is_fixed(tensor) else None


@cache
def _parameters(rule: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(rule).parameters.values()
    return frozenset("**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters)


def _decomposition(operator: Any) -> Any:
    """PyTorch's own, into simpler operators. One into its primitives leads nowhere."""
    return get_decompositions([operator]).get(operator)
