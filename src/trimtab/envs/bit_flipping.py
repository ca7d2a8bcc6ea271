"""The bit-flipping task of Andrychowicz et al. (2017), with a goal dictionary."""

from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

from trimtab.envs.base import Environment, Options, read_choice
from trimtab.settings import Count
from trimtab.spaces.spec import Array


class BitFlippingOptions(Options):
    bits: Count = 20


class BitFlipping(Environment):
    """Action i flips bit i. Each step costs 1, but for the one that matches the goal."""

    def __init__(self, **options: Any) -> None:
        settings = BitFlippingOptions(**options)
        super().__init__(settings)
        bits = MultiBinary(settings.bits)
        self.observation_space = Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = Discrete(settings.bits)
        self.bits, self.goal = np.zeros((2, settings.bits), np.int8)

    def compute_reward(self, achieved: Array, desired: Array, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: Array, desired: Array, info: Any) -> Any:
        return (achieved == desired).all(axis=-1)

    def _start(self) -> None:
        self.bits, self.goal = self.np_random.integers(2, size=(2, len(self.bits)), dtype=np.int8)

    def _advance(self, action: Any) -> tuple[float, bool]:
        self.bits[read_choice(action, len(self.bits))] ^= 1
        is_there = bool(self.compute_terminated(self.bits, self.goal, {}))
        return is_there - 1.0, is_there

    def _observe(self) -> Any:
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}
