"""Code that a config or a command names, as `file.py:NAME` or `module:NAME`."""

import hashlib
import importlib
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from trimtab.errors import ConfigError, summary_of


def is_source(text: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", text) is not None


def absolute(source: str) -> str:
    """The same code from any working folder. What names no file stays as it is."""
    place, _, name = source.rpartition(":")
    return f"{Path(place).expanduser().resolve()}:{name}" if place.endswith(".py") else source


def find(source: str) -> Any:
    place, _, name = absolute(source).rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        return reduce(getattr, name.split("."), module)
    except Exception as error:
        reason = re.sub(r"module 'trimtab_user_\w+'", "the file", summary_of(error))
        raise ConfigError(f"cannot load {source}: {reason}") from error


def _run_file(path: Path) -> Any:
    """Run a file once for each version of it, under a name that is the same in every process."""
    name = f"trimtab_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        if str(path.parent) not in sys.path:  # It may import the files beside it, as a script can.
            sys.path.append(str(path.parent))
        # Dataclasses look their module up while they are being defined.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
