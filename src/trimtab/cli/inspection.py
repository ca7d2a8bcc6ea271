"""What a saved file holds, in words. It reads the manifest as data, and builds nothing from it."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete
from rich.filesize import decimal

from trimtab.cli.progress import duration_text
from trimtab.config.changes import all_of
from trimtab.config.run_settings import RunSettings
from trimtab.data.saved import load_ring
from trimtab.data.summary import Summary
from trimtab.files.archive import open_archive
from trimtab.jobs.resuming import code_in
from trimtab.learning.sizing import counted
from trimtab.runs.progress import return_text
from trimtab.serving.fleet import CONNECTED, Status
from trimtab.spaces.description import parse_space
from trimtab.spaces.spec import Leaf, Spec

Line = tuple[str, list[str]]
"""A label, and the items that follow it."""

_TRAINED = ("agent", "policy", "team")
_SHOWN_APART = ("algorithm", "observation", "action", "order", "team", "run")
_COUNTED = (Discrete, MultiDiscrete, MultiBinary)
_LONGEST_VALUE = 300
_SILENT_SERVER_SECONDS = 30


def describe_file(path: Path) -> list[Line]:
    with open_archive(path, *_TRAINED, "store", "encoder") as archive:
        manifest = archive.manifest
        lines = [("file", _file(path, manifest))]
        if manifest["kind"] in _TRAINED:
            lines += [*_spaces_and_settings(manifest["config"]), *_progress(manifest)]
        elif manifest["kind"] == "encoder":
            lines += _encoder(manifest)
        if manifest.get("metadata") is not None:
            data = manifest["metadata"]
            lines.append(("metadata", _pairs(data) if isinstance(data, dict) else [_value(data)]))
    if manifest["kind"] == "store":
        lines += [(label, [text]) for label, text in Summary(load_ring(path)[0]).lines]
    return [(label, items) for label, items in lines if items]


def describe_clients(folder: Path) -> Iterator[Line]:
    """Those that are connected come last, where a long list ends."""
    status, now = Status.read(folder), time.time()
    facts = [status.server, counted(status.steps, "step")]
    if status.server == "serving" and now - status.time > _SILENT_SERVER_SECONDS:
        facts.append(f"no news for {duration_text(now - status.time)}, so it may have been killed")
    yield "server", facts
    states = Counter(client.state for client in status.clients)
    yield "clients", [f"{count:,} {state}" for state, count in states.items()] or ["none yet"]
    for client in sorted(status.clients, key=lambda client: client.state == CONNECTED):
        facts = [f"{client.name}: {client.state}", counted(client.steps, "step")]
        facts += [f"{client.stale:,} of them too old"] if client.stale else []
        facts.append(f"{return_text(client.rate)} steps/s")
        yield "client", [*facts, f"last contact {duration_text(max(now - client.contact, 0))} ago"]


def _file(path: Path, manifest: Mapping[str, Any]) -> list[str]:
    facts = path.stat()
    by = f" by Trimtab {manifest['trimtab']}" if "trimtab" in manifest else ""
    when = datetime.fromtimestamp(facts.st_mtime).strftime("%Y-%m-%d %H:%M")
    return [f"{path}: {manifest['kind']}", decimal(facts.st_size), f"saved {when}{by}"]


def _spaces_and_settings(config: Mapping[str, Any]) -> Iterator[Line]:
    algorithm = dict(config["algorithm"])
    yield "algorithm", [str(algorithm.pop("name"))]
    yield "environment", [str(env) for env in [config["run"].get("env")] if env]
    if team := config.get("team"):
        yield from _team(team)
    else:
        yield from _leaves("observation", config["observation"])
        yield from _leaves("action", config["action"])
    yield "settings", _pairs(algorithm)
    usual = {"frame_stack": 1}
    options = {k: v for k, v in config.items() if k not in _SHOWN_APART and v != usual.get(k)}
    yield "options", _pairs({k: v for k, v in options.items() if v or k == "seed"})
    defaults = RunSettings().to_data() | {"env": config["run"].get("env")}
    yield "run", _pairs({k: v for k, v in config["run"].items() if v != defaults.get(k)})
    yield _code(config)


def _code(config: Mapping[str, Any]) -> Line:
    sources = [text for keys, text in all_of(str, config) if keys[-1] == "source"]
    code = list(dict.fromkeys(sources + code_in(config)))
    return "names code", [*code, "which runs only if you allow it"] if code else []


def _team(team: Mapping[str, Any]) -> Iterator[Line]:
    yield "team", _pairs({k: v for k, v in team.items() if k not in ("agents", "state")})
    alike: dict[str, list[Mapping[str, Any]]] = {}
    for agent in team["agents"]:
        alike.setdefault(json.dumps([agent["observation"], agent["action"]]), []).append(agent)
    for agents in alike.values():
        yield "agents", [str(agent["name"]) for agent in agents]
        yield from _leaves("observation", agents[0]["observation"])
        yield from _leaves("action", agents[0]["action"])
    if team.get("state"):
        yield from _leaves("state", team["state"])


def _encoder(manifest: Mapping[str, Any]) -> Iterator[Line]:
    config, inputs, history = manifest["config"], manifest["inputs"], manifest["history"]
    for label in ("observation", "action"):
        if label in inputs:
            yield from _leaves(label, inputs[label])
    yield "settings", _pairs({key: value for key, value in config.items() if value})
    yield _code(config)
    latest = dict(history[-1]) if history else {}
    yield "progress", [f"{latest.pop('updates', 0):,.0f} of {config['updates']:,} updates"]
    yield "metrics", [f"{name}={value:.4g}" for name, value in latest.items()]


def _leaves(label: str, description: Any) -> Iterator[Line]:
    for number, leaf in enumerate(Spec(parse_space(description), label).leaves):
        name = f"{leaf.name}: " if leaf.path else ""
        yield "" if number else label, [name + _form(leaf), *_bounds(leaf)]


def _form(leaf: Leaf) -> str:
    if isinstance(leaf.space, _COUNTED):
        return " ".join(str(leaf.space).split())
    return f"{leaf.dtype} {leaf.shape}"


def _bounds(leaf: Leaf) -> list[str]:
    if isinstance(leaf.space, _COUNTED) or leaf.kind == "complex":
        return []
    bounds = {"low": np.asarray(leaf.low, float), "high": np.asarray(leaf.high, float)}
    return [f"{name}={_bound(ends)}" for name, ends in bounds.items() if np.isfinite(ends).any()]


def _bound(values: Any) -> str:
    if values.min() == values.max():
        return f"{values.min():.4g}"
    if values.size <= 8:
        return f"[{', '.join(f'{value:.4g}' for value in values.flat)}]"
    return f"[{values.min():.4g} ... {values.max():.4g}]"


def _progress(manifest: Mapping[str, Any]) -> Iterator[Line]:
    cores = manifest.get("policies", [manifest])
    ranks = [rank for core in cores for rank in core.get("ranks", ())]
    counts = [core["state"]["progress"] for core in cores]
    steps = manifest.get("steps", counts[0]["steps"] + sum(r["progress"]["steps"] for r in ranks))
    total = manifest["config"]["run"].get("steps")
    progress = [f"{steps:,} of {total:,} steps" if total else f"{steps:,} steps"]
    if ranks:
        progress.append(f"{sum(count['updates'] for count in counts):,} updates")
    if len(ranks) > len(cores):
        progress.append(f"on {len(ranks) // len(cores)} ranks")
    yield "progress", progress
    for core in cores:
        sizes, declared = core["state"]["progress"]["sizes"], manifest["config"]["algorithm"]
        yield "sizes", _pairs({k: v for k, v in sizes.items() if declared.get(k) != v})
        yield "metrics", [f"{k}={v:.4g}" for k, v in core["state"].get("metrics", {}).items()]
    if stores := [rank["store"] for rank in ranks if rank["store"]]:
        used = sum(store["head"] - store["oldest"] for store in stores)
        yield "store", [f"{used:,} of {sum(store['capacity'] for store in stores):,} rows"]
    elif ranks:
        yield "store", ["left out"]


def _pairs(data: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_value(value)}" for key, value in data.items() if value is not None]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        text = f"{{{', '.join(_pairs(value))}}}"
    elif isinstance(value, list):
        text = f"[{', '.join(map(_value, value))}]"
    else:
        text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
