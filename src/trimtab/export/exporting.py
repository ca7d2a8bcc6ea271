"""From a policy or a checkpoint to the files of one format."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

from trimtab.agent.policy import Policy
from trimtab.errors import suggest
from trimtab.export.c_source import CSource
from trimtab.export.describe import describe
from trimtab.export.errors import ExportError
from trimtab.export.files import write_all
from trimtab.export.fortran import fortran_module
from trimtab.export.interface import Interface
from trimtab.export.names import policy_name
from trimtab.files.archive import PathLike, as_path, open_archive

Format = Literal["c", "onnx"]
_FORMATS = get_args(Format)
Files = dict[Path, Iterable[bytes]]


def export_policy(
    policy: Policy,
    path: PathLike,
    *,
    format: Format | None = None,
    name: str | None = None,
    overwrite: bool = False,
    unfamiliar: bool = False,
) -> list[Path]:
    """Write the greedy policy as C with a Fortran module, or as an ONNX model.

    Args:
        policy: The policy, from `agent.policy()` or `Policy.load`.
        path: `NAME.c` or `NAME.onnx`. With `format` it may lack its suffix, or be a folder.
        format: By default, the suffix of `path`.
        name: What the C and Fortran names start with. By default it follows from the file's.
        overwrite: Replace files that are not an earlier export's, too.
        unfamiliar: Give an ONNX model the output `unfamiliar`. With a `baseline` it always has
            that, and C and Fortran can always ask.

    Returns:
        The paths of the files that were written.

    Raises:
        ExportError: The policy cannot be written in this format or to this place. No file has
            been changed.
    """
    if not isinstance(policy, Policy):
        raise ExportError(
            f"expected a Policy, as from agent.policy(), got {type(policy).__name__}."
        )
    path = _main_file(path, format)
    name, is_c = policy_name(name, path.stem), path.suffix.lower() == ".c"
    files = _c_files(policy, path, name) if is_c else _onnx_files(policy, path, name, unfamiliar)
    write_all(files, overwrite=overwrite)
    return list(files)


def _c_files(policy: Policy, path: Path, name: str) -> Files:
    interface = Interface(describe(policy), name)
    source = CSource(interface)
    return {
        path: source.chunks(),
        path.with_suffix(".h"): [source.header.encode()],
        # With the C file's stem, the two would compile to the same object file.
        path.with_name(f"{path.stem}_mod.f90"): [fortran_module(interface).encode()],
    }


def _onnx_files(policy: Policy, path: Path, name: str, unfamiliar: bool) -> Files:
    try:
        from trimtab.export.onnx_model import onnx_bytes
    except ImportError as error:
        raise ExportError(
            f"writing ONNX needs the onnx package, which does not load: {error}. "
            "Install it with `pip install onnx`."
        ) from None
    return {path: [onnx_bytes(describe(policy), name, unfamiliar=unfamiliar)]}


def _main_file(given: PathLike, format: str | None) -> Path:
    path = as_path(given)
    if os.fspath(given).endswith(("/", os.sep)) or os.path.isdir(path):  # noqa: PTH112 (never raises)
        path /= "policy"
    suffix = path.suffix[1:].lower()
    if format is None and suffix not in _FORMATS:
        raise ExportError(f"{given} ends in neither .c nor .onnx, so give --format c or onnx.")
    if (format := str(format or suffix).lower()) not in _FORMATS:
        raise ExportError(f"there is no format {format!r}. {suggest(format, _FORMATS)}")
    if suffix not in ("", format):
        raise ExportError(f"the format {format} writes a .{format} file, and {given} is not one.")
    return path if suffix else path.with_name(f"{path.name}.{format}")


def load_for_export(path: Path, *, allow_code: bool) -> Policy:
    """As `Policy.load`, but it does not send users to allow code that cannot be exported."""
    if not allow_code:
        with open_archive(path, "policy", "agent") as archive:
            imported = {".".join(each["setting"]) for each in archive.manifest.get("graphs", ())}
            own = [
                key for key in _own_modules(archive.manifest["config"], ()) if key not in imported
            ]
        if own:
            raise ExportError(
                f"{path} has a module of your own in {' and '.join(own)}, and those cannot be "
                "exported. If the policy acts without it, as SAC does without its critic, and you "
                "trust the file, add --allow-code: loading imports the module."
            )
    return Policy.load(path, allow_code=allow_code)


def _own_modules(config: Any, keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(config, dict) and keys != ("run",):
        if config.get("type") == "custom":
            yield ".".join(keys)
        else:
            for key, item in config.items():
                yield from _own_modules(item, (*keys, key))
