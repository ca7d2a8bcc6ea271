"""What an agent does with a recorded store: keep it for replay, imitate it, or learn from it."""

from numbers import Real
from pathlib import Path
from typing import Any

from trimtab import undo
from trimtab.agent.calls import check_off_policy
from trimtab.agent.core import Core
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.config.log_settings import LogSettings
from trimtab.data.loading import load_in_spaces
from trimtab.data.ring import Ring
from trimtab.data.store import Store, ring_of
from trimtab.errors import ConfigError, ContractError
from trimtab.learning.model import Listener
from trimtab.spaces.arguments import read_count
from trimtab.streams.logs import account, check_costs, checked_ring

USUAL_SHARE = 0.5
_PASSES, _LEAST_UPDATES, _MOST_UPDATES = 40, 2_000, 20_000


def add_store(core: Core, store: Store, share: Any) -> None:
    check_off_policy(core, "add_store")
    if share is None:
        _copy_in(core, store)
        return
    with core.ranks.together("add_store"):
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise ContractError(f"share: expected a number above 0 and up to 1, got {share!r}.")
        if core.ranks.from_root(share) != share:
            raise ContractError("share: every rank needs the same as rank 0.")
        _check_networks(core, "add_store(share=...)")
        theirs = _checked(core, store, "add_store")
        check_costs(theirs, core.ring, "add_store")
        core.keep_log([theirs], float(share))
        if theirs.head:
            core.progress.count_imported(account(theirs, core.ring, core.adding.writer))


def _copy_in(core: Core, store: Store) -> None:
    ours, writer = core.ring, core.adding.writer
    if isinstance(store, Store) and ring_of(store).reward is ours.reward:
        raise ContractError("add_store: this is the agent's own store.")
    theirs = _checked(core, store, "add_store")
    check_costs(theirs, ours, "add_store")
    if not len(theirs.completed()):
        return
    core.progress.make_room(theirs.head - theirs.oldest)
    if writer.pins:
        ours.pin(ours.head)
    ours.extend(theirs)
    core.progress.count_imported(account(theirs, ours, writer))


def imitate(core: Core, store: Store, updates: Any, listen: Listener) -> dict[str, float]:
    with core.ranks.together("imitate"):
        return _learn(core, "imitate", store, updates, listen)


def fit(core: Core, store: Store, updates: Any, listen: Listener) -> dict[str, float]:
    with core.ranks.together("fit"):
        check_off_policy(core, "fit")
        if core.config.cost_limit is not None:
            raise ContractError(
                "fit: a cost_limit is held by measuring the policy's episodes, and a log has none "
                "of those. Fit an agent without one, and start another from its `weights`."
            )
        return _learn(core, "fit", store, updates, listen)


def _learn(core: Core, call: str, store: Store, updates: Any, listen: Listener) -> dict[str, float]:
    _check_networks(core, call)
    updates = updates if updates is None else read_count(updates, "updates")
    theirs, ranks = _checked(core, store, call), core.ranks
    if not (steps := sum(ranks.each(len(theirs.completed())))):
        raise ContractError(f"{call}: the store holds no transitions.")
    batch_size = getattr(core.progress.algorithm, "batch_size", None) or 128
    usual = min(max(_PASSES * steps // batch_size, _LEAST_UPDATES), _MOST_UPDATES)
    log = core.log_ring([theirs])
    core.ring.track(core.ring.ranges().joined([log.ranges()]))
    core.share_ranges()
    if log.head:
        account(log, core.ring, core.adding.writer)
    core.model.normalizers.settle(ranks)
    undo.keep_generator(core.rng)
    metrics = core.trainer.learn_from(
        log, ranks.from_root(updates or usual), imitating=call == "imitate", listen=listen
    )
    core.metrics = core.metrics | metrics
    return metrics


def _checked(core: Core, store: Store, call: str) -> Ring:
    return checked_ring(store, core.problem, core.checker, call)


def _check_networks(core: Core, call: str) -> None:
    if isinstance(algorithm := core.config.algorithm, TableAlgorithm):
        cure = " Give it the store with add_store, and no share." if algorithm.off_policy else ""
        name = type(algorithm).__name__
        raise ContractError(f"{call}: {name} has a table, and this needs networks.{cure}")


def read_log(settings: LogSettings, observation: Any, action: Any) -> Store:
    """In these spaces, unless the file has its own."""
    try:
        if settings.path is None:
            raise ConfigError("this setting is required.", ("path",))
        path = Path(settings.path).expanduser()
        return Store(*load_in_spaces(path, settings.options, observation, action))
    except ConfigError as error:
        raise error.under("log") from None


def start_from_log(core: Core, settings: LogSettings) -> None:
    """What a config's `log` asks of a new agent. Collective."""
    off_policy, outer = core.config.algorithm.off_policy, core.problem.outer
    share = USUAL_SHARE * off_policy if settings.share is None else settings.share
    if settings.updates and not settings.imitate:
        raise ConfigError("it has no effect without `imitate`.", ("log", "updates"))
    if not (share or settings.imitate):
        reason = "nothing would use it. Set `imitate`, or with an off-policy algorithm a `share`."
        raise ConfigError(reason, ("log",))
    store = read_log(settings, outer.observation.space, outer.action.space)
    if share:
        add_store(core, store, share)
    if settings.imitate:
        imitate(core, store, settings.updates, lambda *_: None)
