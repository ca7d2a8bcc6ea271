import pytest
from support.native import Library, need

from trimtab.native.build import build_library
from trimtab.native.toolchain import BuildError, Python


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The library, built once, with every compiler warning an error."""
    need("cc", "gfortran")
    try:
        Python.find()
    except BuildError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("built") / "with a space"
    strict = "-Wall -Wextra -Werror"
    assert build_library(folder, cc=f"cc {strict}", fc=f"gfortran -std=f2018 {strict}")
    return Library(folder)
