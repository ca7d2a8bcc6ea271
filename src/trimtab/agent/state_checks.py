"""Whether a checkpoint's state is one that an agent could have been in.

The seal shows any edit to a file that has one. These checks are for the first files, which have
none, and for those that other programs write. Each runs before the state is used.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.data.integrity import DamageError, check_counts, check_form, check_links
from trimtab.data.ring import LOST
from trimtab.streams.streams import ACTED

State = Mapping[str, Any]


def check_shared(state: State, fresh: State, ranks: int) -> None:
    """`fresh` is the state of a new agent with the same settings."""
    check_counts("the number of ranks", ranks, least=1)
    check_form(state, fresh, "state")
    progress, trainer = state["progress"], state["trainer"]
    check_counts("a counter", *(progress[key] for key in ("steps", "updates", "seeded", "streams")))
    check_counts("a counter", *(trainer.get(key, 0) for key in ("turn", "skipped", "streak")))
    check_counts("a counter", progress.get("guided_from") or 0, most=progress["updates"])
    if (share := state.get("log_share")) is not None and not 0 < share <= 1:
        raise DamageError(f"the log's share must be above 0 and up to 1, not {share!s:.60}")
    check_statistics(state["normalizers"])
    check_form(state["metrics"], dict.fromkeys(state["metrics"], 0.0), "state.metrics")
    # An optimiser's arrays may be missing, since the optimiser may have been overridden.
    for part in fresh["trainer"].get("targets", {}).keys() & state["model"].keys():
        if not trainer["targets"][part]["weights"]:
            raise DamageError(f"the target of {part} is empty")


def check_statistics(statistics: State) -> None:
    for name, moments in statistics.items():
        check_counts(f"the samples of the normaliser of {name}", moments["samples"])
        if np.any(moments["spread"] < 0):
            raise DamageError(f"the normaliser of {name} has a negative spread")


def checked_local(local: State, fresh: State) -> State:
    """One rank's part."""
    store = local["store"]
    check_form(local, {k: v for k, v in fresh.items() if local.get(k) is not None}, "ranks")
    check_form(local["normalizers"], fresh["normalizers"], "ranks.normalizers", shapes=True)
    check_form(local.get("ranges", {}), fresh["ranges"], "ranks.ranges", shapes=True)
    check_statistics(local["normalizers"])
    progress = local["progress"]
    check_counts("a counter", progress["steps"], progress["seeded"])
    check_counts("a call's width", progress["widths"]["act"], progress["widths"]["add"])
    for streams in (local["acting"], local["adding"]):
        tables, index = streams["tables"], streams["roster"]
        check_counts("a stream's phase", tables["phase"], most=ACTED)
        check_counts("a leading axis", *index["leading"] or (), most=len(tables["phase"]))
        check_counts("the number of ids", len(index["ids"]), most=len(tables["phase"]))
        if store is not None:
            rows = tables["row"][tables["phase"] != 0]
            check_counts("a stream's row", rows, least=LOST, most=store["head"] - 1)
    if (log := local.get("log")) is not None:
        check_links(log["columns"], log["capacity"], log["oldest"], log["head"])
    if store is not None:
        check_links(store["columns"], store["capacity"], store["oldest"], store["head"])
        marks = local["trainer"].get("consumed", 0), local["trainer"].get("waiting", 0)
        pinned = 0 if store["pinned"] is None else store["pinned"]
        check_counts("a mark in the store", pinned, *marks, most=store["head"])
    return local
