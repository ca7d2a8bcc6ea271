"""Gathers the operations on each entry into chains, each of which is one `MAP`.

There is an open chain for each number of entries. A step joins it, and the chain is written out
only when something needs one of its results from memory.
"""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.engines.simd.instructions import MAP, Instruction, Operation, Step
from trimtab.engines.simd.views import Buffer

_LONGEST = 400
_MOST_KEPT = 96
"""Each result of a chain may need a register until its end."""


def chained(operations: Sequence[Operation]) -> list[Instruction]:
    instructions: list[Instruction] = []
    steps, made = defaultdict[int, list[Step]](list), defaultdict[int, set[Buffer]](set)
    writers = defaultdict[Buffer, set[int]](set)

    def close(*sizes: int) -> None:
        for size in sizes:
            instructions.append(Instruction(MAP, numbers=(size,), steps=steps[size]))
            made.pop(size, None)
            for step in steps.pop(size):
                writers[step.result.buffer].discard(size)

    for operation in operations:
        if isinstance(operation, Step):
            size, result = operation.result.size, operation.result.buffer
            for x in operation.operands:
                if (open_ := writers.get(x.buffer)) and not (x.buffer in made[size] and x.is_whole):
                    close(*open_)
            steps[size].append(operation)
            writers[result].add(size)
            if operation.name is not None:
                made[size].add(result)
            if len(made[size]) >= _MOST_KEPT or len(steps[size]) >= _LONGEST:
                close(size)
            continue
        for x in (*operation.operands, *operation.results):
            close(*writers[x.buffer])
        if not operation.results:
            close(*steps)
        instructions.append(operation)
    close(*steps)
    return instructions
