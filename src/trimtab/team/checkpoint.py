"""A team in one file: an agent's state for each policy, and whose turn it is."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from trimtab.agent.checkpoint import checked_state, restore_core
from trimtab.data.integrity import check_counts
from trimtab.files.archive import Archive, ArchiveWriter, PathLike
from trimtab.team.group import Group
from trimtab.team.turns import Turns


def save_team(
    groups: Mapping[str, Group],
    turns: Turns,
    path: PathLike,
    with_store: bool,
    header: dict[str, Any],
) -> None:
    states = [checked_state(group.core, with_store) for group in groups.values()]
    parts = [{"state": state, "ranks": [local]} for state, local in states]
    state = {"steps": turns.steps, "turns": turns.state(), "policies": parts}
    with closing(ArchiveWriter(path)) as writer:
        writer.finish("team", header | writer.put("team", state))


def restore_team(groups: Mapping[str, Group], turns: Turns, archive: Archive) -> None:
    manifest = archive.manifest
    for group, part in zip(groups.values(), manifest["policies"], strict=True):
        restore_core(group.core, archive, manifest | part)
    turns.restore(archive.get(manifest["turns"]))
    check_counts("a counter", manifest["steps"])
    turns.steps = manifest["steps"]
