"""Each page's Python, YAML and commands, run in order in one folder. Long runs are cut short.

Its C and Fortran are in tests/native/test_docs.py.
"""

import ast
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from ruamel.yaml import YAML
from support.givens import GIVENS
from support.mpi import skip_without_mpi
from support.native import need, run
from support.pages import PAGES, ROOT, blocks

from trimtab.algorithms import registry
from trimtab.cli import launch, main
from trimtab.config.config import Config
from trimtab.data.formats.options import LogOptions

LONG, SHORT = 500, 48
_COUNTS = {"range": SHORT, "train": SHORT, "run": SHORT, "pretrain": 2}
_COUNTS |= dict.fromkeys(("fit", "imitate", "estimate"), 2)
_SHORTER = {
    "train": ["--steps", str(SHORT), "--set", "run.eval_episodes=1"],
    "tune": ["--steps", str(SHORT), "--trials", "2", "--seeds", "1", "--jobs", "1"],
    "serve": ["--steps", str(SHORT)],
    "eval": ["--episodes", "1"],
    "pretrain": ["--updates", "2"],
    "fit": ["--updates", "2"],
    "estimate": ["--updates", "2"],
    "collect": ["--steps", str(SHORT)],
}
# The README goes on to plot this run.
_FOR_ONE_EPISODE = {
    "trimtab train Pendulum-v1 --algo sac --out runs/pendulum --resume": ["--steps", "200"]
}
# What installs, compiles, starts ranks or benchmarks. The native and MPI tests run those.
_OTHER_PROGRAMS = (
    "make",
    "pip",
    "python",
    "source",
    "mpiexec",
    "cc",
    "gfortran",
    "cmake",
    "cd",
    "bash",
    "./",
)
_ANY_AGENT = {"algorithm": {"name": "sac"}}


class CutShort(ast.NodeTransformer):
    """Lowers the counts in `range(...)`, `tt.train(...)` and their like, and in `while` tests."""

    def visit_Call(self, node):
        if count := _COUNTS.get(getattr(node.func, "attr", getattr(node.func, "id", None))):
            self._lower([*node.args, *(keyword.value for keyword in node.keywords)], count)
        return self.generic_visit(node)

    def visit_While(self, node):
        self._lower(ast.walk(node.test), SHORT)
        return self.generic_visit(node)

    def _lower(self, nodes, count):
        for node in nodes:
            if isinstance(node, ast.Constant) and type(node.value) is int and node.value >= LONG:
                node.value = count


def run_python(block, names):
    tree = ast.increment_lineno(CutShort().visit(ast.parse(block.code)), block.line - 1)
    exec(compile(tree, ROOT / block.page, "exec"), names)


def run_yaml(block, names):
    data = YAML(typ="safe").load(block.code) or {}
    if "convention" in data:
        LogOptions.parse(data)
    else:
        Config.parse(_ANY_AGENT | data)


def run_sh(block, names):
    for line in block.code.replace("\\\n", "").splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if not words or words[0].startswith(_OTHER_PROGRAMS) or words[1] == "build-lib":
            continue
        assert words[0] == "trimtab", f"{block}: no test runs `{line}`"
        with pytest.raises(SystemExit) as ended:
            main(words[1:] + _SHORTER.get(words[1], []) + _FOR_ONE_EPISODE.get(line, []))
        assert not ended.value.code, f"{block}: {line}"


_RUNNERS = {"python": run_python, "yaml": run_yaml, "sh": run_sh}


_GUIDE, _SERVING = "docs/from-a-controller.md", "docs/serving.md"


@pytest.mark.filterwarnings("ignore:.*episodes were cut off")  # A policy that is barely trained.
@pytest.mark.parametrize(
    "page", [x for x in PAGES if blocks([x], *_RUNNERS) and x not in (_GUIDE, _SERVING)]
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    if any("mpi4py" in block.code for block in blocks([page], "python")):
        skip_without_mpi()
    monkeypatch.chdir(tmp_path)
    # Other tests share this process.
    monkeypatch.setattr(registry, "_outside", {})
    monkeypatch.setattr(launch, "prepare", lambda: None)
    names = {"__name__": "__main__"} | GIVENS.get(page, dict)()
    for block in blocks([page], *_RUNNERS):
        _RUNNERS[block.language](block, names)


@pytest.mark.native
def test_the_guide_goes_from_a_csv_log_to_c_that_prints_what_it_shows(tmp_path, monkeypatch):
    need("bash", "cc")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks([_GUIDE], "python"):
        run_python(block, names)
    [program], [build], [printed] = (blocks([_GUIDE], language) for language in ("c", "sh", "text"))
    (tmp_path / "main.c").write_text(program.code)
    assert run("bash", "-ec", build.code, cwd=tmp_path).stdout == printed.code


def test_the_page_on_serving_has_a_server_and_a_client_that_finish_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "prepare", lambda: None)
    [config], [server], [client] = (blocks([_SERVING], kind) for kind in ("yaml", "sh", "python"))
    (tmp_path / "agent.yaml").write_text(config.code)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_python, client, names := {})
        run_sh(server, {})
    job.result()
    assert names["agent"].steps == SHORT


def test_no_block_is_in_a_language_that_nothing_checks():
    known = {*_RUNNERS, "fortran", "c", "text", ""}
    assert [str(block) for block in blocks(PAGES) if block.language not in known] == []
