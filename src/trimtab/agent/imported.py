"""The graphs of an agent's PyTorch networks: in its config, in its files, and the way back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from trimtab.config.changes import Keys, all_of, changed
from trimtab.config.config import AnyConfig, Config
from trimtab.encoders import Custom, Imported, is_torch_file
from trimtab.errors import ConfigError, ContractError
from trimtab.files.archive import Archive, ArchiveWriter
from trimtab.graphs.graph import Captured
from trimtab.learning.model import Model
from trimtab.spaces.arguments import read_count


def ready_for_graphs(config: AnyConfig) -> AnyConfig:
    """With room beside each of the user's modules for the graphs that building it may give."""

    def ready(custom: Custom) -> Custom:
        return custom if isinstance(custom, Imported) else Imported(**dict(custom), graphs={})

    result: AnyConfig = changed(config, Custom, ready)
    return result


def with_graphs_alone(config: AnyConfig) -> AnyConfig:
    """Once networks are built. From then on a PyTorch module or file is never needed again."""

    def stored(custom: Imported) -> Custom:
        if not custom.graphs:
            return Custom(**{name: getattr(custom, name) for name in Custom.model_fields})
        return custom.replace(source=custom.to_data()["source"], is_stored=True)

    result: AnyConfig = changed(config, Imported, stored)
    return result


def check_new(config: Config) -> None:
    """Graphs hold no weights, so they cannot start an agent."""
    for keys, custom in all_of(Imported, config):
        if custom.is_stored:
            raise ConfigError(
                "this network is another agent's. Give the module or its file again.", keys
            )


def put_graphs(writer: ArchiveWriter, config: Config) -> dict[str, Any]:
    """What the manifest gains."""
    graphs = [
        {"setting": keys, "inputs": signature} | captured.to_data()
        for keys, custom in all_of(Imported, config)
        for signature, captured in custom.graphs.items()
    ]
    return {"graphs": writer.put("graphs", graphs)} if graphs else {}


def with_stored_graphs(data: dict[str, Any], archive: Archive) -> dict[str, Any]:
    """A config's `data`, with the file's graphs in each section that is as it was saved."""
    by_setting: dict[Keys, dict[str, Captured]] = {}
    for entry in archive.get(archive.manifest.get("graphs", [])):
        from trimtab.graphs.evaluation import check_shapes

        check_shapes(captured := Captured.parse(entry))
        by_setting.setdefault(tuple(entry["setting"]), {})[entry["inputs"]] = captured
    for keys, graphs in by_setting.items():
        saved = reduce(getitem, keys, archive.manifest["config"])
        with suppress(KeyError, TypeError):  # The caller has replaced a section that held it.
            if (holder := reduce(getitem, keys[:-1], data))[keys[-1]] == saved:
                holder[keys[-1]] = Imported(**saved, graphs=graphs, is_stored=True)
    return data


def torch_files(data: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Those that a config's data names for its networks."""
    if is_torch_file(data):
        yield keys, data
    elif isinstance(data, Mapping) and keys[-1:] not in (("run",), ("arguments",)):
        for key, item in data.items():
            yield from torch_files(item, (*keys, str(key)))


def torch_state_dict(model: Model, role: str, index: int = 0) -> dict[str, Any]:
    from trimtab.nets.imported import imported_in

    found: dict[str, list[Any]] = {}
    for module in imported_in(list(model.nets().values())):
        found.setdefault(module.setting, []).append(module)
    if role not in found:
        has = ", ".join(map(repr, found)) or "none"
        raise ContractError(
            f"this has no PyTorch network as {role!r}. It has {has}. "
            "An agent holds all its networks, and a policy only those that act."
        )
    if (index := read_count(index, "index", least=0)) >= len(found[role]):
        raise ContractError(
            f"index: expected 0 to {len(found[role]) - 1} for {role!r}, got {index!r}."
        )
    from trimtab.pytorch.sources import state_dict

    module = found[role][index]
    return state_dict(module.captured.weights, module.values, module.captured.others)
