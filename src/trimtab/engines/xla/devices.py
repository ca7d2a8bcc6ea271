"""The devices that programs run on, and the options that they are compiled with."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import jax
import numpy as np

from trimtab import machine
from trimtab.engines.xla.signals import hold_signals_while_compiling
from trimtab.errors import ConfigError
from trimtab.learning.model import ForkedError

# JAX would take most of a card's memory as it starts, which starves a solver on the same card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
hold_signals_while_compiling()

Kind = Literal["small", "large", "large update"]
"""A program is small if each of its matrix products is over in microseconds."""

_SCHEDULER, _LIBRARY = "xla_cpu_scheduler_type", "xla_cpu_experimental_ynn_fusion_type"
_OFF = "xla_disable_hlo_passes"
# Barriers then last until kernels are fused. A tiny loop that is hoisted into one kernel cannot
# hold one, so that goes off too.
_FOR_BARRIERS = "cse_barrier_expander,small-while-loop-hoisting"
_LARGE = {
    # Kernels run one after another: most gain nothing from waking another thread.
    _SCHEDULER: "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # YNNPACK's sums are slow along a short axis, so it gets only the products.
    _LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION",
}
_CPU_OPTIONS: dict[Kind, dict[str, Any]] = {
    "large": _LARGE,
    "small": {
        **_LARGE,
        # YNNPACK takes longer to start than Eigen takes to finish.
        _LIBRARY: "",
        # A short sum needs no tree of kernels, each of which takes time to compile.
        _OFF: "tree_reduction_rewriter",
    },
    "large update": {
        **_LARGE,
        # Its networks and their gradients are long branches, enough for several threads.
        _SCHEDULER: "CPU_SCHEDULER_TYPE_CONCURRENCY_OPTIMIZED",
        # The optimiser's arrays are then changed in place.
        "xla_cpu_copy_insertion_use_region_analysis": True,
    },
}


def compiled(
    function: Callable[..., Any],
    device: Any,
    *,
    kind: Kind = "large",
    barriers: bool = False,
) -> Callable[..., Any]:
    """`barriers` makes the CPU's compiler honour `optimization_barrier`, at the price of slower
    tiny loops, such as those of `jax.random`."""
    chosen = options(device, kind)
    if barriers and device.platform == "cpu" and _keeps_barriers():
        chosen = chosen | {_OFF: ",".join(filter(None, [chosen.get(_OFF), _FOR_BARRIERS]))}
    return jax.jit(function, compiler_options=chosen)


def on_host_arrays(program: Callable[..., Any], device: Any) -> Callable[..., Any]:
    """A compiled program that takes and gives NumPy arrays, and runs on `device` all the same."""

    def call(*arguments: Any) -> Any:
        with jax.default_device(device):
            return jax.tree.map(np.asarray, program(*arguments))

    return call


def place(tree: Any, device: Any) -> Any:
    """Copies on the device, which alias no array that the host may change."""
    return jax.device_put(jax.tree.map(np.array, tree), device)


def options(device: Any, kind: Kind) -> dict[str, Any]:
    """For one compilation, so that the rest of the process keeps JAX's own."""
    return _options(kind) if device.platform == "cpu" else {}


@cache
def _options(kind: Kind) -> dict[str, Any]:
    """Those that this release of XLA knows: it renames them freely."""
    wanted = _CPU_OPTIONS[kind]
    if _compiles(lambda x: x, wanted):
        return wanted
    return {k: v for k, v in wanted.items() if _compiles(lambda x: x, {k: v})}


@cache
def _keeps_barriers() -> bool:
    """Whether this release of XLA can, even in a tiny loop."""

    def loop(x: Any) -> Any:
        barrier: Any = jax.lax.optimization_barrier
        return jax.lax.while_loop(jax.lax.is_finite, lambda y: barrier(y + y), x)

    return _compiles(loop, {_OFF: _FOR_BARRIERS})


def _compiles(function: Callable[[Any], Any], options: dict[str, Any]) -> bool:
    try:
        given = jax.device_put(np.float32(0), _own_cpus()[0])
        jax.jit(function, compiler_options=options).lower(given).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@cache
def _own_cpus() -> Sequence[Any]:
    """As many CPU devices as JAX has, whose calls run on the caller's thread.

    Every result is needed at once, so JAX's hand-over to a worker thread and back is pure cost.
    Its switch for that is global, and not a library's to set; a client of our own affects nobody.
    """
    usual: Sequence[Any] = jax.local_devices(backend="cpu")
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False, num_devices=len(usual))
        return client.local_devices()  # type: ignore[no-any-return]
    except (ImportError, TypeError):  # jaxlib does not promise this function.
        return usual


_started = _forked = False


def _note_fork() -> None:
    global _forked
    _forked = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    if _forked:
        raise ForkedError(
            "this process was forked from one that had started JAX, whose threads do not survive "
            "a fork, so networks would hang here. Use spawn: "
            'multiprocessing.get_context("spawn").Pool().'
        )


def find_device(name: str | None) -> Any:
    """`"cpu"`, `"gpu"` or `"gpu:1"`. None is JAX's default. With no number, ranks take turns."""
    global _started
    refuse_if_forked()
    _started = True
    platform, colon, number = (name or "").partition(":")
    if name is not None and not (platform and (number.isdecimal() or not colon)):
        raise ConfigError(f"expected cpu, gpu or gpu:1, got {name!r}.", ("device",))
    try:
        devices = jax.local_devices(backend=platform or None)
        device = devices[index := int(number or machine.local_rank % len(devices))]
    except (RuntimeError, IndexError):
        raise ConfigError(_why_absent(name, platform), ("device",)) from None
    return _own_cpus()[index] if device.platform == "cpu" else device


def _why_absent(name: str | None, platform: str) -> str:
    try:
        devices = jax.local_devices()
    except RuntimeError as error:
        return f"JAX cannot start: {error}"
    found = ", ".join(f"{device.platform}:{i}" for i, device in enumerate(devices))
    reason = f"there is no device {name!r}. JAX has {found}."
    if platform in ("gpu", "cuda") and devices[0].platform != "gpu":
        reason += " A GPU needs its driver, and JAX's CUDA build: pip install 'jax[cuda]'."
    return reason
