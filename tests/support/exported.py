"""Agents with made-up weights, and their exports as functions like `predict`."""

import ctypes

import jax
import numpy as np
import pytest
from support.native import C_OPTIONS, need, run

import trimtab as tt
from trimtab.engines.tables.tables import TableModel
from trimtab.export import export_policy
from trimtab.maths.moments import moments_of

STRICT_C = [*C_OPTIONS, "-Wshadow", "-Wconversion"]


def problem_of(agent):
    return agent._core.problem


def observations(agent, count, seed=0):
    """One array for each leaf. Reals spread past the normaliser's limit; masks allow a choice."""
    problem, rng, arrays = problem_of(agent), np.random.default_rng(seed), []
    leading = (count, problem.frame_stack) if problem.frame_stack > 1 else (count,)
    for position, leaf in enumerate(problem.observation.leaves):
        shape = (*leading, *leaf.shape)
        if position == problem.mask:
            draws = [rng.random((*leading, n)) for n in problem.code.counts]
            flags = [(x > 0.6) | (x == x.max(axis=-1, keepdims=True)) for x in draws]
            values = np.concatenate(flags, axis=-1).reshape(shape)
        elif leaf.dtype.kind in "biu":
            values = rng.integers(leaf.low.astype(int), leaf.high.astype(int) + 1, shape)
        elif np.isfinite(leaf.low).all():
            values = rng.uniform(leaf.low, leaf.high, shape)
        else:
            values = rng.standard_t(2, shape)
            values = values + 1j * rng.normal(size=shape) if leaf.kind == "complex" else values
        arrays.append(values.astype(leaf.dtype))
    return arrays


def made_up(algorithm, observation_space, action_space, **options):
    """An agent whose every weight and statistic matters, with no training."""
    agent = tt.Agent(algorithm, observation_space, action_space, seed=0, **options)
    model, rng = agent._core.model, np.random.default_rng(1)

    def draw(array):
        spread = np.prod(array.shape[:-1]) ** -0.5 if array.ndim > 1 and array.size else 0.2
        return (spread * rng.normal(size=array.shape)).astype(array.dtype)

    if isinstance(model, TableModel):
        model.restore({name: rng.integers(1, 4, x.shape) for name, x in model.state().items()})
    else:
        model.restore(jax.tree.map(draw, model.state()))
    seen = observations(agent, 12, seed=2)
    for position, running in model.normalizers.leaves.items():
        values = seen[position][:, 0] if problem_of(agent).frame_stack > 1 else seen[position]
        running.use(moments_of(as_reals(values).astype(np.float64)))
    return agent


def as_reals(array):
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def passed(agent, arrays):
    """The arrays that an export takes."""
    hidden = problem_of(agent).critic_only
    return [
        x for position, x in enumerate(arrays) if position not in hidden and np.prod(x.shape[1:])
    ]


def predicted(agent, arrays):
    """The action's leaves that hold values."""
    problem = problem_of(agent)
    action = agent.predict(problem.observation.nest(arrays), history=problem.frame_stack > 1)
    leaves = []
    for leaf in problem.action.leaves:
        value = action
        for key in leaf.path:
            value = value[key]
        leaves += [value] if leaf.size else []
    return leaves


def assert_same(got, expected):
    for ours, theirs in zip(map(as_reals, got), map(as_reals, expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5, strict=True)


def onnx_session(agent, folder, **options):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    [path] = export_policy(agent.policy(), folder / "policy.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = 1
    return runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def onnx_outputs(session, arrays):
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, map(as_reals, arrays), strict=True)))


def run_onnx(session, arrays):
    *action, status = onnx_outputs(session, arrays)
    assert status.tolist() == [0] * len(arrays[0])
    return action


class Compiled:
    """The exported C, as a shared library."""

    def __init__(self, agent, folder, *options):
        need("cc")
        export_policy(agent.policy(), folder / "policy.c")
        command = ["cc", *STRICT_C, "-O2", *options, "-fPIC", "-c", "policy.c"]
        run(*command, cwd=folder)
        # Linked apart, since linking with -ffast-math would change this process's rounding.
        run("cc", "-shared", "policy.o", "-o", "policy.so", "-lm", cwd=folder)
        self.library = ctypes.CDLL(str(folder / "policy.so"))
        self._leaves = [leaf for leaf in problem_of(agent).action.leaves if leaf.size]

    def call(self, *arrays):
        """The status, for one sample's observation and action. None is a null pointer."""
        pointers = [None if x is None else ctypes.c_void_p(x.ctypes.data) for x in arrays]
        return self.library.policy_act(*pointers)

    def __call__(self, arrays):
        count = len(arrays[0])
        action = [np.zeros((count, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        for row in range(count):
            assert self.call(*(x[row : row + 1] for x in (*arrays, *action))) == 0
        return action
