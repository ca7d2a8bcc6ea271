"""The model of a network-based algorithm: an engine, behind the normalisers."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.learning.engine import Engine, Now
from trimtab.learning.model import ActBuffers, Chooser, Decision, Model
from trimtab.learning.normalizers import Normalizers
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves


class NeuralModel(Model):
    def __init__(self, engine: Engine, problem: Problem, normalizers: Normalizers) -> None:
        self.engine, self.problem, self.normalizers = engine, problem, normalizers
        programs = engine.programs
        self.carry_size, self.notes_size = programs.carry_size, programs.notes_size
        self.remembers, self.engine_name = programs.remembers, engine.name

    def act(
        self,
        stacks: Leaves,
        carry: Array,
        mode: Mode,
        now: Now,
        rng: np.random.Generator,
        *,
        steady: bool = False,
    ) -> Decision:
        return self.engine.act(self.normalizers.inputs(stacks), carry, mode, now, rng, steady)

    def chooser(self, mode: Mode, buffers: ActBuffers) -> Chooser:
        bound = self.engine.bind_act(mode, buffers, self.normalizers)
        return bound or super().chooser(mode, buffers)

    def ask(
        self, question: Question, stacks: Leaves, carry: Array, action: Leaves | None = None
    ) -> tuple[Array, Array]:
        code = () if action is None else (self.problem.code.encode(action),)
        answer, carry = self.engine.ask(question, self.normalizers.inputs(stacks), carry, *code)
        return answer * np.float32(self.normalizers.reward_unit), carry

    def nets(self) -> dict[str, Any]:
        programs, state = self.engine.programs, self.state()
        names = sorted(state, key=lambda name: name not in programs.acting)
        return programs.unpack({x: programs.packings[x].from_names(state[x]) for x in names})

    def frozen(self) -> Self:
        frozen = copy.copy(self)
        frozen.engine, frozen.normalizers = self.engine.frozen(), self.normalizers.frozen()
        return frozen

    def state(self) -> dict[str, Any]:
        return self.engine.weights()

    def restore(self, state: Mapping[str, Any]) -> None:
        """Targets and optimisers start afresh."""
        self.engine.restore(state)
