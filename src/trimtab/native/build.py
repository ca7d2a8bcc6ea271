"""Compile the C library and the Fortran module for this Python environment."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from trimtab import __version__
from trimtab.files.archive import as_path
from trimtab.native import PROTOCOL
from trimtab.native.toolchain import (
    FORTRAN,
    MACOS,
    SHARED_SUFFIX,
    BuildError,
    C,
    Python,
    find_compiler,
    find_descriptor_header,
)

_SOURCES = Path(__file__).parent
_MODULES = ("trimtab_views.F90", "trimtab_arrays.f90", "trimtab_c.f90", "trimtab.f90")
_C_LIBRARY = f"lib/libtrimtab{SHARED_SUFFIX}"
# Static, so that one set of flags serves C too without tying it to the Fortran runtime.
_FORTRAN_LIBRARY = "lib/libtrimtab_fortran.a"
_PKG_CONFIG = "lib/pkgconfig/trimtab.pc"
_SIGNATURE = b"Description: Reinforcement learning from C, C++ and Fortran"
"""In the pkg-config file, where it marks the folder as an earlier build's."""


def build_library(folder: Path, *, cc: str | None = None, fc: str | None = None) -> str | None:
    """Build into `folder`. Returns the Fortran module's compiler, if there was one."""
    if os.name != "posix":
        raise BuildError("the C and Fortran library needs Linux or macOS. On Windows, use WSL.")
    folder = as_path(folder).resolve()
    if odd := re.search(r"""[,:;$#"'\\\n\t]""", str(folder)):
        raise BuildError(f"{folder}: build tools cannot take a path with {odd[0]!r} in it.")
    if (c := find_compiler(C, cc)) is None:
        raise BuildError(f"cannot find a C compiler. {C.cure}")
    fortran = find_compiler(FORTRAN, fc)
    python = Python.find()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # An earlier build stays whole if this one fails, and programs that are using it go on.
        with tempfile.TemporaryDirectory(prefix=".build-", dir=folder) as name:
            work = Path(name)
            for part in ("include", "lib/pkgconfig", "lib/cmake/trimtab"):
                (work / part).mkdir(parents=True)
            _build_c(work, c, python)
            if fortran:
                _build_fortran(work, c, fortran)
            _describe(work, folder, fortran is not None)
            _install(work, folder)
    except OSError as error:
        raise BuildError(f"cannot build in {folder}: {error}.") from None
    return fortran[0] if fortran else None


def library_flags(folder: Path) -> tuple[list[str], list[str]]:
    """The compiler flags and the linker flags for the library in `folder`."""
    folder = as_path(folder).resolve()
    if not (folder / _C_LIBRARY).is_file():
        command = shlex.join(["trimtab", "build-lib", str(folder)])
        raise BuildError(f"{folder} holds no Trimtab library. Build it with `{command}`.")
    lib = folder / "lib"
    libraries = _libraries((folder / _FORTRAN_LIBRARY).is_file())
    return [f"-I{folder / 'include'}"], [f"-L{lib}", f"-Wl,-rpath,{lib}", *libraries]


def _libraries(fortran: bool) -> list[str]:
    return ["-ltrimtab_fortran", "-ltrimtab"] if fortran else ["-ltrimtab"]


def _build_c(work: Path, c: list[str], python: Python) -> None:
    (work / "environment.h").write_text(_environment_header())
    if MACOS:
        linking = ["-dynamiclib", "-install_name", f"@rpath/{Path(_C_LIBRARY).name}"]
    else:
        linking = [
            "-shared",
            f"-Wl,-soname,{Path(_C_LIBRARY).name}",
            "-Wl,--disable-new-dtags",  # or LD_LIBRARY_PATH could lead to another libpython
            "-Wl,-z,nodelete",  # Python cannot be unloaded, even if a plug-in that uses it is
        ]
    options = ["-std=c11", "-O2", "-fPIC", "-fvisibility=hidden", "-pthread"]
    includes = [f"-I{path}" for path in (work, *python.headers)]
    sources = sorted((_SOURCES / "c").glob("*.c"))
    libraries = [str(python.library), f"-Wl,-rpath,{python.library.parent}", "-ldl", "-lm"]
    _run(work, *c, *options, *includes, *sources, *linking, *libraries, "-o", _C_LIBRARY)
    shutil.copyfile(_SOURCES / "c/trimtab.h", work / "include/trimtab.h")


def _environment_header() -> str:
    # The first entry is the running script's folder, unless Python was told to leave that out.
    searched = sys.path if sys.flags.safe_path else sys.path[1:]
    folders = [Path(entry).absolute() for entry in searched if entry]
    if (home := _SOURCES.parent.parent) not in folders:
        folders.append(home)
    values = {
        "PROTOCOL": PROTOCOL,
        "PYTHON_EXECUTABLE": _c_string(Path(sys.executable)),
        "PYTHON_PATH": ", ".join(map(_c_string, folders)),
        "PYTHON_USER_SITE": int(bool(site.ENABLE_USER_SITE)),
    }
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


def _c_string(path: Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _build_fortran(work: Path, c: list[str], fortran: list[str]) -> None:
    header = find_descriptor_header(fortran)
    shutil.copyfile(header, work / header.name)
    options = ["-c", "-O2", "-fPIC"]
    _run(work, *c, *options, "-I.", "-Iinclude", _SOURCES / "fortran/descriptors.c")
    _run(work, *fortran, *options, *(_SOURCES / "fortran" / name for name in _MODULES))
    if (archiver := shutil.which(os.environ.get("AR") or "ar")) is None:
        raise BuildError("cannot find `ar`. Install binutils.")
    _run(work, archiver, "rcs", _FORTRAN_LIBRARY, *sorted(work.glob("*.o")))
    for module in work.glob("*.mod"):
        module.rename(work / "include" / module.name)


def _describe(work: Path, folder: Path, fortran: bool) -> None:
    """Write the CMake package and the pkg-config file."""
    values = {
        "version": __version__,
        "prefix": str(folder).replace(" ", "\\ "),
        "libraries": " ".join(_libraries(fortran)),
        "c_library": _C_LIBRARY,
        "fortran_library": _FORTRAN_LIBRARY,
    }
    for template in (_SOURCES / "templates").iterdir():
        target = "lib/pkgconfig" if template.suffix == ".pc" else "lib/cmake/trimtab"
        # Both formats use `$` themselves.
        text = re.sub(r"@\{(\w+)\}", lambda found: values[found[1]], template.read_text())
        (work / target / template.name).write_text(text, errors="surrogateescape")


def _install(work: Path, folder: Path) -> None:
    """Replace an earlier build's files, and no others."""
    built = (path for path in (*work.glob("include/*"), *work.glob("lib/**/*")) if path.is_file())
    # The mark comes first, so that an interrupted build can be done again.
    names = [*dict.fromkeys([Path(_PKG_CONFIG), *(path.relative_to(work) for path in built)])]
    if (mark := folder / _PKG_CONFIG).is_file() and _SIGNATURE in mark.read_bytes():
        for name in (_FORTRAN_LIBRARY, *(f"include/{Path(name).stem}.mod" for name in _MODULES)):
            if not (work / name).exists():
                (folder / name).unlink(missing_ok=True)
    elif taken := next((name for name in names if (folder / name).exists()), None):
        raise BuildError(
            f"{folder / taken} exists, and is not from an earlier build. "
            "Move it away, or choose another folder."
        )
    for path in names:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(work / path, folder / path)


def _run(work: Path, *words: str | Path) -> None:
    command = [str(word) for word in words]
    done = subprocess.run(
        command, cwd=work, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        raise BuildError(f"this command failed:\n{shlex.join(command)}\n{done.stdout}{done.stderr}")
