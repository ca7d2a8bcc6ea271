"""The compiler's options must suit every program."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trimtab as tt
from trimtab.engines.xla.devices import compiled, find_device
from trimtab.maths.random import Random

pytestmark = pytest.mark.usefixtures("usual_compiler")


@pytest.mark.parametrize("barriers", [False, True])
def test_a_tiny_loop_may_draw_normals(barriers):
    def walk(key):
        return jax.lax.fori_loop(0, 400, lambda i, x: x + Random(key, i).normal(()) ** 2, 0.0)

    program = compiled(walk, find_device("cpu"), kind="small", barriers=barriers)
    assert program(np.float32([1, 2])) == pytest.approx(400, rel=0.25)


def test_convolutions_on_a_cpu_take_one_step_to_a_call():
    def block(encoder):
        agent = tt.Agent(tt.DQN(), Box(0, 1, (3, 3)), Discrete(2), encoder=encoder, device="cpu")
        return agent._core.trainer.optimization.block_size(4, 8)

    assert [block(None), block(tt.encoders.Conv(channel_axis=None))] == [4, 1]
