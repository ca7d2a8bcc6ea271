"""Other people's formats. Each is converted to the store's convention once, as it is read."""

import csv
import importlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trimtab.errors import ContractError, TrimtabError, reason_of

# A zip file with a password is a RuntimeError. An array of another dtype than its role has, or
# with too few axes, is a TypeError.
_FAULTS = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError),
    *(ValueError, KeyError, TypeError, OverflowError, csv.Error),
)


def require(module: str, purpose: str, packages: str) -> Any:
    """An optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TrimtabError(f"{purpose} needs `pip install {packages}`: {error}.") from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Whatever is wrong with the file is a `ContractError` that names it."""
    try:
        yield
    except ContractError as error:
        named = str(error).startswith(str(path))
        raise ContractError(str(error) if named else f"{path}: {error}") from None
    except TrimtabError:
        raise
    except MemoryError:
        raise ContractError(f"{path}: reading it needs more memory than there is.") from None
    except _FAULTS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else reason_of(error)
        raise ContractError(f"{path}: cannot read it as {kind}: {cause}.") from None
