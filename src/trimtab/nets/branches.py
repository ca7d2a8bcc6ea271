"""From the `encoder` setting to the branches that each network's encoder is made of."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab import encoders as settings
from trimtab.errors import ConfigError, warn
from trimtab.nets import encoders
from trimtab.nets.custom import ModuleBuilder
from trimtab.nets.imported import ImportedModule, Slot
from trimtab.nets.inverted_residual import Residual
from trimtab.nets.packing import Packing
from trimtab.nets.sets import GraphEncoder, SetEncoder
from trimtab.spaces.problem import SHARED_FEATURES, Problem
from trimtab.spaces.spec import Array, KeyPath

_LARGE_GRID = 64 * 64
_NATURE_LEAST = 36
_FOR_ITEMS = settings.MLP(hidden=(32, 32))

_Declared = dict[str | None, tuple[settings.LeafEncoder, list[int]]]
"""Encoders by path, each with the positions of its leaves."""


def pretrained_positions(problem: Problem, name: str | None) -> list[int]:
    """The leaves that a pretrained encoder at this path is given. Every network must see all of
    them or none, so it leaves out those for critics only, unless there are no others."""
    under = problem.outer.critic_inputs if name is None else problem.observation.select(name)
    return [i for i in under if i in problem.actor_inputs] or list(under)


class EncoderBuilder:
    """Builds an encoder with fresh weights for each network, and notes which leaves they take."""

    def __init__(
        self, problem: Problem, encoder: settings.Encoders, rng: np.random.Generator
    ) -> None:
        self._problem, self._rng = problem, rng
        self._modules = ModuleBuilder(rng)
        self._declared: _Declared = {}
        for name, branch in settings.by_path(encoder).items():
            positions = list(problem.outer.critic_inputs) if name is None else self._claim(name)
            if isinstance(branch, settings.Pretrained):
                positions = pretrained_positions(problem, name)
            self._declared[name] = (branch, positions)
        self._encoded: set[int] = set()
        self.heads: Mapping[str, Array] = {}
        """The weights that came with a pretrained encoder, by path."""
        self._with_heads: list[int] | None = None
        for branch, positions in self._declared.values():
            if isinstance(branch, settings.Opened) and branch.heads:
                self._with_heads = positions
                self.heads = branch.contents.heads if branch.contents else {}

    def build(self, visible: Sequence[int]) -> encoders.Encoder:
        """An encoder of the leaves at these positions."""
        self._encoded.update(visible)
        branches = self._branches(self._declared, visible, ("encoder",))
        has_heads = list(visible) == self._with_heads
        return encoders.Encoder(tuple(branches), self._problem.observation.leaves[0], has_heads)

    def review(self) -> None:
        """Once all networks are built: refuse an encoder that none took, and hint at grids."""
        for name, (_, positions) in self._declared.items():
            if not self._encoded.intersection(positions):
                raise ConfigError(
                    "no network would use it: a whole `actor` or `critic` of your own is given "
                    "the observation itself.",
                    ("encoder", name) if name else ("encoder",),
                )
        for position in sorted(
            self._encoded - _claimed(self._declared) - self._problem.counted_by.keys()
        ):
            self._hint_if_grid(position)

    def _claim(self, name: str) -> list[int]:
        try:
            positions = self._problem.observation.select(name)
        except ConfigError as error:
            raise error.under("encoder", name) from None
        if positions == [self._problem.mask]:
            raise ConfigError("the mask is not an input of any network.", ("encoder", name))
        for other, (_, taken) in self._declared.items():
            if set(taken) & set(positions):
                raise ConfigError(f"{other!r} already encodes these leaves.", ("encoder", name))
        return positions

    def _hint_if_grid(self, position: int) -> None:
        spec = self._problem.observation
        leaf = spec.leaves[position]
        if sum(size > 1 for size in leaf.shape) > 1 and leaf.size >= _LARGE_GRID:
            warn(
                f"{spec.where(leaf)} is a grid of shape {leaf.shape} and is being flattened into "
                "an MLP. A convolution usually learns sooner: see tt.encoders.Conv. To keep it "
                "flat without this hint, declare tt.encoders.MLP(hidden=[]) for it."
            )

    def _branches(
        self, declared: _Declared, visible: Sequence[int], setting: tuple[str, ...]
    ) -> list[encoders.Branch]:
        leaves, branches = self._problem.observation.leaves, []
        claimed = _claimed(declared)
        flat = [position for position in visible if position not in claimed]
        sets, flat = self._sets(_FOR_ITEMS, flat)
        branches += sets
        # Apart from the rest, large shared leaves are encoded once for all who saw them. A
        # pretrained encoder's layers stay as they were.
        apart = [i for i in flat if i in self._problem.encoded_once and setting != ("layers",)]
        if own := [position for position in flat if position not in apart]:
            branches.append(self._branch(settings.MLP(hidden=()), own, ()))
        if apart:
            branches.append(self._branch(settings.MLP(hidden=(SHARED_FEATURES,)), apart, ()))
        for name, (branch, positions) in sorted(declared.items(), key=lambda item: item[1][1]):
            if shown := [position for position in positions if position in visible]:
                try:
                    if isinstance(branch, settings.Pretrained):
                        branches += self._pretrained(branch, name, shown)
                        continue
                    if not isinstance(branch, settings.Custom):
                        sets, shown = self._sets(branch, shown)
                        branches += sets
                    if shown:
                        root = named_part(leaves[shown[0]].path, name or "")
                        branches.append(built := self._branch(branch, shown, root))
                        # One that was pretrained is scaled as it was then.
                        if isinstance(built, ImportedModule) and setting != ("layers",):
                            self._problem.unscaled |= set(shown)
                except ConfigError as error:
                    raise error.under(*setting, *([name] if name else [])) from error.__cause__
        return branches

    def _sets(
        self, mlp: settings.LeafEncoder, positions: list[int]
    ) -> tuple[list[encoders.Branch], list[int]]:
        """A branch for each Sequence and Graph among these leaves, and the leaves that are left."""
        spec, branches = self._problem.observation, list[encoders.Branch]()
        for items in (sequences := iter(spec.sequences)):
            group = (items, next(sequences)) if items.are_edges else (items,)
            own = {i for each in group for i in (each.count, *each.positions)}
            if own.isdisjoint(positions):
                continue
            if not (own.issubset(positions) and isinstance(mlp, settings.MLP)):
                raise ConfigError(
                    "a Sequence or a Graph takes an MLP or a module of your own, as a whole."
                )
            kind: Any = GraphEncoder if items.are_edges else SetEncoder
            branches.append(kind(*group, spec.leaves, self._problem.frame_stack, mlp, self._rng))
            positions = [i for i in positions if i not in own]
        return branches, positions

    def _pretrained(
        self, pretrained: settings.Pretrained, name: str | None, positions: list[int]
    ) -> list[encoders.Branch]:
        """Ordinary branches, which start from the file's weights and have their own rate."""
        assert isinstance(pretrained, settings.Opened)
        spec, declared = self._problem.observation, _Declared()
        for inner, branch in settings.by_path(pretrained.layers).items():
            path = "/".join(part for part in (name, inner) if part)
            declared[path] = (branch, spec.select(path) if inner else positions)
        encoder = encoders.Encoder(
            tuple(self._branches(declared, positions, ("layers",))), spec.leaves[0]
        )
        if pretrained.contents is not None:
            packing = Packing(encoder)
            try:
                encoder = packing.unpack(packing.from_names(pretrained.contents.weights))
            except ValueError as error:
                reason = f"they do not fit {pretrained.path}: {error}."
                raise ConfigError(reason, ("layers",)) from None
        rate = 0 if pretrained.frozen else pretrained.learning_rate
        return [branch.with_rate(rate) for branch in encoder.branches]

    def _branch(
        self, branch: settings.LeafEncoder, positions: list[int], root: KeyPath
    ) -> encoders.Branch:
        problem, rng = self._problem, self._rng
        leaves = [(position, problem.observation.leaves[position]) for position in positions]
        if isinstance(branch, settings.Custom):
            setting = "/".join(map(str, ("encoder", *root[len(problem.actor_root) :])))
            return self._modules.build(branch, Slot(problem, setting, tuple(positions), root))
        if isinstance(branch, settings.MLP):
            return encoders.Flat(leaves, problem.frame_stack, branch, rng)
        if len(leaves) > 1:
            grid = max((leaf for _, leaf in leaves), key=lambda leaf: math.prod(leaf.shape))
            raise ConfigError(
                f"{branch.type} encodes one leaf, and this covers {len(leaves)}. "
                f"Name the leaf, as in {{{grid.name!r}: ...}}."
            )
        assert not isinstance(branch, settings.Pretrained)
        periodic = getattr(branch, "periodic", (False,))
        sites = encoders.Grid(*leaves[0], problem.frame_stack, branch.channel_axis, periodic)
        match branch:
            case settings.Conv():
                return encoders.Conv(sites, branch, rng)
            case settings.Nature():
                _check_fits_nature(sites)
                return encoders.Conv(sites, branch.as_conv(), rng)
            case settings.Residual():
                return Residual(sites, branch, rng)
        return encoders.SiteMLP(sites, branch, rng)


def _claimed(declared: _Declared) -> set[int]:
    return {position for _, positions in declared.values() for position in positions}


def _check_fits_nature(grid: encoders.Grid) -> None:
    if min(grid.sites, default=_NATURE_LEAST) < _NATURE_LEAST:
        raise ConfigError(
            f"nature needs {_NATURE_LEAST} sites or more on each spatial axis, and the grid is "
            f"{grid.sites}. Check `channel_axis`, or use conv with smaller kernels."
        )


def named_part(path: KeyPath, name: str) -> KeyPath:
    """The start of `path` that `name` spells out. A key may itself hold a slash."""
    while len("/".join(map(str, path))) > len(name):
        path = path[:-1]
    return path
