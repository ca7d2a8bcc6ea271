"""The native engine's primitives against XLA's, on every build that this processor can run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.native import need, run
from support.simd_cases import CASES, EDGES, WHOLE, reals

from trimtab.engines.simd import builds
from trimtab.engines.simd.functions import Program, lowered
from trimtab.engines.simd.library import Library, library, usable_builds


@cache
def expected(name):
    function, *given = CASES[name]
    return jax.tree.leaves(jax.device_get(jax.jit(function)(*given)))


def test_the_install_has_built_every_kernel():
    assert all(build.path.is_file() for build in builds.BUILDS)
    assert library() is not None


@pytest.mark.parametrize("build", usable_builds(), ids=lambda build: build.name)
@pytest.mark.parametrize("name", CASES)
def test_it_computes_what_xla_does(name, build):
    function, *given = CASES[name]
    results = jax.tree.leaves(Program(function, given, Library(build.path))(given))
    room = {"rtol": 5e-6, "atol": 1e-37} if name == "functions" else {"rtol": 1e-5, "atol": 5e-5}
    for number, (ours, theirs) in enumerate(zip(results, expected(name), strict=True)):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, **room, err_msg=str(number), strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, str(number), strict=True)


@pytest.mark.native
def test_no_kernel_touches_memory_that_is_not_its_own(tmp_path):
    need("gcc")
    build = tmp_path / "checked.so"
    flags = [
        *builds.FLAGS,
        "-O1",
        "-march=native",
        "-fsanitize=address",
        "-Wall",
        "-Wextra",
        "-Werror",
    ]
    run("gcc", *flags, builds.SOURCES / "kernels.c", "-o", build, "-lm", cwd=tmp_path)
    program = (
        "import sys, numpy as np\n"
        "from support.simd_cases import CASES\n"
        "from trimtab.engines.simd.functions import Program\n"
        "from trimtab.engines.simd.library import Library\n"
        "for function, *given in CASES.values():\n"
        "    (program := Program(function, given, Library(sys.argv[1])))(given)\n"
        "print('all passed', flush=True)\n"
        "program = Program(lambda x: x + 1, [x := np.ones(999, 'f4')], Library(sys.argv[1]))\n"
        "program._words[8] = 0  # The length that the argument must have.\n"
        "program([x[:500].copy()])\n"
    )
    libraries = [
        run("gcc", f"-print-file-name=lib{x}.so", cwd=tmp_path).stdout.strip()
        for x in ("asan", "stdc++")
    ]
    variables = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    command = [sys.executable, "-c", program, build]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "all passed" in result.stdout, result.stderr
    assert "ERROR: AddressSanitizer" in result.stderr


def test_arrays_of_any_layout_go_in_unchanged_and_short_ones_are_refused():
    x = reals(40, 30)
    program, before = Program(lambda x: x * 2, [x], library()), x.copy()
    x.flags.writeable = False
    for same in (x, np.asfortranarray(x), x[::-1].copy()[::-1]):
        np.testing.assert_array_equal(program([same]), before * 2)
    np.testing.assert_array_equal(x, before)
    with pytest.raises(AssertionError, match="other sizes"):
        program([x[:39]])


def test_threads_share_a_program():
    def power(x):
        return jnp.tanh(jnp.tanh(x @ x) @ x)

    inputs = [reals(64, 64) * (1 + i) for i in range(4)]
    program = Program(power, inputs[:1], library())
    alone = [program([x]) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(program, [[x] for x in inputs] * 50)), alone * 50
        )


def test_narrow_integers_saturate_and_wrap_as_in_xla():
    def narrowed(*given):
        return [x.astype(kind).astype("f4") for x in given for kind in ("i1", "u1", "i2", "u2")]

    given = [EDGES * 3, WHOLE * 77, WHOLE.astype("i1"), WHOLE.astype("u1"), WHOLE.astype("i2")]
    ours = Program(narrowed, given, library())(given)
    assert [ours[i][10:12].tolist() for i in (0, 1)] == [[127, -128], [255, 0]]
    np.testing.assert_equal(ours, jax.device_get(jax.jit(narrowed)(*given)))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_a_constant_of_half_precision_keeps_its_value(dtype):
    """Some releases of JAX convert it while tracing. With the others, XLA must take over."""

    def halved(x):
        return x * lax.convert_element_type(np.full(4, 0.5, dtype), "float32")

    program = lowered(halved, library(), lambda _: jax.jit(halved))
    assert program(np.float32([2, 1, 4, 3])).tolist() == [1, 0.5, 2, 1.5]


@pytest.mark.parametrize(
    ("function", "lacking"),
    [
        (jnp.sort, "JAX's sort"),
        (lambda x: x.at[x.argmax()].apply(jnp.sin), "a scatter that applies a function"),
        (lambda x: x * lax.abs(np.complex64(3 + 4j)), "arrays of complex64"),
        (lambda x: lax.dot(x, x, preferred_element_type=jnp.int32), "products of integers"),
        (lambda x: lax.bitcast_convert_type(x.astype("u1"), "int32"), "a bitcast to a wider type"),
    ],
    ids=range(5),
)
def test_what_the_kernels_lack_is_named_and_left_to_another_function(function, lacking):
    def otherwise(error):
        return lambda x: (str(error), x.tolist())

    x = np.float32([2, 1, 4, 3])
    assert lowered(function, library(), otherwise)(x) == (lacking, [2, 1, 4, 3])
