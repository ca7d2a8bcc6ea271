"""From a module to graphs that are shown to give its outputs, or to a refusal that says why not."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from trimtab.errors import ConfigError
from trimtab.graphs.evaluation import Evaluation
from trimtab.graphs.graph import DRAWS, FLOAT, INT, Captured, Graph, Weight
from trimtab.graphs.values import Complex, UnsupportedError
from trimtab.pytorch.calling import Convention
from trimtab.pytorch.sources import Source, State
from trimtab.pytorch.tensors import as_array
from trimtab.pytorch.tracing import RefusedError, Steady, Tracer
from trimtab.spaces.spec import Array

Samples = Callable[[bool, int], list[Array]]
"""Inputs with categorical values as indices or else one-hot, for a batch of this size."""

_CHECKED_BLOCKS = (3, 7)
_TOLERANCE = 1e-3
"""Of the largest output. Rounding alone differs by more than 1e-4 in a badly scaled network."""
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def capture(
    source: Source, convention: Convention, samples: Samples, *, has_categories: bool
) -> tuple[Captured, dict[str, Array]]:
    """The network, and the values of its weights."""
    failures = []
    with warnings.catch_warnings(action="ignore"):
        # Integers come first: `long()` would take one-hot values too, and mean something else.
        for as_indices in (True, False) if has_categories else (False,):
            attempt = _Capture(source, convention, partial(samples, as_indices))
            try:
                failure = attempt.first_run()
                if failure is None:
                    return attempt.captured(as_indices)
            except RefusedError as refusal:
                at = f", at {refusal.place}" if refusal.place else ""
                raise ConfigError(
                    f"{source.name} uses {refusal.operator}{at}. {refusal.reason}"
                ) from None
            failures.append(failure)
    if len(failures) == 1:
        raise failures[0]
    indices, one_hot = (failure.reason for failure in failures)
    raise ConfigError(f"with discrete values as integers, {indices}\nWith them one-hot, {one_hot}")


def _cause(error: Exception) -> str:
    """Its last line, since TorchScript puts a traceback first. A bare `assert` has none."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[-1:]])


class _Capture:
    def __init__(
        self, source: Source, convention: Convention, samples: Callable[[int], list[Array]]
    ) -> None:
        self._source, self._samples = source, samples
        self._call = partial(convention.call, source)

    def first_run(self) -> ConfigError | None:
        """Why PyTorch itself cannot run it, if it cannot. This also sizes any lazy layers."""
        inputs = self._samples(self._source.rows or _CHECKED_BLOCKS[0])
        try:
            with self._acting(), torch.no_grad():
                if any(map(torch.nn.parameter.is_lazy, self._source.module.parameters())):
                    self._call(list(map(torch.tensor, inputs)))
                self._expected(inputs, by_batch=False)
        except RefusedError:
            raise
        except ConfigError as error:
            return error
        except Exception as error:
            given = ", ".join(f"{x.dtype} {x.shape}" for x in inputs)
            failure = ConfigError(
                f"{self._source.name} fails on a batch of {given}: {_cause(error)}"
            )
            failure.__cause__ = error
            return failure
        return None

    @contextmanager
    def _acting(self) -> Iterator[None]:
        """As `eval()`, which an exported program refuses."""
        modules = [
            each for each in self._source.module.modules() if getattr(each, "training", False)
        ]
        for each in modules:
            each.training = False
        try:
            yield
        finally:
            for each in modules:
                each.training = True

    def captured(self, as_indices: bool) -> tuple[Captured, dict[str, Array]]:
        self._state = state = State(self._source.module)
        self._values = state.values()
        with self._acting():
            acting = self._graph(None)
        if acting.has(*DRAWS):
            raise ConfigError(
                f"{self._source.name} draws random numbers outside training, so it has no greedy "
                "action. Draw them only `if self.training`, and leave exploring to the algorithm."
            )
        training = self._graph(acting)
        roles = _roles(state.weights, training or acting)
        return Captured(acting, training, roles, state.others, as_indices), self._values

    def _graph(self, acting: Graph | None) -> Any:
        """The one for acting, or given that, the one for training.

        It is of one sample if that serves. `squeeze()` and batch norm need two.
        """
        training, fixed = acting is not None, self._source.rows
        *first, last = [fixed] if fixed else range(acting.rows if acting else 1, 3)
        for rows in first:
            with suppress(Exception):
                return self._checked(self._trace(rows, training), acting)
        try:
            return self._checked(self._trace(last, training), acting)
        except (RefusedError, ConfigError):
            raise
        except Exception as error:
            raise ConfigError(f"cannot import {self._source.name}: {_cause(error)}") from error

    def _trace(self, rows: int, training: bool) -> Graph:
        tracer, state = Tracer(training=training), self._state
        add, inputs = tracer.builder.add, list(map(torch.tensor, self._samples(rows)))
        for position, x in enumerate(inputs):
            value = add(
                "input", (), x.shape, FLOAT if x.is_floating_point() else INT, position=position
            )
            tracer.tensors.bind(x, value, is_free=True)
        for name, weight in state.weights.items():
            stored = add("weight", (), weight.shape, FLOAT, name=name)
            whole = Complex.from_pairs(stored) if weight.is_complex else stored
            tracer.tensors.bind(
                state.tensors[name], whole, is_free=weight.role == "trained", weight=name
            )
        try:
            output = tracer.run(partial(self._call, inputs))
            value = tracer.tensors.value(output)
        except UnsupportedError as error:
            raise RefusedError("an operator", f"Trimtab lacks it {error}.") from None
        except Exception as error:
            if tracer.refusal is None:
                raise
            tracer.refusal.place = tracer.refusal.place or self._line_of(tracer.refusal, error)
        finally:
            self._restore_statistics()
        if tracer.refusal is not None:
            raise tracer.refusal
        return tracer.builder.finish(value, rows)

    def _restore_statistics(self) -> None:
        """A pass in training moves batch norm's."""
        with torch.inference_mode():
            for name, weight in self._state.weights.items():
                if weight.role == "frozen" and not weight.is_complex:
                    self._state.tensors[name].copy_(torch.from_numpy(self._values[name]))

    def _line_of(self, refusal: RefusedError, error: Exception) -> str | None:
        """TorchScript puts the user's lines into its error, and an exported program keeps them."""
        text = str(error)
        module = self._source.module
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if str(node.target).startswith(refusal.operator.partition(",")[0] + "."):
                text = node.meta.get("stack_trace") or ""
                break
        frames = [(file, line) for file, line in _FRAME.findall(text) if "torch/nn/" not in file]
        own = [frame for frame in frames if not frame[0].startswith("code/")] or frames
        return "{}, line {}".format(*own[-1]) if own else None

    def _checked(self, graph: Graph, like: Graph | None) -> Graph | None:
        """None if it is `like` the other."""
        if like is not None and _same(graph, like):
            return None
        by_batch = graph.has("batch_statistic")
        for blocks in () if graph.has("noise") else _CHECKED_BLOCKS:
            count = self._source.rows if by_batch and self._source.rows else blocks * graph.rows
            inputs = self._samples(count)
            expected = self._expected(inputs, by_batch=by_batch)
            self._restore_statistics()
            with np.errstate(all="ignore"):
                ours = Evaluation(graph, self._values, np, by_batch=by_batch).outputs(inputs, count)
            room = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
            if ours.shape != expected.shape or not np.allclose(ours, expected, 0, room, True):
                gap = np.abs(ours - expected).max() if ours.shape == expected.shape else np.inf
                raise ConfigError(
                    f"{self._source.name} gives other outputs once it is imported: on a batch of "
                    f"{count} they differ by {gap:.3g}. A sample's output must depend on that "
                    "sample alone: not on the batch, on earlier calls, or on code outside PyTorch."
                )
        return graph

    def _expected(self, inputs: Sequence[Array], *, by_batch: bool) -> Array:
        size, outputs = self._source.rows or len(inputs[0]), []
        for start in range(0, len(inputs[0]), size):
            batch = [torch.tensor(x[start : start + size]) for x in inputs]
            outputs.append(as_array(Steady(by_batch=by_batch).run(partial(self._call, batch))))
        return np.concatenate(outputs)


def _same(first: Graph, second: Graph) -> bool:
    pairs = zip(first.constants, second.constants, strict=False)
    return first.nodes == second.nodes and all(np.array_equal(*x, equal_nan=True) for x in pairs)


def _roles(weights: dict[str, Weight], training: Graph) -> dict[str, Weight]:
    """A weight that no gradient reaches is frozen, so that weight decay leaves it alone too."""
    nodes, reached = training.nodes, {len(training.nodes) - 1}
    for index in reversed(range(len(nodes))):
        if index in reached and nodes[index].operator != "detach":
            reached.update(nodes[index].inputs)
    learning = {nodes[i].attributes["name"] for i in reached if nodes[i].operator == "weight"}
    running = {
        nodes[n.inputs[1]].attributes["name"] for n in nodes if n.operator == "batch_statistic"
    }
    return {
        name: weight._replace(
            role="statistic" if name in running else weight.role if name in learning else "frozen"
        )
        for name, weight in weights.items()
    }
