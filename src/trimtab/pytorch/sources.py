"""A user's module or file, as a private copy on the CPU in float32."""

import copy
import inspect
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from trimtab.errors import ConfigError, reason_of
from trimtab.graphs.graph import Role, Weight
from trimtab.pytorch.tensors import as_array
from trimtab.spaces.spec import Array


class Source(NamedTuple):
    """
    Attributes:
        parameters: The names of what `forward` must be given.
        rows: The only batch size that it takes, if it was exported with one.
        call: Takes the module and its arguments, where that is not simply to call it.
    """

    module: Any
    name: str
    parameters: tuple[str, ...]
    rows: int | None = None
    call: Callable[..., Any] = lambda module, *arguments: module(*arguments)


def open_file(name: str) -> Source:
    """This can run code, so the caller must have named the file."""
    path = Path(name).expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.partition("/")[2] for member in archive.namelist()}
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {reason_of(error)}.") from None
    except zipfile.BadZipFile:
        raise ConfigError(f"{path} is not a whole TorchScript or torch.export file.") from None
    is_script = "constants.pkl" in members
    if not is_script and "data.pkl" in members:
        raise ConfigError(
            f"{path} is from torch.save, which keeps no network. Load it into your module and pass "
            "that, or save it with torch.export.save or torch.jit.save."
        )
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            opened = torch.jit.load(file, "cpu") if is_script else torch.export.load(file)
    except Exception as error:
        raise ConfigError(f"PyTorch cannot open {path}: {str(error).strip():.300}") from error
    return source_of(opened)._replace(name=str(path))


def is_module(value: Any) -> bool:
    return isinstance(value, torch.nn.Module | torch.export.ExportedProgram | Source)


def source_of(given: Any) -> Source:
    if isinstance(given, str):
        return open_file(given)
    if isinstance(given, Source):
        return given._replace(module=_copied(given.module))
    if isinstance(given, torch.export.ExportedProgram):
        return _of_program(given)
    if isinstance(given, torch.jit.ScriptModule):
        names = [
            each.name for each in given.forward.schema.arguments[1:] if not each.has_default_value()
        ]
        return Source(_copied(given), given.original_name, tuple(names))
    return Source(_copied(given), type(given).__name__, _required(given.forward))


def _required(function: Any) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    plain = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return tuple(each.name for each in plain if each.default is each.empty)


def _of_program(program: Any) -> Source:
    module, inputs = _copied(program.module()), set(program.graph_signature.user_inputs)
    examples = [node.meta.get("val") for node in program.graph.nodes if node.name in inputs]
    sizes = [x.shape[0] for x in examples if isinstance(x, torch.Tensor) and x.ndim]
    rows = next((size for size in sizes if isinstance(size, int)), None)
    for key in module.state_dict().keys() - program.state_dict.keys():  # The code's own constants.
        holder, _, name = key.rpartition(".")
        module.get_submodule(holder)._non_persistent_buffers_set.add(name)
    return Source(module, "the exported program", _required(module.forward), rows)


class _Detaching(TorchFunctionMode):
    """A result that a module has kept, with its gradient's history, cannot be copied as it is."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _copied(module: Any) -> Any:
    """The user's own is never changed."""
    try:
        with warnings.catch_warnings(action="ignore"), _Detaching():
            own = copy.deepcopy(module)
    except Exception as error:
        raise ConfigError(f"cannot copy {type(module).__name__}: {error}") from error
    for each in own.modules():
        if isinstance(each, torch.nn.modules.batchnorm._BatchNorm) and each.momentum is None:
            each.momentum = 0.1  # A mean over all time would never forget the first policy.
    with warnings.catch_warnings(action="ignore"):  # Of gradients, which are no concern here.
        return own._apply(lambda x: x.to("cpu", _narrowed(x)))


def _narrowed(x: torch.Tensor) -> torch.dtype:
    return (
        torch.complex64 if x.is_complex() else torch.float32 if x.is_floating_point() else x.dtype
    )


class State:
    """A module's tensors. The finite real and complex ones are its `weights`, each under one name.

    Attributes:
        tensors: The module's own object for each weight.
        others: The rest of its `state_dict`.
    """

    def __init__(self, module: Any) -> None:
        saved = module.state_dict(keep_vars=True)
        named = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        for prefix, each in module.named_modules():
            plain = [(k, x) for k, x in vars(each).items() if torch.is_tensor(x) and x.is_leaf]
            named += [(f"{prefix}.{key}".lstrip("."), x) for key, x in plain]
        self.tensors: dict[str, torch.Tensor] = {}
        self.weights: dict[str, Weight] = {}
        by_place: dict[Any, str] = {}
        trainable = {id(x) for x in module.parameters() if x.requires_grad}
        for name, x in named:
            if torch.nn.parameter.is_lazy(x):
                continue
            if x.numel() and (x.is_floating_point() or x.is_complex()) and x.isfinite().all():
                first = by_place.setdefault((x.data_ptr(), x.shape, x.stride()), name)
                role: Role = "trained" if id(x) in trainable else "frozen"
                shape = (*x.shape, *[2] * x.is_complex())
                weight = self.weights.get(first, Weight(shape, role, x.is_complex(), ()))
                self.weights[first] = weight._replace(keys=weight.keys + (name,) * (name in saved))
                self.tensors.setdefault(first, x)
        kept = {key for weight in self.weights.values() for key in weight.keys}
        self.others = {
            k: as_array(x) for k, x in saved.items() if k not in kept and torch.is_tensor(x)
        }

    def values(self) -> dict[str, Array]:
        arrays = {name: as_array(x) for name, x in self.tensors.items()}
        return {
            name: (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x).astype(np.float32)
            for name, x in arrays.items()
        }


def state_dict(weights: Any, values: Any, others: Any) -> dict[str, torch.Tensor]:
    """The way back."""
    state = {key: torch.from_numpy(np.array(x)) for key, x in others.items()}
    for name, weight in weights.items():
        tensor = torch.from_numpy(np.array(values[name]))
        state |= dict.fromkeys(
            weight.keys, torch.view_as_complex(tensor) if weight.is_complex else tensor
        )
    return state


def seeded(build: Callable[[], Any], seed: int) -> Any:
    """PyTorch's own generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build()
