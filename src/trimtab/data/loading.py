"""Chooses the reader for a path, by what it holds rather than by its name."""

import zipfile
from pathlib import Path
from typing import Any

from trimtab.data.formats import reading
from trimtab.data.formats.arrays import is_hdf5, read_hdf5, read_npz
from trimtab.data.formats.dqn_replay import read_dqn_replay, shards_at
from trimtab.data.formats.minari_sets import data_folder, read_minari
from trimtab.data.formats.options import LogOptions
from trimtab.data.formats.text import read_text
from trimtab.data.ring import Ring
from trimtab.data.saved import load_ring
from trimtab.errors import CheckpointError, ContractError, reason_of
from trimtab.files.archive import first_bytes

_SAVED, _MINARI, _DQN_REPLAY = "a saved store", "a Minari data set", "DQN Replay shards"
_NPZ, _HDF5, _TEXT = "a .npz file", "an HDF5 file", "a table of text"

_SPACES = ("observation_space", "action_space")
_FLAT = ("convention", "columns", *_SPACES)
_READERS = {
    _DQN_REPLAY: (read_dqn_replay, _SPACES),
    _NPZ: (read_npz, _FLAT),
    _HDF5: (read_hdf5, _FLAT),
    _TEXT: (read_text, (*_FLAT, "decimal")),
}
_OTHER_FORMATS = {
    b"MATLAB 5": "in MATLAB's older format. Save it again with '-v7.3'",
    b"\x1f\x8b": "compressed. Unpack it first, as with `gunzip`",
    b"\x93NUMPY": "one array, not a table of text. Save a log's arrays by name, with `np.savez`",
}


def load(path: Path, options: LogOptions) -> tuple[Ring, tuple[str, ...]]:
    """The ring, and the labels of the spaces that were inferred."""
    kind = kind_of(path)
    with reading(path, kind):
        if kind not in _READERS:
            options.refuse(f"{kind}, which describes itself")
            return load_ring(path) if kind == _SAVED else (read_minari(path), ())
        read, allowed = _READERS[kind]
        options.refuse(kind, allowed=allowed)
        inferred = (
            name.removesuffix("_space") for name in _SPACES if getattr(options, name) is None
        )
        return read(path, options), tuple(inferred)


def load_in_spaces(
    path: Path, options: LogOptions, observation: Any, action: Any
) -> tuple[Ring, tuple[str, ...]]:
    """With these spaces in place of inferred ones, where the format has none of its own."""
    if kind_of(path) in _READERS:
        options = options.replace(observation_space=observation, action_space=action)
    return load(path, options)


def kind_of(path: Path) -> str:
    """The format of what is at `path`, in words."""
    try:
        if data_folder(path):
            return _MINARI
        if path.exists() and shards_at(path)[1]:
            return _DQN_REPLAY
        if path.is_dir():
            raise ContractError(
                f"{path} is a folder with no Minari data or DQN Replay shards in it."
            )
        if path.exists() and not path.is_file():
            raise ContractError(f"{path} is a device or a pipe. Copy its data to a file.")
        start = first_bytes(path)
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {reason_of(error)}.") from None
    if start.startswith(b"PK\x03\x04") or path.suffix == ".tt":
        return _kind_of_zip(path)
    for signature, refusal in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise ContractError(f"{path} is {refusal}.")
    return _HDF5 if is_hdf5(path) or path.suffix.lower() in (".h5", ".hdf5") else _TEXT


def _kind_of_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as source:
            names = source.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return _NPZ if path.suffix == ".npz" else _SAVED  # Its reader says what is wrong.
    if "xl/workbook.xml" in names or "content.xml" in names:
        raise ContractError(f"{path} is a spreadsheet's own file. Save the sheet as CSV.")
    return _SAVED if "manifest.json" in names else _NPZ
