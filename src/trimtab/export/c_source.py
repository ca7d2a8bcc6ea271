"""The graph as one C99 file.

The observation is never copied: a first layer scales each value as it takes it in. So the stack
holds only layers' outputs, however large the observation is.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from trimtab.export import graph
from trimtab.export.c_functions import FUNCTIONS, functions_for
from trimtab.export.c_imported import ImportedWriter
from trimtab.export.c_queries import familiarity, rest
from trimtab.export.c_tables import Tables
from trimtab.export.errors import ExportError
from trimtab.export.graph import Node, width_of
from trimtab.export.interface import MEANINGS, Argument, Interface, Status, names, parameters

# A longer float32 sum would gather more rounding error than the 1e-5 that is promised.
_LONGEST_FLOAT_SUM = 256
_BYTES = {"float": 4, "double": 8}


class CSource:
    """Whatever C cannot express is refused on construction."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._tables = interface, Tables()
        self._arguments = {argument.port: argument.name for argument in interface.arguments}
        self._lines: list[str] = []
        self._arrays: dict[Node, str] = {}
        self._depth, self._names, self._stack_bytes = 1, 0, 0

        self._fail_if(
            " ||\n        ".join(f"!{x}" for x in self._arguments.values()), Status.BAD_ARGUMENT
        )
        for port, name in self._arguments.items():
            if isinstance(port, graph.Input):
                self._check(port, name)
        outputs = [(x, x.port) for x in interface.arguments if isinstance(x.port, graph.Output)]
        for _, output in outputs:
            self._require_finite(output.code)
        if interface.has_baseline:
            self._say(f"const bool known = !beyond({names(interface.observation)});")
        for argument, output in outputs:
            self._write(argument, output)
        self.header = interface.header(self._stack_bytes)
        self._others = familiarity(interface, self._tables) + rest(interface, self._tables)

    def chunks(self) -> Iterator[bytes]:
        """The file, which repeats the header so that it stands alone."""
        interface, body = self._interface, "\n".join(self._lines)
        includes = "".join(f"#include <{name}.h>\n" for name in ("fenv", "float", "math", "string"))
        yield f"{self.header}\n{includes}\n".encode()
        yield from self._tables.definitions()
        cases = "\n".join(
            f'    case {interface.status(status)}: return "{meaning}";'
            for status, meaning in MEANINGS.items()
        )
        yield f"""\
{functions_for(body)}{self._others}\
static int choose({parameters(interface.arguments)}) {{
{body}
    return {interface.status(Status.OK)};
}}

int {interface.name}_act({parameters(interface.arguments)}) {{
    fenv_t callers;
    feholdexcept(&callers);
    /* volatile keeps the work between the two calls. */
    const volatile int status = choose({", ".join(self._arguments.values())});
    fesetenv(&callers);
    return status;
}}

const char *{interface.name}_message(int status) {{
    switch (status) {{
{cases}
    default: return "not a status of this policy";
    }}
}}
""".encode()

    def _say(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def _block(self, opening: str = "") -> Iterator[None]:
        self._say(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._say("}")

    def _each(self, count: int, statement: str) -> None:
        self._say(f"for (size_t i = 0; i < {count}; i++) {statement}")

    def _fail_if(self, condition: str, status: Status, *, each: int = 0) -> None:
        statement = f"if ({condition}) return {self._interface.status(status)};"
        if each:
            self._each(each, statement)
        else:
            self._say(statement)

    def _declare(self, label: str, size: int, kind: str = "float") -> str:
        self._names += 1
        self._stack_bytes += size * _BYTES[kind]
        self._say(f"{kind} {label}{self._names}[{size}];")
        return f"{label}{self._names}"

    def _check(self, port: graph.Input, name: str) -> None:
        if port.real_dtype.kind == "f":
            kind = "float" if port.real_dtype == np.float32 else "double"
            self._fail_if(f"!finite_{kind}s({name}, {port.size})", Status.NOT_FINITE)
        if port.limit is not None:
            magnitude, count = f"fabs((double){name}[i])", math.prod(port.shape)
            if port.leaf.kind == "complex":
                magnitude = f"hypot((double){name}[2 * i], (double){name}[2 * i + 1])"
            self._fail_if(f"{magnitude} > {port.limit}", Status.BEYOND_LIMIT, each=count)
        if port.is_mask and port.real_dtype.kind != "b":
            self._fail_if(f"{name}[i] != 0 && {name}[i] != 1", Status.OUT_OF_RANGE, each=port.size)
        elif port.leaf.discrete:
            low = self._tables.entry("low", port.tiled(port.leaf.low).astype(np.int64))
            high = self._tables.entry("high", port.tiled(port.leaf.high).astype(np.int64))
            outside = f"outside((int64_t){name}[i], {low}, {high})"
            self._fail_if(outside, Status.OUT_OF_RANGE, each=port.size)

    def _require_finite(self, node: Node) -> None:
        self._fail_if(f"!finite_floats({self._array(node)}, {width_of(node)})", Status.OVERFLOW)

    def _write(self, argument: Argument, output: graph.Output) -> None:
        centre, radius, low, high = (
            self._tables.entry(label, getattr(output, label))
            for label in ("centre", "radius", "low", "high")
        )
        value = f"clamp({centre} + {radius} * {self._entry(output.code)}, {low}, {high})"
        if output.motion is not None:
            self._move(argument, output.motion, value)
            return
        if output.real_dtype.kind != "f":
            value = f"rint({value})"
        cast = f"{value} != 0" if argument.c_type == "bool" else f"({argument.c_type}){value}"
        self._each(output.size, f"{argument.name}[i] = {cast};")

    def _move(self, argument: Argument, motion: graph.Motion, choice: str) -> None:
        travel, baseline, previous = motion

        def entry(label: str) -> str:
            return self._tables.entry(label, np.ravel(getattr(travel, label)))

        def newest(port: graph.Input) -> str:
            return f"clamp({self._arguments[port]}[{port.newest} + i], low, high)"

        with self._block(f"for (size_t i = 0; i < {argument.port.size}; i++)"):
            self._say(f"double low = {entry('low')}, high = {entry('high')};")
            if previous is not None:
                self._say(f"const double previous = {newest(previous)};")
            if baseline is None:
                origin = f"{entry('centre')} + {entry('follows')} * previous"
            else:
                origin, choice = newest(baseline), f"(known ? {choice} : 0)"
            self._say(f"const double wanted = {origin} + {entry('radius')} * {choice};")
            if previous is not None:
                self._say(
                    f"narrow(&low, &high, previous, {entry('max_change')}, {travel.rounding!r});"
                )
            self._say(f"{argument.name}[i] = ({argument.c_type})clamp(wanted, low, high);")

    def _entry(self, node: Node) -> str:
        """An expression for the node's value at `i`."""
        if not isinstance(node, graph.Reals):
            array = self._array(node)
            return f"({array})[i]" if " " in array else f"{array}[i]"
        x = f"{self._arguments[node.source]}[i]"
        if node.scaling is None:
            if node.source.real_dtype == np.float64:
                self._fail_if(f"fabs({x}) > FLT_MAX", Status.OVERFLOW, each=node.source.size)
            return f"(float){x}"
        mean = self._tables.entry("mean", node.scaling.mean)
        scale, limit = self._tables.entry("scale", node.scaling.scale), node.scaling.limit
        return f"(float)clamp(((double){x} - {mean}) * {scale}, {-limit}, {limit})"

    def _array(self, node: Node) -> str:
        """An expression that points to the node's values."""
        if node not in self._arrays:
            self._arrays[node] = self._compute(node)
        return self._arrays[node]

    def _filled(self, size: int, entry: str) -> str:
        array = self._declare("x", size)
        self._each(size, f"{array}[i] = {entry};")
        return array

    def _compute(self, node: Node) -> str:
        size = width_of(node)
        match node:
            case graph.Reals():
                return self._filled(size, self._entry(node))
            case graph.Lookup():
                return self._lookup(node)
            case graph.Join():
                entries, start = list(map(self._entry, node.parts)), 0
                array = self._declare("joined", size)
                for part, entry in zip(node.parts, entries, strict=True):
                    self._each(width_of(part), f"{array}[{start} + i] = {entry};")
                    start += width_of(part)
                return array
            case graph.Slice():
                return self._array(node.x) + (f" + {node.start}" if node.start else "")
            case graph.Multiply():
                factor = self._tables.entry("factor", node.factors)
                return self._filled(size, f"{factor} * {self._entry(node.x)}")
            case graph.Squash():
                x = self._entry(node.x)
                if node.where.all():
                    return self._filled(size, _applied(node.function, x))
                flag = self._tables.entry("squashed", node.where.astype(np.int64))
                return self._filled(size, f"{flag} ? {_applied(node.function, x)} : {x}")
            case graph.Layers():
                return self._layers(node)
            case graph.Expectation():
                self._require_finite(node.logits)
                count, atoms = len(node.atoms), self._tables.pointer("atom", node.atoms)
                logits = f"{self._array(node.logits)} + i * {count}"
                return self._filled(size, f"expectation_of({logits}, {atoms}, {count})")
            case graph.Best():
                return self._best(node)
            case graph.Pick():
                return f"{self._array(node.x)} + (size_t)*({self._array(node.choice)}) * {size}"
            case graph.OneHot(source, low, counts):
                array = self._filled(size, "0")
                first = self._tables.entry("first", counts.cumsum() - counts - low)
                self._each(
                    source.size, f"{array}[(int64_t){self._arguments[source]}[i] + {first}] = 1;"
                )
                return array
            case graph.Imported():
                inputs, declare = list(map(self._array, node.inputs)), partial(self._declare, "x")
                return ImportedWriter(self._tables, self._say, declare, inputs).write(node)
            case graph.Pool() | graph.Convolve():
                return self._array(node.x)  # On to its grid, which can name the encoder.
            case graph.Grid():
                raise ExportError(
                    f"{node.origin} cannot be exported to C, which takes MLP policies only. "
                    "Use --format onnx."
                )
        raise AssertionError(node)

    def _lookup(self, node: graph.Lookup) -> str:
        self._say("size_t row = 0;")
        for source, low, strides in node.digits:
            digit = f"(int64_t){self._arguments[source]}[i] - {self._tables.entry('low', low)}"
            stride = self._tables.entry("stride", strides)
            self._each(source.size, f"row += (size_t)(({digit}) * {stride});")
        return f"{self._tables.pointer('scores', node.table)} + row * {width_of(node)}"

    def _layers(self, node: graph.Layers) -> str:
        # Each term is a count, then the value and the row of weights at `i`.
        terms, start = [], 0
        for part in graph.parts_of(node.x):
            if isinstance(part, graph.OneHot):
                first = self._tables.entry("first", start + part.counts.cumsum() - part.counts)
                x, low = self._arguments[part.source], self._tables.entry("low", part.low)
                terms.append(
                    (part.source.size, "1", f"(size_t)((int64_t){x}[i] - {low} + {first})")
                )
            else:
                terms.append(
                    (width_of(part), self._entry(part), f"({start} + i)" if start else "i")
                )
            start += width_of(part)
        result = self._declare("x", width_of(node))
        with self._block():
            for depth, (weight, bias, activation, norm) in enumerate(node.layers, 1):
                size, count = len(bias), sum(term[0] for term in terms)
                kind = "float" if count <= _LONGEST_FLOAT_SUM else "double"
                total = self._declare("sum", size, kind)
                self._each(size, f"{total}[i] = {self._tables.entry('bias', bias)};")
                for count, x, row in terms:
                    weights = f"{self._tables.pointer('weight', weight)} + {row} * {size}"
                    self._each(count, f"add_{kind}_row({total}, {x}, {weights}, {size});")
                y = result if depth == len(node.layers) else self._declare("hidden", size)
                summed = f"{total}[i]" if kind == "float" else f"(float){total}[i]"
                if norm is not None:
                    self._each(size, f"{y}[i] = {summed};")
                    self._say(f"standardize({y}, {size}, {norm.epsilon!r});")
                    scale = self._tables.entry("scale", norm.scale)
                    summed = f"{y}[i] * {scale} + {self._tables.entry('shift', norm.shift)}"
                self._each(size, f"{y}[i] = {_applied(activation, summed)};")
                terms = [(size, f"{y}[i]", "i")]
        return result

    def _best(self, node: graph.Best) -> str:
        self._require_finite(node.scores)
        scores = self._array(node.scores)
        legal = "NULL" if node.legal is None else f"{self._array(node.legal)} + first"
        count = self._tables.entry("count", np.array(node.counts, np.int64))
        choices = self._declare("choice", len(node.counts))
        with self._block(f"for (size_t i = 0, first = 0; i < {len(node.counts)}; i++)"):
            self._say(
                f"const size_t n = (size_t){count}, best = best_of({scores} + first, {legal}, n);"
            )
            self._fail_if("best == n", Status.NO_LEGAL_ACTION)
            self._say(f"{choices}[i] = (float)best;")
            self._say("first += n;")
        return choices


def _applied(function: str | None, x: str) -> str:
    if function is not None and f"{function}_of" not in FUNCTIONS:
        raise ExportError(f"the activation {function} cannot be exported.")
    return x if function is None else f"{function}_of({x})"
