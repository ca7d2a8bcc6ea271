import re
import shlex
import shutil
import sys
import sysconfig

import pytest
from support.native import FC, Library, need, run, run_bare

from trimtab.native import build, toolchain
from trimtab.native.build import build_library, library_flags
from trimtab.native.toolchain import BuildError, Python


@pytest.fixture
def python_at(tmp_path, monkeypatch):
    """Pose as a Python that has only the given files, and records no shared library."""

    def pose(*files):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        settings = {"LIBDIR": "/where/it/was/built", "LDVERSION": "3.99"}
        monkeypatch.setattr(sysconfig, "get_config_var", settings.get)
        monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path / "include"))
        monkeypatch.setattr(sys, "base_prefix", str(tmp_path))

    return pose


def test_a_missing_compiler_says_what_to_install(trimtab, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, errors = trimtab("build-lib", tmp_path / "lib")
    assert (status, "apt install gcc" in errors) == (1, True)
    status, _, errors = trimtab(
        "build-lib", tmp_path / "lib", "--cc", sys.executable, "--fc", "ifx"
    )
    assert (status, "'ifx'" in errors, "apt install gfortran" in errors) == (1, True, True)
    assert not (tmp_path / "lib").exists()


def test_missing_headers_say_what_to_install(python_at):
    python_at()
    with pytest.raises(BuildError, match=r"Python.h.*apt install libpython3\.\d+-dev"):
        Python.find()


def test_a_python_without_a_shared_library_says_what_to_install(python_at):
    python_at("include/Python.h", "lib/libpython3.99.a")
    with pytest.raises(BuildError, match="no shared libpython.*apt install.*--enable-shared"):
        Python.find()


def test_the_library_of_a_python_that_was_moved_is_found(python_at, tmp_path):
    name = f"lib/libpython3.99{toolchain.SHARED_SUFFIX}"
    python_at("include/Python.h", name)
    assert Python.find().library == tmp_path / name


def test_flags_of_a_folder_with_no_library_say_how_to_build_it(trimtab, tmp_path):
    status, output, errors = trimtab("flags", tmp_path)
    assert (status, output) == (1, "")
    assert f"trimtab build-lib {tmp_path}" in errors


def test_a_path_that_linkers_would_split_is_refused(tmp_path):
    with pytest.raises(BuildError, match="','"):
        build_library(tmp_path / "a,b")


@pytest.mark.native
def test_flags_are_whole_or_in_halves(trimtab, library):
    compiling, linking = library_flags(library.folder)
    assert shlex.split(trimtab("flags", library.folder)[1]) == compiling + linking
    assert shlex.split(trimtab("flags", library.folder, "--cflags")[1]) == compiling
    assert shlex.split(trimtab("flags", library.folder, "--libs")[1]) == linking


@pytest.mark.native
def test_the_printed_command_works_in_a_folder_with_a_space(
    trimtab, library, tmp_path, monkeypatch
):
    need("sh")
    monkeypatch.setattr(build, "build_library", lambda *_, **__: FC)
    command = re.search("Directly: (.*)", trimtab("build-lib", library.folder)[1])[1]
    (tmp_path / "solver.f90").write_text(
        "use trimtab\ntype(trimtab_agent) :: agent\ncall agent%destroy()\nend\n"
    )
    run("sh", "-ec", f"{command}; ./a.out", cwd=tmp_path)


@pytest.mark.native
def test_a_file_of_the_users_own_is_not_replaced(library, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/trimtab.h").write_text("mine")
    with pytest.raises(BuildError, match="trimtab.h exists, and is not from an earlier build"):
        build_library(tmp_path, fc=FC)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.native
def test_a_failed_build_shows_why_and_keeps_the_earlier_one(library, tmp_path):
    folder = shutil.copytree(library.folder, tmp_path / "lib")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    with pytest.raises(BuildError, match="(?s)this command failed.*no-such-option"):
        build_library(folder, cc="cc --no-such-option")
    assert contents() == before


@pytest.mark.native
def test_c_alone_builds_and_an_outdated_build_asks_to_be_redone(
    trimtab, library, tmp_path, monkeypatch
):
    need("cc")
    folder = shutil.copytree(library.folder, tmp_path / "lib")
    which, fortran = shutil.which, toolchain.FORTRAN.programs
    monkeypatch.setattr(shutil, "which", lambda name: None if name in fortran else which(name))
    monkeypatch.setattr(build, "PROTOCOL", 0)
    status, _, errors = trimtab("build-lib", folder)
    assert (status, "apt install gfortran" in errors) == (0, True)
    assert not list(folder.rglob("*fortran*")) + list(folder.rglob("*.mod"))

    done = run_bare(Library(folder).compile("outdated.c", tmp_path), cwd=tmp_path)
    assert "another version of Trimtab" in done.stdout
    assert "run `trimtab build-lib` again" in done.stdout
