"""Drops dead operations, and joins an operation with the only one that reads its result."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from trimtab.engines.simd.instructions import (
    FLAGGED_RELU,
    LANES,
    MASKED,
    PLAIN,
    PRODUCT,
    RELU,
    Instruction,
    Operation,
    Product,
    Step,
)
from trimtab.engines.simd.views import Buffer, View


def needed(operations: Sequence[Operation], results: Collection[Buffer]) -> list[Operation]:
    live, kept = set(results), []
    for operation in reversed(operations):
        if not (written := operation.results) or written[0].buffer in live:
            live.update([x.buffer for x in operation.operands])
            kept.append(operation)
    return kept[::-1]


def fused(operations: Sequence[Operation], results: Collection[Buffer]) -> list[Operation]:
    """A product takes on a bias, ReLU or a mask, and a multiplication the sum that follows."""
    readers = defaultdict[Buffer, list[Operation]](list)
    for operation in operations:
        for x in operation.operands:
            readers[x.buffer].append(operation)
    kept: list[Operation | None] = []
    makers: dict[Buffer, int] = {}
    flags: set[Buffer] = set()
    for operation in operations:
        if not operation.results:  # Nothing moves across a jump or a label.
            makers.clear()
        elif isinstance(operation, Step):
            if operation.result.buffer in flags:
                continue
            for position, x in enumerate(operation.operands):
                # Only its first reader can join it.
                time = makers.pop(x.buffer, None)
                if time is not None and x.buffer not in results and x.is_whole:
                    others = [each for each in readers[x.buffer] if each is not operation]
                    if joined := _joined(kept[time], operation, position, others):
                        kept[time], operation = None, joined
                        flags.update(each.buffer for each in joined.results[1:])
                        break
        if (operation.name == "mul") if isinstance(operation, Step) else operation.code == PRODUCT:
            makers[operation.results[0].buffer] = len(kept)
        kept.append(operation)
    return list(filter(None, kept))


def _joined(
    maker: Operation | None, step: Step, position: int, others: Sequence[Operation]
) -> Operation | None:
    """`step` reads the result of `maker` at `position`, and `others` read it too."""
    x = step.operands[position]
    if len(rest := [y for y in step.operands if y.buffer is not x.buffer]) + 1 != len(
        step.operands
    ):
        return None
    if isinstance(maker, Instruction):
        return _with_epilogue(maker, step, position, rest, others)
    if maker and not others and (step.name == "add" or (step.name, position) == ("sub", 1)):
        return Step(f"mul_{step.name}", (*maker.operands, *rest), step.result)
    return None


def _with_epilogue(
    maker: Instruction, step: Step, position: int, rest: list[View], others: Sequence[Operation]
) -> Instruction | None:
    p, operands, results = Product(*maker.numbers), maker.operands, step.results
    if p.batch > 1 or p.columns % LANES or p.epilogue != PLAIN:
        return None
    if step.name == "max" and _is_zero(rest[0]):
        if not others:
            return Instruction(PRODUCT, operands, results, p._replace(epilogue=RELU))
        (test, *more), x = others, step.operands[position]
        if more or not isinstance(test, Step) or test[:2] != ("le", (rest[0], x)):
            return None
        both = step.result, test.result
        return Instruction(PRODUCT, operands, both, p._replace(epilogue=FLAGGED_RELU))
    if others:
        return None
    if step.name == "add" and not p.has_bias:
        bias = rest[0].reshaped((p.rows, p.columns))
        if bias is None or bias.strides != (0, 1):
            return None
        return Instruction(PRODUCT, (*operands, bias), results, p._replace(has_bias=True))
    if (step.name, position) == ("where", 1) and rest[0].is_contiguous and _is_zero(rest[1]):
        return Instruction(PRODUCT, (*operands, rest[0]), results, p._replace(epilogue=MASKED))
    return None


def _is_zero(x: View) -> bool:
    return x.buffer.data is not None and not x.buffer.data.any()
