import pytest
from support.native import FC, FORTRAN_WARNINGS, Library, need

from trimtab.native.build import build_library
from trimtab.native.toolchain import BuildError, Python


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The library, built once, with every compiler warning an error."""
    need("cc", "ar", FC)
    try:
        Python.find()
    except BuildError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("built") / "with a space"
    fortran = " ".join([FC, *FORTRAN_WARNINGS])
    assert build_library(folder, cc="cc -Wall -Wextra -Werror", fc=fortran)
    return Library(folder)
