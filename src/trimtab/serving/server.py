"""Answers the clients' requests, and has the agent learn in between."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trimtab.agent.agent import Agent
from trimtab.errors import ConnectError, ContractError, TrimtabError
from trimtab.serving import wire
from trimtab.serving.fleet import CLOSED, CONNECTED, LOST, Fleet, Member
from trimtab.serving.learner import Learner
from trimtab.serving.listener import Listener
from trimtab.serving.wire import Kind, Verdict

_IDLE_SECONDS, _PROBE_SECONDS = 0.1, 1.0
_LONGEST_NAME = 200
# What a message that no client of ours would send can raise.
_MALFORMED = (TypeError, ValueError, LookupError, OverflowError, RecursionError)


class _Request(NamedTuple):
    sender: bytes
    serial: int
    member: Member
    body: Any
    size: int
    is_repeat: bool


class Server:
    """
    Attributes:
        done: Once the caller sets this, clients are told, and nothing more is stored.
        contact: When the last request came, by `time.time`.
    """

    def __init__(
        self, agent: Agent, learner: Learner, fleet: Fleet, listener: Listener, steps: int
    ) -> None:
        self._agent, self._learner, self._fleet, self._listener = agent, learner, fleet, listener
        self._steps = steps
        self._acts: list[_Request] = []
        self._outcomes: deque[_Request] = deque()
        """Those that wait for learning to catch up, oldest first."""
        self._last_replies: list[tuple[bytes, int, Verdict, Any]] = []
        self._cut: set[int] = set()
        """The connected clients whose streams the agent has dropped."""
        self._is_learning = self.done = False
        self.contact = self._probed = time.time()

    @property
    def has_ended(self) -> bool:
        """Whether the run has all its steps, and has learned from them."""
        return self._agent.steps >= self._steps and not self._is_learning

    def cut_episodes(self) -> None:
        self._agent.abandon()
        self._cut = {member.number for _, member in self._fleet.connected()}

    def turn(self) -> None:
        """Answer what has come, and then take one gradient step if any is due."""
        for sender, message in self._listener.receive(0 if self._is_learning else _IDLE_SECONDS):
            self._admit(sender, message)
        if self._outcomes:
            self._store()
        if self._acts:
            acts, self._acts = list(filter(self._is_current, self._acts)), []
            self._together(self._act, acts)
        while self.done and self._last_replies:
            self._reply(*self._last_replies.pop())
        if time.time() - self._probed > _PROBE_SECONDS:
            self._drop_the_gone()
        self._is_learning = not self.done and self._learner.pace.advance()
        self._is_learning |= bool(self._outcomes) and self._agent.steps < self._steps

    def _admit(self, sender: bytes, message: bytes) -> None:
        serial, self.contact = 0, time.time()
        try:
            number, kind, body, joining = wire.unpack(message)
            serial, member = int(number), self._fleet.members.get(sender)
            if member is None and joining is not None:
                name = str(wire.Joining(*joining).name)[:_LONGEST_NAME]
                member = Member(len(self._fleet.members), name, LOST)
                self._fleet.members[sender] = member
            if member is not None:
                if serial <= member.serial:  # A newer request has taken its place.
                    return
                member.serial, member.contact = serial, self.contact
                if joining is not None:
                    self._join(member, wire.Joining(*joining))
            self._dispatch(sender, serial, member, Kind(kind), body)
        except (TrimtabError, *_MALFORMED) as error:
            self._refuse(sender, serial, error)

    def _join(self, member: Member, joining: wire.Joining) -> None:
        # It may replace a job that has died, whose streams must not count towards the sizes.
        if time.time() - self._probed > _IDLE_SECONDS:
            self._drop_the_gone()
        member.state = LOST
        try:
            self._learner.join(member.number, [wire.Held(*group) for group in joining.held])
        except ContractError as error:
            raise ConnectError(
                f"the server cannot take up this client's episodes: {error}"
            ) from None
        member.join()
        self._cut.discard(member.number)

    def _dispatch(
        self, sender: bytes, serial: int, member: Member | None, kind: Kind, body: Any
    ) -> None:
        learner = self._learner
        if kind == Kind.PREDICT:
            self._reply(sender, serial, Verdict.OK, learner.predict(wire.Predict(*body)))
        elif kind == Kind.STEPS or (kind == Kind.OBSERVE and self.done):
            self._reply(sender, serial, Verdict.OK, None)
        elif kind == Kind.CLOSE:
            if member is not None:
                self._part(member, CLOSED)
        elif member is None or member.state != CONNECTED or member.number in self._cut:
            self._reply(sender, serial, Verdict.JOIN, None)
        elif kind == Kind.ABANDON:
            learner.abandon(member.number, body or b"")
            self._reply(sender, serial, Verdict.OK, None)
        else:
            request = wire.Act(*body) if kind == Kind.ACT else wire.Observe(*body)
            is_repeat = isinstance(request, wire.Observe) and request.first_sent <= member.stored
            waiting = self._acts if kind == Kind.ACT else self._outcomes
            size = learner.size_of(request)
            waiting.append(_Request(sender, serial, member, request, size, is_repeat))

    def _is_current(self, request: _Request) -> bool:
        """A client that has since been dropped, or has asked again, waits for no reply to this."""
        return request.serial == request.member.serial and request.member.state == CONNECTED

    def _store(self) -> None:
        if self.done:
            while self._outcomes:
                self._reply(*self._outcomes.pop()[:2], Verdict.OK, None)
            return
        room = min(self._learner.pace.room(), self._steps - self._agent.steps)
        alike: dict[tuple[bool, bool], list[_Request]] = {}
        while self._outcomes and room > 0:
            if self._is_current(request := self._outcomes.popleft()):
                alike.setdefault((request.is_repeat, not request.body.action), []).append(request)
                room -= request.size
        for requests in alike.values():
            self._together(self._observe, requests)
            self._learner.after_replies()

    def _together(
        self, call: Callable[[Sequence[_Request]], wire.Chosen], requests: Sequence[_Request]
    ) -> None:
        """One call for all. If that is refused, one for each, to find whose fault it is."""
        if len(requests) == 1 or (requests and self._learner.joins_requests):
            try:
                chosen = call(requests)
            except (TrimtabError, *_MALFORMED) as error:
                if len(requests) == 1:
                    self._refuse(*requests[0][:2], error)
                    return
            else:
                start = 0
                for sender, serial, _, _, size, _ in requests:
                    own = self._learner.share_of(chosen, start, size) if requests[1:] else chosen
                    self._reply(sender, serial, Verdict.OK, own)
                    start += size
                return
        for request in requests:
            self._together(call, [request])

    def _act(self, requests: Sequence[_Request]) -> wire.Chosen:
        return self._learner.act(*_parts(requests))

    def _observe(self, requests: Sequence[_Request]) -> wire.Chosen:
        repeated, start = requests[0].is_repeat, 0
        chosen, stale = self._learner.observe(*_parts(requests), repeated=repeated)
        for _, serial, member, _, size, _ in () if repeated else requests:
            member.count(
                serial, size, 0 if stale is None else int(stale[start : start + size].sum())
            )
            start += size
        return chosen

    def _refuse(self, sender: bytes, serial: int, error: Exception) -> None:
        if not isinstance(error, TrimtabError):
            error = ContractError(f"the server cannot read this request: {error}.")
        self._reply(sender, serial, Verdict.REFUSED, [type(error).__name__, str(error)])

    def _reply(self, sender: bytes, serial: int, verdict: Verdict, body: Any) -> None:
        steps = self._agent.steps
        if steps >= self._steps and not self.done:  # They are told once the checkpoint is final.
            self._last_replies.append((sender, serial, verdict, body))
        else:
            self._listener.send(sender, wire.pack([serial, verdict, steps, self.done, body]))

    def _drop_the_gone(self) -> None:
        self._probed = now = time.time()
        for sender, member in self._fleet.connected():
            if now - member.contact > _IDLE_SECONDS and not self._listener.send(sender):
                self._part(member, LOST)

    def _part(self, member: Member, state: str) -> None:
        member.state = state
        self._learner.abandon(member.number)


def _parts(requests: Sequence[_Request]) -> tuple[list[int], list[Any]]:
    return [request.member.number for request in requests], [request.body for request in requests]
