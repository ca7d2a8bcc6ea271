"""Networks as nodes of the graph, from the observation's leaves to a network's output."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from trimtab.export import graph
from trimtab.export.errors import ExportError
from trimtab.export.graph import Input, Layer, Node, join
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.normalizers import LIMIT
from trimtab.nets import encoders, inputs
from trimtab.nets.imported import ImportedModule
from trimtab.nets.inverted_residual import Residual
from trimtab.nets.layers import NORM_EPSILON, Dense, Hidden
from trimtab.nets.network import networks_in

_EXPORTABLE = "Only the encoders mlp, conv, nature and site_mlp can, and PyTorch modules."


class Wiring:
    """A model's modules by part, in `nets`, and the means to connect them to the inputs."""

    def __init__(self, model: NeuralModel, ports: Mapping[int, Input]) -> None:
        self.nets: dict[str, Any] = model.nets()
        self._model, self._ports = model, ports

    def run(self, module: Any, setting: str, *extra: Node) -> Node:
        """The output of its one network. `setting` would make that the user's own."""
        return self.head(module, self.encode(module, setting), *extra)

    def encode(self, module: Any, setting: str) -> Node:
        [network] = networks_in(module)
        if isinstance(network.own, ImportedModule):
            return self._branch(network.own)
        if network.own is not None:
            raise ExportError(
                f"algorithm.{setting} is an Equinox module of your own, which cannot be exported. "
                "Trimtab's own networks can, and so can PyTorch's."
            )
        return join(*map(self._branch, network.encoder.branches))

    def head(self, module: Any, *features: Node) -> Node:
        [network] = networks_in(module)
        if network.own is not None:
            whole, *action = features
            assert isinstance(whole, graph.Imported)
            return replace(whole, inputs=(*whole.inputs, *action))
        output = () if network.output is None else (_layer(network.output, None),)
        return _through(join(*features), network.hidden, *output)

    def _branch(self, branch: encoders.Branch) -> Node:
        match branch:
            case encoders.Flat():
                leaves = [self._features(at) for at, leaf in branch.leaves if leaf.size]
                return _through(join(*leaves), branch.hidden)
            case encoders.SiteMLP():
                return graph.Pool(
                    _through(self._grid(branch.grid, "site_mlp"), branch.hidden), True
                )
            case encoders.Conv():
                x = self._grid(branch.grid, "conv")
                for conv in branch.layers:
                    layer = Layer(conv.weight, conv.bias, branch.activation)
                    sites = conv.output_sites(graph.shape_of(x)[:-1])
                    x = graph.Convolve(x, layer, conv.stride, conv.wrap, conv.zeros, sites)
                pooled = graph.Pool(x, branch.pool == "mean")
                if branch.dense is None:
                    return pooled
                return graph.Layers(pooled, (_layer(branch.dense, branch.activation),))
            case ImportedModule():
                given = [self._given(at, branch.captured.takes_indices) for at in branch.positions]
                return graph.Imported(
                    tuple(given), branch.captured.acting, branch.values, branch.setting
                )
            case Residual():
                raise ExportError(f"the residual encoder cannot be exported. {_EXPORTABLE}")
        raise ExportError(
            f"`encoder` holds an Equinox module, which cannot be exported. {_EXPORTABLE}"
        )

    def _given(self, position: int, as_indices: bool) -> Node:
        if (port := self._ports.get(position)) is None:  # It holds no values.
            return join()
        if not (as_indices and port.leaf.kind == "categorical"):
            return self._features(position, padded=True)
        low = port.tiled(port.leaf.low).astype(np.float64)
        return graph.Reals(
            port, graph.Scaling(low, np.ones(port.size), float(port.leaf.counts.max()))
        )

    def _features(self, position: int, *, padded: bool = False) -> Node:
        """`padded` gives each one-hot value as many columns as the widest, as a grid has."""
        port = self._ports[position]
        leaf = port.leaf
        if leaf.kind == "categorical":
            counts = np.full(leaf.size, leaf.counts.max()) if padded else leaf.counts
            return graph.OneHot(port, port.tiled(leaf.low).astype(np.int64), port.tiled(counts))
        if (running := self._model.normalizers.leaves.get(position)) is not None:
            scaling = graph.Scaling(port.tiled(running.mean), port.tiled(running.scale), LIMIT)
            return graph.Reals(port, scaling)
        if leaf.dtype == np.uint8:
            unit: Any = np.ones(port.size, np.uint8)
            scale = np.asarray(inputs.features(leaf, unit), np.float64)
            return graph.Reals(port, graph.Scaling(np.zeros(port.size), scale, 255.0))
        return graph.Reals(port)

    def _grid(self, grid: encoders.Grid, kind: str) -> Node:
        port = self._ports[grid.position]
        unfolded = (port.frames, *inputs.feature_shape(grid.leaf))
        spatial = [1 + axis for axis in grid.spatial]
        return graph.Grid(
            self._features(grid.position, padded=True),
            unfolded,
            (*spatial, *(axis for axis in range(len(unfolded)) if axis not in spatial)),
            (*grid.sites, grid.channels),
            f"the {kind} encoder of {port.where}",
        )


def _layer(dense: Dense, activation: str | None) -> Layer:
    return Layer(dense.weight, dense.bias, activation)


def _through(x: Node, hidden: Hidden, *last: Layer) -> Node:
    norms = [graph.Norm(norm.scale, norm.shift, NORM_EPSILON) for norm in hidden.norms]
    inner = zip_longest(hidden.layers, norms)
    layers = (*(Layer(d.weight, d.bias, hidden.activation, norm) for d, norm in inner), *last)
    return graph.Layers(x, layers) if layers else x
