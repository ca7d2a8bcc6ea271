import pytest
from algorithms.conftest import hasty_compiler  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def _compile_hastily(hasty_compiler):  # noqa: F811
    """These tests' time is nearly all compilation."""
