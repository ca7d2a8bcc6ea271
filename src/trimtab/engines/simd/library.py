"""The quickest build of the kernels that this processor can run."""

import ctypes
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from trimtab.engines.simd.builds import BUILDS, Build


class Library:
    """`run(words, *arrays)` says whether the arrays fitted."""

    def __init__(self, path: Path) -> None:
        library = ctypes.PyDLL(str(path))
        library.trimtab_steps.restype = ctypes.c_char_p
        self.steps = {
            name: code for code, name in enumerate(library.trimtab_steps().decode().split())
        }
        library.trimtab_runner.restype = ctypes.py_object
        self.run = library.trimtab_runner()


def usable_builds() -> list[Build]:
    return [x for x in BUILDS if all(map(__cpu_features__.get, x.features)) and x.path.is_file()]


@cache
def library() -> Library | None:
    return next((Library(build.path) for build in usable_builds()), None)
