"""What a program is made of, between JAX's equations and the words that the kernels run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from trimtab.engines.simd.views import View

# These follow the files in c/.
MAP, PRODUCT, REDUCE, TAKE, PUT, JUMP, LABEL = range(7)
PLAIN, RELU, FLAGGED_RELU, MASKED = range(4)
REDUCTIONS = ("sum", "max", "int_sum", "int_max", "argmax")
LANES, BLOCK = 16, 256


class Step(NamedTuple):
    """An operation on each entry. With no `name`, it copies."""

    name: str | None
    operands: tuple[View, ...]
    result: View

    @property
    def results(self) -> tuple[View]:
        return (self.result,)


class Instruction(NamedTuple):
    """A `MAP` has only `steps`. A `LABEL` and a `JUMP` have the label as their first number."""

    code: int
    operands: tuple[View, ...] = ()
    results: tuple[View, ...] = ()
    numbers: tuple[Any, ...] = ()
    steps: Sequence[Step] = ()


class Product(NamedTuple):
    """The numbers of a `PRODUCT`.

    Its operands are two factors, perhaps a bias for each column, and the flags of `MASKED`.
    `FLAGGED_RELU` has a second result, which says where the sum was not below 0.
    """

    batch: int
    a_batch: int
    b_batch: int
    rows: int
    terms: int
    columns: int
    a_row: int
    a_term: int
    b_term: int
    b_column: int
    has_bias: bool = False
    epilogue: int = PLAIN


Operation = Step | Instruction
