"""How a module is handed a batch of observations and actions, and how its outputs are read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from trimtab.errors import ConfigError
from trimtab.pytorch.sources import Source
from trimtab.spaces.spec import Array


class Units(NamedTuple):
    """An action's continuous entries are `centre + radius * code`.

    An actor gives `logits` first, then the means, and then their log σ if it `has_log_sigma`.
    """

    centre: Array
    radius: Array
    logits: int
    has_log_sigma: bool


class Convention(NamedTuple):
    """
    Attributes:
        nest: Puts the leaves into the observation's structure.
        has_action: Whether the last input is an action.
        outputs: How many it must give for each sample, or None for any.
        units: Given if the module takes and gives actions in their own units.
    """

    nest: Callable[[Sequence[Any]], Any]
    has_action: bool
    outputs: int | None
    units: Units | None

    def call(self, source: Source, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """`[batch, outputs]`."""
        rows, leaves, action = len(inputs[0]), list(inputs), []
        if self.has_action:
            action = [leaves.pop()]
            if self.units:
                action = [action[0] * _tensor(self.units.radius) + _tensor(self.units.centre)]
        if action and len(source.parameters) == 1:
            arguments = [torch.cat([x.reshape(rows, -1).float() for x in (*leaves, *action)], 1)]
        else:
            names = source.parameters[: len(source.parameters) - len(action)]
            arguments = [*_spread(self.nest(leaves), names, source.name), *action]
        return self._joined(source.call(source.module, *arguments), rows, source.name)

    def _joined(self, output: Any, rows: int, name: str) -> torch.Tensor:
        parts = list(output) if isinstance(output, tuple | list) else [output]
        if not parts or not all(torch.is_tensor(x) and x.is_floating_point() for x in parts):
            kinds = [getattr(x, "dtype", type(x).__name__) for x in tree_leaves(output)]
            raise ConfigError(
                f"{name} must return a real tensor, or a tuple of them. It gives {kinds}."
            )
        first, *others = parts
        if first.shape[:1] != (rows,):
            raise ConfigError(f"{name} returns shape {tuple(first.shape)} for a batch of {rows}.")
        # A log σ that is the same for all samples may come without their axis.
        alone = [x.expand_as(first) if x.shape == first.shape[1:] != (rows,) else x for x in others]
        parts = [x.reshape(rows, -1) for x in (first, *alone)]
        joined = torch.cat(parts, 1)
        if self.outputs not in (None, joined.shape[1]):
            raise ConfigError(
                f"{name} must return {self.outputs} for each sample, but returns {joined.shape[1]}."
            )
        return self._as_code(joined) if self.units and not self.has_action else joined

    def _as_code(self, outputs: torch.Tensor) -> torch.Tensor:
        """The means, and each log σ if those follow."""
        assert self.units is not None
        (centre, radius, start, has_log_sigma), width = self.units, outputs.shape[1]
        scale, shift, end = torch.ones(width), torch.zeros(width), start + len(radius)
        scale[start:end], shift[start:end] = _tensor(1 / radius), _tensor(-centre / radius)
        if has_log_sigma:
            shift[end : end + len(radius)] = -_tensor(radius).log()
        return outputs * scale + shift


def _tensor(values: Array) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _spread(obs: Any, names: Sequence[str], module: str) -> list[Any]:
    """The whole observation as one argument, or its members as one each."""
    if isinstance(obs, dict) and names and set(names) <= obs.keys():
        return [obs[name] for name in names]
    if len(names) <= 1:
        return [obs]
    members = [x for x in obs if x is not None] if isinstance(obs, tuple) else []
    if len(members) == len(names):
        return members
    has = f"the keys {list(obs)}" if isinstance(obs, dict) else f"{len(members) or 1} part(s)"
    raise ConfigError(
        f"{module}.forward takes {list(names)} for the observation, which has {has}. Name its "
        "parameters after the keys of a Dict, or take the whole observation as one."
    )
