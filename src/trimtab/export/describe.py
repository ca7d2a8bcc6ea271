"""From a policy to its graph."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from trimtab.agent.policy import Policy, trained_of
from trimtab.engines.tables.tables import TableModel
from trimtab.export.errors import ExportError
from trimtab.export.graph import Digits, Graph, Input, Lookup, Motion, Node, Output, Reals, cut
from trimtab.export.greedy import GREEDY, Task
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.notation import path_text
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf

_STILL = "C and Fortran can still run it, through the Trimtab library."


def describe(policy: Policy) -> Graph:
    model: Any = trained_of(policy).model
    problem, settings = model.problem, policy.config["algorithm"]
    if model.remembers:
        raise ExportError(
            f"a policy with memory (algorithm.memory: {settings['memory']}) cannot be exported. "
            "One that is trained with `frame_stack` instead can."
        )
    if problem.observation.sequences:
        raise ExportError(f"a policy that sees a Sequence or a Graph cannot be exported. {_STILL}")
    if isinstance(model, TableModel) and not model.numbers_states:
        raise ExportError(f"a linear bandit cannot be exported. {_STILL}")
    ports = _inputs(problem, trained_of(policy).ranges.limits())
    task = Task(settings, problem.code, _legal(problem, ports))
    if isinstance(model, TableModel):
        code = task.best(_lookup(model, ports))
    elif settings["name"] in GREEDY and "source" not in settings:
        from trimtab.export.networks import Wiring

        code = GREEDY[settings["name"]](Wiring(model, ports), task)
    else:
        raise ExportError(
            f"{settings['name']} is an algorithm of your own, which cannot be exported. {_STILL}"
        )
    outputs = list(_outputs(problem.code, code))
    if problem.actuator is not None:
        outputs = [_moved(output, problem, ports) for output in outputs]
    return Graph(settings["name"], tuple(ports.values()), tuple(outputs))


def _moved(output: Output, problem: Problem, ports: dict[int, Input]) -> Output:
    """From the learner's choice to the user's own leaf of the action."""
    actuator, place = problem.actuator, problem.action.leaves.index(output.leaf)
    assert actuator is not None
    if (travel := actuator.travels[place]) is None:
        return output
    baseline = ports[actuator.baseline[place]] if actuator.baseline else None
    motion = Motion(travel, baseline, ports.get(actuator.previous[place]))
    return replace(output, leaf=actuator.spec.leaves[place], motion=motion)


def _inputs(problem: Problem, familiar: dict[int, Array]) -> dict[int, Input]:
    """By position in the observation: each leaf that holds values, unless it is critic-only."""
    spec, given = problem.observation, len(problem.outer.observation.leaves)
    ports = {
        position: Input(
            leaf,
            spec.where(leaf) if position < given else path_text("previous action", leaf.path[1:]),
            problem.frame_stack,
            position == problem.mask,
            _limit(leaf, problem.observation_limits.get(position)),
            familiar[position].reshape(2, -1) if position in familiar else None,
            position >= given,
        )
        for position, leaf in enumerate(spec.leaves)
        if leaf.size and position in (*problem.actor_inputs, problem.mask)
    }
    if not ports:
        raise ExportError("the observation holds no values, so the policy is one fixed action.")
    return ports


def _limit(leaf: Leaf, limit: float | None) -> float | None:
    """As the agent has it: the limit itself passes, though rounding to the leaf may raise it."""
    if limit is None or leaf.dtype.kind not in "fc":
        return limit if limit != np.inf else None
    real = np.finfo(leaf.dtype)
    return max(limit, float(real.dtype.type(limit))) if limit < float(real.max) else None


def _legal(problem: Problem, ports: dict[int, Input]) -> Node | None:
    """The newest frame's mask."""
    if problem.mask is None:
        return None
    port = ports[problem.mask]
    return cut(Reals(port), port.size - port.leaf.size, port.size)


def _lookup(model: TableModel, ports: dict[int, Input]) -> Node:
    """A bandit's or a tabular agent's scores."""
    numbering = model.numbering
    digits = [Digits(ports[at], low, strides) for at, low, strides in numbering.digits if len(low)]
    # Ranks stand for the values, so that float32 cannot turn a narrow lead into a tie.
    values = model.table().reshape(numbering.states, numbering.actions)
    ranks = np.argsort(-values, axis=1, kind="stable").argsort(axis=1)
    return Lookup(tuple(digits), (numbering.actions - ranks).astype(np.float32))


def _outputs(action: ActionCode, code: Node) -> Iterator[Output]:
    start = {True: 0, False: action.discrete}  # The code holds the discrete leaves first.
    largest = np.finfo(np.float64).max  # -ffast-math allows no infinity.
    for leaf in action.spec.leaves:
        first, where = start[leaf.discrete], action.spec.where(leaf)
        start[leaf.discrete] = stop = first + leaf.size * (2 if leaf.kind == "complex" else 1)
        low, high = np.clip([action.low[first:stop], action.high[first:stop]], -largest, largest)
        if (low > high).any() or (leaf.discrete and (np.abs([low, high]) >= 2**53).any()):
            raise ExportError(
                f"{where} has values that float64 cannot tell apart, and actions are worked out "
                "in float64. Count from a smaller number."
            )
        if leaf.size:
            scaling = action.centre[first:stop], action.radius[first:stop]
            yield Output(leaf, where, 1, cut(code, first, stop), *scaling, low, high)
