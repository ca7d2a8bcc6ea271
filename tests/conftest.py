import os
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings
from support.mpi import choose_mpi, skip_without_mpi

# Set before JAX loads, and inherited by every process that a test starts. Tests that build the
# same network then compile it once between them.
_CACHE = Path(__file__).parent.parent / ".cache" / "jax"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Its idle threads spin, on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# No test may write to the real home folder.
os.environ["TRIMTAB_CACHE"] = "off"

# Most of the tests' time is compilation, which these cut to a third. XLA aborts at a flag
# that it does not know, so the second is for the pinned release alone.
_HASTY = {"xla_backend_optimization_level": (0, 3)}
if version("jaxlib").startswith("0.10."):
    _HASTY["xla_cpu_use_fusion_emitters"] = (False, True)
os.environ.setdefault(
    "XLA_FLAGS", " ".join(f"--{flag}={str(fast).lower()}" for flag, (fast, _) in _HASTY.items())
)

choose_mpi()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def usual_compiler():
    """Compile as users do. The probes take this, so every algorithm is also tested that way."""
    from trimtab.engines.xla import devices as compiled

    chosen, usual = compiled._options, {flag: value for flag, (_, value) in _HASTY.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "_options", lambda kind: chosen(kind) | usual)
        yield


@pytest.fixture
def optimizing_compiler(monkeypatch):
    """For a test whose time goes on thousands of updates, and not on compiling them."""
    from trimtab.engines.xla import devices as compiled

    chosen, level = compiled._options, {"xla_backend_optimization_level": 3}
    monkeypatch.setattr(compiled, "_options", lambda kind: chosen(kind) | level)


@pytest.fixture
def trimtab(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, and give its exit status, output and errors.

    Arguments after the line are single words, such as paths.
    """
    from trimtab.cli import launch, main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "prepare", lambda: None)  # Other tests share this process's JAX.
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TRIMTAB_TRACEBACK", "CC", "FC"):
        monkeypatch.delenv(name, raising=False)

    def trimtab(line, *words):
        with pytest.raises(SystemExit) as exit_info:
            main([*shlex.split(line), *map(str, words)])
        return exit_info.value.code, *capsys.readouterr()

    return trimtab


def pytest_runtest_setup(item):
    if item.get_closest_marker("mpi"):
        skip_without_mpi(compilers=bool(item.get_closest_marker("native")))


def _forbid_skip(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"this test may not skip: {report.longrepr}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """TRIMTAB_NO_SKIP makes any skip fail; TRIMTAB_REQUIRE_NATIVE, one for a compiler or MPI."""
    report = yield
    needs_tools = item.get_closest_marker("native") or item.get_closest_marker("mpi")
    if os.environ.get("TRIMTAB_NO_SKIP") or (
        needs_tools and os.environ.get("TRIMTAB_REQUIRE_NATIVE")
    ):
        _forbid_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if os.environ.get("TRIMTAB_NO_SKIP"):
        _forbid_skip(report)
    return report
