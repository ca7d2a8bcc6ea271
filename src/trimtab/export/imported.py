"""What the writers of both formats need of an imported network's graph."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from trimtab.export import graph
from trimtab.graphs.graph import Node

Value = TypeVar("Value")


def written(
    imported: graph.Imported, write: Callable[[Node, Sequence[Any], Sequence[Node]], Value]
) -> Any:
    """Has `write` turn each node that differs between samples into a value, and gives the last.

    It gets the node's operands, and their nodes. One that follows from the weights alone is worked
    out here, and comes as an array with a first axis of length 1.
    """
    from trimtab.graphs.evaluation import Evaluation

    nodes, values = imported.graph.nodes, list[Any]()
    evaluation = Evaluation(imported.graph, imported.weights, np)
    for node, varies in zip(nodes, imported.graph.varies, strict=True):
        operands = [values[i] for i in node.inputs]
        if varies:
            values.append(write(node, operands, [nodes[i] for i in node.inputs]))
        else:
            with np.errstate(all="ignore"):
                values.append(evaluation.value(node, operands))
    return values[-1]
