"""A solver's end of a served run: an agent's step calls, with the learner in another process.

Every check is made here, by the agent's own code, so a refusal reads the same and costs the server
nothing. The reply to `observe` brings the next actions, since the next `act` must be given the
same observation anyway. So a step in mid-episode is one round trip.
"""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import Space

from trimtab import undo
from trimtab.errors import ContractError, FinishedError
from trimtab.serving import wire
from trimtab.serving.fast_path import FastPath, open_fast_path
from trimtab.serving.holdings import Holdings
from trimtab.serving.link import Link
from trimtab.serving.wire import Kind
from trimtab.spaces.arguments import read_seed
from trimtab.spaces.ramps import RampShape, ramp_weight, ramped
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array, Shape
from trimtab.streams import order
from trimtab.streams.call_checker import CallChecker, Outcome


class Client:
    """Acts in the caller's loop for the agent of a `trimtab serve`. Get one from `tt.connect`.

    The calls mean what `Agent`'s do. Streams and their `ids` are this client's own.
    """

    def __init__(self, link: Link) -> None:
        self._link, notice = link, link.notice
        self._problem = problem = notice.problem()
        self._checker = CallChecker(problem, normalized=notice.config["normalize_observations"])
        self._holdings = Holdings(problem, sum(notice.state_layout.values()))
        self._streams, link.held = self._holdings.streams, self._holdings.held
        self._fast_path: FastPath | None = None
        self._calls, self._closed = undo.Calls([]), False
        self._in_doubt: dict[int, int] = {}
        """By slot, the serial under which an outcome was sent, if that call was then cut short."""

    def _run(self, call: Callable[..., Any], *arguments: Any) -> Any:
        with self._calls.lock:
            if self._closed:
                raise ContractError("this client is closed.")
            serial = self._link.serial
            result = self._calls.run(call, *arguments)
            if serial != self._link.serial and call != self._predict:
                self._link.unsettled = False
            return result

    def act(self, obs: Any, *, ids: Any = None) -> Any:
        """Choose an action for each stream, exploring. Raises `FinishedError` once `done`."""
        return self._run(self._act, obs, ids)

    def _act(self, obs: Any, ids: Any) -> Any:
        if self._link.done:
            raise self._link.finished()
        fast = None if ids is not None or self._in_doubt else self._fast_path
        if fast is not None and (action := fast.act(obs)) is not None:
            return action
        holdings, streams, spec = self._holdings, self._streams, self._problem.action
        leading, frames, _ = self._checker.observation(obs)
        if not (call := streams.call(leading, ids)).size:
            return spec.present(spec.zeros(0), leading)
        starting, moved = order.check_act(streams, call, frames)
        if starting is not None:
            holdings.start(call, frames, starting)
        if len(slots := call.only(lacking := ~streams.tables["ready"][call.slots])):
            shown = wire.as_bytes([leaf[lacking] for leaf in frames], self._problem.shared)
            answer = self._link.request(Kind.ACT, wire.Act(wire.numbers(slots), shown))
            holdings.take(slots, wire.Chosen(*answer))
        holdings.acted(call, frames, moved)
        for slot in _listed(wire.numbers(call.slots)) if self._in_doubt else ():
            self._in_doubt.pop(slot, None)
        if self._fast_path is None or not self._fast_path.fits():
            self._fast_path = open_fast_path(holdings, self._checker)
        return spec.present([leaf.copy() for leaf in holdings.present(call.slots)], leading)

    def observe(
        self,
        obs: Any,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        ids: Any = None,
        action: Any = None,
        cost: Any = None,
    ) -> None:
        """Have the server store what followed the last action, unless the run is `done`."""
        self._run(self._observe, (obs, reward, terminated, truncated), ids, action, cost)

    def _observe(self, outcome: Outcome, ids: Any, action: Any, cost: Any) -> None:
        link, fast = self._link, self._fast_path if ids is action is cost is None else None
        if fast is not None and (request := fast.request(*outcome, link.serial + 1)) is not None:
            self._send(request, partial(fast.step, request))
            return
        if action is not None and link.notice.on_policy:
            raise ContractError(f"observe(action=...): {link.notice.on_policy}")
        call, steps, lost = order.read_outcome(
            self._checker, self._streams, outcome, ids, action, cost
        )
        if not call.size:
            return
        request = wire.Observe(
            wire.numbers(call.slots),
            wire.as_bytes(steps.next_obs, self._problem.shared),
            steps.reward.tobytes(),
            steps.terminated.tobytes(),
            steps.truncated.tobytes(),
            None if lost is None else lost.tobytes(),
            steps.cost.tobytes() if self._problem.limits_cost and steps.cost is not None else None,
            wire.as_bytes(steps.action) or None,
            link.serial + 1,
        )
        self._send(request, partial(self._holdings.step, call, steps))

    def _send(self, request: wire.Observe, step: Callable[[wire.Chosen | None], None]) -> None:
        link, first = self._link, request.first_sent
        if self._in_doubt:
            first = min(self._in_doubt.get(slot, first) for slot in _listed(request.slots))
            request = request._replace(first_sent=first)
        try:
            answer = None
            with suppress(FinishedError):
                answer = None if link.done else link.request(Kind.OBSERVE, request)
            step(answer and wire.Chosen(*answer))
        except BaseException:
            if link.unsettled:
                self._in_doubt |= dict.fromkeys(_listed(request.slots), first)
            raise

    def abandon(self, ids: Any = None) -> None:
        """The simulation was reset: drop pending actions, and end the episodes as truncated."""
        self._run(self._abandon, ids)

    def _abandon(self, ids: Any) -> None:
        if len(slots := self._streams.close(ids)) and not self._link.done:
            with suppress(FinishedError):
                self._link.request(Kind.ABANDON, wire.numbers(slots))

    def ramp(self, share: float, shape: RampShape = "linear", ids: Any = None) -> Any:
        """As `Agent.ramp`. The server is not asked."""
        return self._run(self._ramp, share, shape, ids)

    def _ramp(self, share: Any, shape: Any, ids: Any) -> Any:
        weight, spec = ramp_weight(share, shape), self._problem.action
        call = order.acting(self._streams, ids)
        previous, present = self._holdings.previous(call.slots), self._holdings.present(call.slots)
        return spec.present(ramped(spec, previous, present, weight), call.leading)

    def predict(
        self,
        obs: Any,
        *,
        sample: bool = False,
        seed: int | None = None,
        history: bool = False,
        previous: Any = None,
    ) -> Any:
        """As `Agent.predict`, by the policy as it now stands."""
        return self._run(self._predict, obs, bool(sample), read_seed(seed), bool(history), previous)

    def _predict(
        self, obs: Any, sample: bool, seed: int | None, history: bool, previous: Any
    ) -> Any:
        leading, leaves, _ = self._checker.observation(obs, actor_only=True, history=history)
        request = wire.Predict(
            [_with_axes(leaf, leading, history) for leaf in leaves],
            sample,
            None if seed is None else str(seed),  # It may not fit in 64 bits.
            history,
            None if previous is None else wire.as_bytes(self._checker.action(previous, leading)),
            leading,
        )
        answer, spec = self._link.request(Kind.PREDICT, request), self._problem.action
        leading = leading[:-1] if history else leading
        return spec.present(
            [x.copy() for x in wire.as_leaves(answer, spec, math.prod(leading))], leading
        )

    def close(self) -> None:
        """Leave the run. Open episodes end as truncated."""
        with self._calls.lock:
            self._closed = True
            self._link.close()

    @property
    def done(self) -> bool:
        """Whether the last call found that the run has all its steps."""
        return self._link.done

    @property
    def steps(self) -> int:
        """The transitions of all clients. It asks the server."""
        with self._calls.lock, suppress(FinishedError):
            if not (self._closed or self._link.done):
                self._link.request(Kind.STEPS)
        return self._link.steps

    @property
    def config(self) -> dict[str, Any]:
        """The agent's settings, as a config file holds them."""
        return copy.deepcopy(self._link.notice.config)

    @property
    def observation_space(self) -> Space[Any]:
        return self._problem.observation.space

    @property
    def action_space(self) -> Space[Any]:
        return self._problem.action.space

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise ContractError("a client cannot be copied or pickled. Connect in each process.")

    def __repr__(self) -> str:
        return f"Client({str(self._link.folder)!r}, {self._link.steps:,} steps)"


def link_of(client: Client) -> Link:
    """The connection behind a client, for the package's own use."""
    return client._link


def _listed(slots: bytes) -> list[int]:
    return list(map(int, np.frombuffer(slots, wire.SLOT)))


def _with_axes(leaf: Array | Shared, leading: Shape, history: bool) -> tuple[Shape, bytes]:
    if not isinstance(leaf, Shared):
        return leading, leaf.tobytes()
    fewest = leading[-1:] if history else ()
    return fewest if len(leaf.values) == math.prod(fewest) else leading, leaf.values.tobytes()
