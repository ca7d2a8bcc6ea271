"""The served agent: takes many clients' requests as one call, and packs what they are to hold."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.agent import calls
from trimtab.agent.agent import Agent, core_of
from trimtab.agent.fast_path import has_fast_path
from trimtab.data.ring import LOST
from trimtab.errors import ContractError
from trimtab.runs.progress import Episode
from trimtab.serving import wire
from trimtab.serving.one_stream import LENGTH, ROUND, TOTAL, OneStream
from trimtab.serving.pace import pace_for
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams import order
from trimtab.streams.index import Call
from trimtab.streams.streams import ACTED, CLOSED, OPEN

_SLOT_BITS = 8 * wire.SLOT.itemsize
_AS_FLAG = bytes([0] + [1] * 255)


class Learner:
    """A `client` is a number. With a stream's slot there, it makes the id that the agent knows.

    Every call happens as a whole or not at all. A request's arrays must have been checked for
    their sizes, as `size_of` does, before it is joined to others.

    Attributes:
        finished: The episodes that have ended, for the log to take.
    """

    def __init__(self, agent: Agent, owed: int, max_lag: int) -> None:
        self._agent, self._core, self._max_lag = agent, (core := core_of(agent)), max_lag
        self.pace = pace_for(core, owed)
        self.has_age_limit = not core.config.algorithm.off_policy and not core.auto_update
        self.finished: list[Episode] = []
        self._recorder, self._streams = core.acting, core.acting.streams
        self._recorder.writer.postponed = []
        self._problem = problem = core.problem.outer
        self._streams.add_tables(dict.fromkeys((TOTAL, LENGTH, ROUND), ((), np.float64)))
        # A client has the frames that it gave, and no use for a row of this server's store.
        theirs = [*self._streams.frame_names[: self._streams.given], "row", ROUND]
        self.layout = {
            name: table.itemsize * int(np.prod(table.shape[1:]))
            for name, table in self._streams.tables.items()
            if name not in theirs and 0 not in table.shape[1:]
        }
        self._state_bytes = sum(self.layout.values())
        self._obs_bytes = [x.size * x.dtype.itemsize for x in problem.observation.leaves]
        self._action_bytes = [x.size * x.dtype.itemsize for x in problem.action.leaves]
        self._choices = Reader(core.problem.action)
        self._alone: dict[int, OneStream] = {}
        self._has_fast_path = has_fast_path(core)
        self.joins_requests = not problem.shared
        """Whether requests can be one call. A shared leaf has one value in each."""

    def size_of(self, request: wire.Act | wire.Observe) -> int:
        """Its streams. One array of the wrong size would shift the rows of other clients."""
        size, shared = len(request.slots) // wire.SLOT.itemsize, self._problem.shared
        found: list[Any] = [request.slots, *request.obs]
        wanted = [wire.SLOT.itemsize * size]
        wanted += [n if i in shared else n * size for i, n in enumerate(self._obs_bytes)]
        if isinstance(request, wire.Observe):
            found += [request.reward, request.terminated, request.truncated]
            wanted += [8 * size, size, size]
            if request.lost is not None:
                found.append(request.lost)
                wanted.append(size)
            if request.cost is not None or self._problem.limits_cost:
                found.append(request.cost)
                wanted.append(8 * size)
            if request.action is not None:
                found += request.action
                wanted += [n * size for n in self._action_bytes]
        if not size or [isinstance(x, bytes) and len(x) for x in found] != wanted:
            raise ContractError("this request's arrays do not have the sizes of the spaces.")
        return size

    def act(self, clients: Sequence[int], requests: Sequence[wire.Act]) -> wire.Chosen:
        ids = _ids(clients, [request.slots for request in requests])
        obs = self._observation(_joined([request.obs for request in requests]), len(ids))
        call, action = self._core.calls.run(self._act, ids, obs)
        return self._chosen(call, bytes([True]) * call.size, action)

    def _act(self, ids: Array, obs: Any) -> tuple[Call, Leaves]:
        streams = self._streams
        leading, frames, _ = self._core.checker.observation(obs)
        call = streams.call(leading, ids)
        new = call.only(streams.phase[call.slots] == CLOSED)
        # Only the client knows whether one of its other streams has moved a shared leaf.
        stacks = self._recorder.expect_act(call, frames, shared_moves=True)
        streams.tables[TOTAL][new] = streams.tables[LENGTH][new] = 0
        self._core.progress.widen(int(np.count_nonzero(streams.phase)) + len(new))
        return call, self._choose(call, stacks)

    def _choose(self, call: Call, stacks: Leaves) -> Leaves:
        self._streams.tables[ROUND][call.slots] = self.pace.rounds
        return calls.choose(self._core, call, stacks)

    def observe(
        self, clients: Sequence[int], requests: Sequence[wire.Observe], *, repeated: bool
    ) -> tuple[wire.Chosen, Array | None]:
        """The next actions, and which steps are too old. A `repeated` step is not stored."""
        if (
            len(requests) == 1
            and not repeated
            and (quick := self._step_alone(clients[0], requests[0]))
        ):
            return quick, None
        ids = _ids(clients, [request.slots for request in requests])
        call, going, stale = self._core.calls.run(self._observe, ids, requests, repeated)
        tables, count = self._streams.tables, int(np.count_nonzero(going))
        if count < call.size and not repeated:
            ended = call.only(~going)
            figures = ids[~going], tables[TOTAL][ended], tables[LENGTH][ended].astype(int)
            self.finished += zip(*(column.tolist() for column in figures), strict=True)
        action = None
        if count and self.joins_requests:  # A shared leaf may yet change before `act`.
            part = (
                call if count == call.size else Call(call.only(going), count, (count,), ids[going])
            )
            try:
                action = self._core.calls.run(self._choose, part, self._streams.stacks(part))
            except ContractError:  # Each client's own `act` will find out whose fault it is.
                going = np.zeros_like(going)
        if action is None or count < call.size:
            blank, going = self._problem.action.zeros(call.size), going & (action is not None)
            for leaf, values in zip(blank, action or (), strict=False):
                leaf[going] = values
            action = blank
        return self._chosen(call, going.tobytes(), action), stale

    def _step_alone(self, client: int, request: wire.Observe) -> wire.Chosen | None:
        if not self._has_fast_path or len(request.terminated) > 1 or request.lost or request.action:
            return None
        stream = client << _SLOT_BITS | int.from_bytes(request.slots, sys.byteorder)
        if (own := self._alone.get(stream)) is None or not own.fits():
            if not len(slots := self._streams.index.find(stream)):
                return None
            own = self._alone[stream] = OneStream(self._core, stream, slots.item(), self.layout)
        if self.has_age_limit and own.round[0] < self.pace.rounds - self._max_lag:
            return None
        chosen = own.step(request, self.pace.rounds)
        if chosen and any(request.terminated + request.truncated):
            self.finished.append((stream, own.total[0], int(own.length[0])))
        return chosen

    def _observe(
        self, ids: Array, requests: Sequence[wire.Observe], repeated: bool
    ) -> tuple[Call, Array, Array | None]:
        core, streams, size = self._core, self._streams, len(ids)
        _, obs, reward, terminated, truncated, lost, cost, action, _ = zip(*requests, strict=True)
        outcome = (
            self._observation(_joined(obs), size),
            np.frombuffer(b"".join(reward)),
            _flags(terminated),
            _flags(truncated),
        )
        done = None
        if action[0] is not None:
            calls.check_off_policy(core, "observe(action=...)")
            done = self._action(_joined(action), size)
        costs = np.frombuffer(b"".join(cost)) if self._problem.limits_cost else None
        call, steps, unseen = order.read_outcome(core.checker, streams, outcome, ids, done, costs)
        if any(lost):
            told = _flags([x or bytes(len(y)) for x, y in zip(lost, terminated, strict=True)])
            unseen = steps.terminated & (told if unseen is None else told | unseen)
        tables, slots = streams.tables, call.slots
        stale = None
        if self.has_age_limit and not repeated:
            stale = tables[ROUND][slots] < self.pace.rounds - self._max_lag
        if repeated:
            self._recorder.pass_over(call, steps)
        else:
            self._recorder.record(call, steps, unseen)
        tables[TOTAL][slots] += steps.reward
        tables[LENGTH][slots] += 1
        if stale is not None and np.count_nonzero(stale):
            ring = core.ring
            self.pace.leave_out(ring.previous[self._recorder.rows(call)[stale] % ring.capacity])
        calls.after_step(core)
        return call, streams.phase[slots] == OPEN, stale

    def after_replies(self) -> None:
        """The part of `observe` that no client need wait for."""
        work, self._recorder.writer.postponed = self._recorder.writer.postponed, []
        for piece in work or ():
            piece()

    def _chosen(self, call: Call, ready: bytes, action: Leaves) -> wire.Chosen:
        tables = self._streams.tables
        parts = [tables[name][call.slots] for name in self.layout]
        if call.size == 1:
            state = b"".join([part.tobytes() for part in parts])
        else:
            rows = [part.reshape(call.size, -1).view(np.uint8) for part in parts]
            state = np.concatenate(rows, axis=1).tobytes()
        return wire.Chosen(state, ready, wire.as_bytes(action))

    def share_of(self, chosen: wire.Chosen, start: int, size: int) -> wire.Chosen:
        """What belongs to one of the requests that were joined."""

        def part(data: bytes, each: int) -> bytes:
            return data[start * each : (start + size) * each]

        action = list(map(part, chosen.action, self._action_bytes))
        return wire.Chosen(part(chosen.state, self._state_bytes), part(chosen.ready, 1), action)

    def predict(self, request: wire.Predict) -> list[bytes]:
        observation, action = self._problem.observation, self._problem.action
        pairs = zip(request.obs, observation.leaves, strict=True)
        obs = observation.nest([wire.as_array(data, leaf, *axes) for (axes, data), leaf in pairs])
        previous = None
        if request.previous is not None:
            before = zip(request.previous, action.leaves, strict=True)
            previous = action.nest([wire.as_array(*pair, *request.leading) for pair in before])
        seed = None if request.seed is None else int(request.seed)
        chosen = self._agent.predict(
            obs, sample=request.sample, seed=seed, history=request.history, previous=previous
        )
        return wire.as_bytes(Reader(action).read(chosen).arrays)

    def abandon(self, client: int, slots: bytes | None = None) -> None:
        """Some streams of a client, or all."""
        known = self._streams.index.ids
        ids = known[known >> _SLOT_BITS == client] if slots is None else _ids([client], [slots])
        self._agent.abandon(ids)
        for stream in ids.tolist():
            self._alone.pop(stream, None)

    def join(self, client: int, held: Sequence[wire.Held]) -> None:
        """Go on from the streams as their client holds them. In the store, new episodes begin."""
        self.abandon(client)
        for group in held:
            self._core.calls.run(self._take_up, _ids([client], [group.slots]), group)

    def _take_up(self, ids: Array, group: wire.Held) -> None:
        streams, size = self._streams, len(ids)
        call = streams.call((size,), ids)
        streams.keep(call.slots)
        for age, frame in zip(range(streams.depth), group.frames, strict=True):
            reading = self._core.checker.observation(self._observation(frame, size), live=False)
            for frames, leaf in zip(streams.frames, reading.arrays, strict=False):
                frames[call.slots, age] = leaf
        state, start = np.frombuffer(group.state, np.uint8).reshape(size, self._state_bytes), 0
        for name, width in self.layout.items():
            table = streams.tables[name]
            values = state[:, start : (start := start + width)].copy().view(table.dtype)
            if not np.isfinite(values).all() or (name == "phase" and (values % 3 != values).any()):
                raise ContractError(f"the state of this client's streams is damaged, in {name}.")
            table[call.slots] = values.reshape(size, *table.shape[1:])
        waiting = call.only(streams.phase[call.slots] == ACTED)
        pending = self._recorder.pending(Call(waiting, len(waiting), (len(waiting),), None))
        self._choices.read(self._core.problem.action.nest(pending))
        streams.tables["row"][call.slots], streams.tables[ROUND][call.slots] = LOST, -np.inf
        streams.index.commit(call)
        self._core.progress.widen(int(np.count_nonzero(streams.phase)))

    def _observation(self, data: Sequence[bytes], size: int) -> Any:
        spec = self._problem.observation
        return spec.nest(wire.as_leaves(data, spec, size, self._problem.shared))

    def _action(self, data: Sequence[bytes], size: int) -> Any:
        return self._problem.action.nest(wire.as_leaves(data, self._problem.action, size))


def _ids(clients: Sequence[int], slots: Sequence[bytes]) -> Array:
    ids = [
        np.frombuffer(own, wire.SLOT) + np.int64(client << _SLOT_BITS)
        for client, own in zip(clients, slots, strict=True)
    ]
    return ids[0] if len(ids) == 1 else np.concatenate(ids)


def _joined(values: Sequence[Sequence[bytes]]) -> Sequence[bytes]:
    return values[0] if len(values) == 1 else list(map(b"".join, zip(*values, strict=True)))


def _flags(parts: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(parts).translate(_AS_FLAG), bool)
