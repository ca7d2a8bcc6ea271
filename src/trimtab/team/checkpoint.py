"""A team's state in one file. Each policy's part has the form of an agent's."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from trimtab.agent.checkpoint import checked_state, header, restore_core
from trimtab.agent.core import Core
from trimtab.agent.imported import put_graphs
from trimtab.data.integrity import check_counts
from trimtab.files.archive import Archive, ArchiveWriter, PathLike
from trimtab.team.config import TeamConfig
from trimtab.team.turns import Turns


def save_team(
    config: TeamConfig,
    cores: Sequence[Core],
    turns: Turns,
    path: PathLike,
    with_store: bool,
    metadata: Any,
) -> None:
    """Rank 0 writes, so its arguments are the ones that count."""
    ranks = cores[0].ranks
    with ranks.together("save"):
        with_store = ranks.from_root(bool(with_store))
        states, ours = zip(*(checked_state(core, with_store) for core in cores), strict=True)
        unshared = ranks.each(turns.unshared)
        if ranks.rank:
            ranks.hand_in((turns.state(), ours))
            return
        manifest = header(config.common_data(core.config for core in cores), metadata)
        with closing(ArchiveWriter(path)) as writer:
            policies = [
                {"state": writer.put(f"team/policies/{number}/state", state), "ranks": []}
                for number, state in enumerate(states)
            ]
            each_turns = []

            def take(rank: int, theirs: Any) -> None:
                each_turns.append(writer.put(f"team/turns/{rank}", theirs[0]))
                for number, local in enumerate(theirs[1]):
                    place = f"team/policies/{number}/ranks/{rank}"
                    policies[number]["ranks"].append(writer.put(place, local))

            ranks.hand_in((turns.state(), ours), take)
            steps = turns.steps + sum(unshared[1:])
            state = {"steps": steps, "turns": each_turns[0], "policies": policies}
            if ranks.size > 1:
                state |= {"other_turns": each_turns[1:], "unshared": unshared}
            writer.finish("team", manifest | put_graphs(writer, config) | state)


def restore_team(cores: Sequence[Core], turns: Turns, archive: Archive) -> None:
    """On another number of ranks, the open episodes have ended, and so `turns` starts afresh."""
    manifest, ranks = archive.manifest, cores[0].ranks
    for core, part in zip(cores, manifest["policies"], strict=True):
        restore_core(core, archive, manifest | part)
    each_turns = [manifest["turns"], *manifest.get("other_turns", ())]
    unshared = manifest.get("unshared", [0])
    check_counts("a counter", manifest["steps"], *unshared)
    turns.steps = manifest["steps"]
    if len(each_turns) == ranks.size:
        turns.restore(archive.get(each_turns[ranks.rank]))
        turns.steps -= sum(unshared)
        turns.count(unshared[ranks.rank])
