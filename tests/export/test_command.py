"""`trimtab export`: its files, and what it refuses."""

import sys
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.commands import contents
from support.exported import made_up

import trimtab as tt
from trimtab.cli import main
from trimtab.encoders import Conv, Residual, SiteMLP
from trimtab.export import ExportError, export_policy

VECTOR, GRID = Box(-1, 1, (3,)), Dict(flow=Box(-1, 1, (4, 4)))
C_FILES = ["p.c", "p.h", "p_mod.f90"]


class Own(eqx.Module):
    weight: jnp.ndarray

    def __init__(self):
        self.weight = jnp.ones((3, 1))

    def __call__(self, obs, action=None):
        return obs @ self.weight


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that holds `agent.tt`, and give its status and its words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRIMTAB_TRACEBACK", raising=False)
    made_up(tt.DQN(hidden=[4]), VECTOR, Discrete(2), normalize_observations=True).save("agent.tt")

    def export(line):
        with pytest.raises(SystemExit) as exit_info:
            main(["export", *line.split()])
        return exit_info.value.code, "".join(capsys.readouterr())

    return export


def refused(export, line):
    before = contents(".")
    status, words = export(line)
    assert status == 1
    assert "Raised at" not in words
    assert contents(".") == before
    return words


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("--format c --out p.c", C_FILES),
        ("--format C --out p", C_FILES),
        ("--out new/p.c", [f"new/{name}" for name in C_FILES]),
        ("--format c --out new/", ["new/policy.c", "new/policy.h", "new/policy_mod.f90"]),
        ("--format onnx --out .", ["policy.onnx"]),
        ("--out p.v2.onnx", ["p.v2.onnx"]),
    ],
)
def test_files_and_exporting_again(export, options, written):
    for _ in range(2):
        status, words = export(f"agent.tt {options}")
        assert (status, words.split()[1::2]) == (0, written)
        assert set(map(str, contents("."))) == {"agent.tt", *written}


def test_an_agent_its_policy_and_its_folder_give_the_same_files(export):
    agent = made_up(tt.SAC(hidden=[4]), VECTOR, VECTOR, normalize_observations=True)
    export_policy(agent.policy(), "p.c")
    agent.save("agent.tt")
    agent.policy().save("policy.tt")
    for source in ("agent.tt", "policy.tt", "."):
        assert export(f"{source} --out out/p.c")[0] == 0
        assert all(Path(name).read_text() == Path("out", name).read_text() for name in C_FILES)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("agent.tt --out p", "give --format c or onnx"),
        ("agent.tt --format onx --out p", "Did you mean 'onnx'?"),
        ("agent.tt --format c --out agent.tt --overwrite", "writes a .c file"),
        ("agent.tt --out p.c --name 2nd", "cannot start a C or Fortran name"),
        ("agent.tt --out agent.tt/p.c", "cannot write agent.tt/p.c"),
        (f"agent.tt --out {'p' * 250}.c", "cannot write"),
        ("absent.tt --out p.c", "cannot read absent.tt"),
    ],
    ids=range(7),
)
def test_bad_arguments(export, line, reason):
    assert reason in refused(export, line)


@pytest.mark.parametrize(
    ("algorithm", "observation", "options", "reason"),
    [
        (tt.PPO(memory="gru"), VECTOR, {}, "algorithm.memory: gru"),
        (
            tt.TD3(),
            GRID,
            {"encoder": Conv(channel_axis=None)},
            'conv encoder of observation["flow"]',
        ),
        (tt.TD3(), GRID, {"encoder": SiteMLP(channel_axis=0)}, "site_mlp encoder of"),
        (tt.TD3(), GRID, {"encoder": Residual(channel_axis=0, channels=2, stride=1)}, "residual"),
        (tt.TD3(), Box(-1, 1, (3,), np.float16), {}, "observation is float16"),
        (tt.TD3(), Box(-1, 1, (1,) * 16), {}, "Fortran allows 15"),
        (tt.TD3(actor=Own), VECTOR, {}, "a module of your own in algorithm.actor"),
    ],
)
def test_what_c_cannot_hold_is_named_and_the_last_export_stays(
    export, algorithm, observation, options, reason
):
    assert export("agent.tt --out p.c")[0] == 0
    tt.Agent(algorithm, observation, Box(-1, 1, (1,)), **options).save("other.tt")
    assert reason in refused(export, "other.tt --out p.c")


@pytest.mark.parametrize("file", ["p.c", "p.onnx"])
def test_own_modules_are_refused_only_if_they_act(export, file):
    action = Box(-1, 1, (1,))
    with pytest.raises(ExportError, match="algorithm.actor is an Equinox module"):
        export_policy(tt.Agent(tt.TD3(actor=Own), VECTOR, action).policy(), file)
    with pytest.raises(ExportError, match="`encoder` holds an Equinox module"):
        export_policy(tt.Agent(tt.TD3(), VECTOR, action, encoder=Own).policy(), file)
    tt.Agent(tt.TD3(critic=Own), VECTOR, action).save("other.tt")
    assert "add --allow-code" in refused(export, f"other.tt --out {file}")
    assert export(f"other.tt --out {file} --allow-code")[0] == 0


def test_a_file_of_the_users_own_is_replaced_only_on_request(export):
    Path("p.h").write_text("/* mine, to go with trimtab export */")
    assert "p.h exists, and is not an earlier export" in refused(export, "agent.tt --out p.c")
    assert export("agent.tt --out p.c --overwrite")[0] == 0
    assert "p_act" in Path("p.h").read_text()
    Path("q.h").mkdir()
    assert "not a plain file" in refused(export, "agent.tt --out q.c --overwrite")


def test_a_failure_on_the_last_file_puts_the_others_back(export, monkeypatch):
    assert export("agent.tt --out p.c --name earlier")[0] == 0
    Path("p.h").unlink()
    replace = Path.replace

    def failing(self, target):
        if self.suffix == ".new" and target.suffix == ".f90":
            raise OSError(28, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert "cannot write p_mod.f90: No space left" in refused(export, "agent.tt --out p.c")


def test_without_onnx_it_says_what_to_install_and_c_still_works(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "trimtab.export.onnx_model", raising=False)
    assert "pip install onnx" in refused(export, "agent.tt --out p.onnx")
    assert export("agent.tt --out p.c")[0] == 0
