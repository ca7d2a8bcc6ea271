"""The files in which the learning benchmarks keep their runs, and the options that they share."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def read_runs(path: Path) -> list[dict[str, Any]]:
    """Oldest first, so that a later run of a seed replaces an earlier one in a dict."""
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def store_run(path: Path, run: Mapping[str, Any]) -> None:
    # One appended line, so that several processes can share the file.
    with path.open("a") as file:
        file.write(json.dumps(run, separators=(",", ":")) + "\n")


def parser_for(
    usage: str | None, results: Path, names: Sequence[str] = ()
) -> argparse.ArgumentParser:
    """With `names`, the command takes a choice of them: see `chosen_names`."""
    parser = argparse.ArgumentParser(
        description=usage,
        epilog="\n  ".join(["tasks:", *names]) if names else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if names:
        parser.add_argument("tasks", nargs="*", help="names or parts of names; all by default")
    parser.add_argument("--missing", action="store_true", help="skip the runs that are stored")
    parser.add_argument("--results", type=Path, default=results, help="the file of stored runs")
    parser.add_argument("--publish", action="store_true", help="train nothing; rewrite the docs")
    return parser


def chosen_names(
    parser: argparse.ArgumentParser, parts: Sequence[str], names: Sequence[str]
) -> list[str]:
    """The tasks that a command line asks for, by names or parts of names. With none, all."""
    chosen: set[str] = set()
    for part in parts or names:
        found = [part] if part in names else [n for n in names if part.lower() in n.lower()]
        if not found:
            parser.error(f"no task has {part!r} in its name. --help lists them.")
        chosen.update(found)
    return [name for name in names if name in chosen]
