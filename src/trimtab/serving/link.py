"""A client's connection, which finds its server again for as long as it is allowed to."""

import logging
import os
import secrets
import socket
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from trimtab.errors import ConfigError, ConnectError, ContractError, FinishedError, TrimtabError
from trimtab.jobs.folder import SERVER
from trimtab.serving.notice import Address, Notice
from trimtab.serving.wire import PROBE, Held, Joining, Kind, Verdict, pack, unpack

_RETRY_SECONDS, _HANDSHAKE_SECONDS = 0.1, (1, 10)
_UNTIL_TOLD_SECONDS = 5
"""A wait is mentioned after this long. A finished run's folder is given as long to be reused."""
_GOODBYE_MS, _LAST_SERIAL = 500, 2**62
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
_ERRORS = {kind.__name__: kind for kind in (ContractError, ConfigError, ConnectError)}
_CHANGES = frozenset({Kind.ACT, Kind.OBSERVE, Kind.ABANDON})
_log = logging.getLogger("trimtab")


class _Socket:
    """One attempt to reach one server. It never reconnects, since the port may be anyone's then."""

    def __init__(self, address: Address, identity: bytes, silence: float) -> None:
        self._context = context = zmq.Context()
        self.socket = dealer = context.socket(zmq.DEALER)
        self._monitor = dealer.get_monitor_socket(_EVENTS)
        self.goodbye: list[bytes] = []
        """Sent on closing, which happens by itself when the process ends."""
        parts = context, dealer, self._monitor, self.goodbye
        self.close = weakref.finalize(self, _close, *parts, os.getpid())
        dealer.routing_id, dealer.curve_serverkey = identity, address.server_key.encode()
        dealer.curve_publickey, dealer.curve_secretkey = map(str.encode, address.client_keys)
        dealer.linger, dealer.reconnect_ivl, dealer.rcvhwm = 0, -1, 0
        keep_alive(dealer, silence)
        dealer.connect(address.endpoint)
        self._poller = zmq.Poller()
        self._poller.register(dealer, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)

    def shakes_hands(self, seconds: float) -> bool:
        if not self._monitor.poll(int(1000 * seconds)):
            return False
        return recv_monitor_message(self._monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def exchange(self, serial: int, message: bytes) -> list[Any] | None:
        """The reply, or None if the connection ends first. A busy server is waited for."""
        with suppress(zmq.Again):
            self.socket.send(message, zmq.NOBLOCK)
            while self._poller.poll()[0][0] is self.socket:
                if (data := self.socket.recv()) != PROBE and (reply := unpack(data))[0] == serial:
                    return list(reply[1:])
        return None


def keep_alive(own: zmq.Socket[bytes], silence: float) -> None:
    """Drop a peer after so many seconds. ZeroMQ's own thread answers while a solver computes."""
    own.heartbeat_timeout = milliseconds = min(max(int(1000 * silence), 3), 2**31 - 1)
    own.heartbeat_ivl = milliseconds // 3


def _close(
    context: zmq.Context[Any], dealer: Any, monitor: Any, goodbye: list[bytes], process: int
) -> None:
    if os.getpid() == process:  # A forked child has none of the context's threads.
        for message in goodbye:
            with suppress(zmq.Again):
                dealer.send(message, zmq.NOBLOCK)
            dealer.linger = _GOODBYE_MS
        dealer.disable_monitor()
        monitor.close(0)
        dealer.close()
        context.term()


class Link:
    """Building one waits for a server, or for the news that the run is done.

    Attributes:
        held: Gives the client's open streams.
        unsettled: Whether the server may have acted on a request that the client has not finished
            with. The client clears it.
    """

    def __init__(self, folder: Path, name: str, timeout: float) -> None:
        self.folder, self._name, self._timeout = folder, name, timeout
        self._identity, self._process = secrets.token_hex(16).encode(), os.getpid()
        self._socket: _Socket | None = None
        self.held: Callable[[], list[Held]] = list
        self.serial = self.steps = 0
        self.done = self.unsettled = False
        self.notice = self._find_server(min(timeout, _UNTIL_TOLD_SECONDS))
        if self._socket is not None:  # The reply is not waited for: the server may be compiling.
            self.serial += 1
            with suppress(zmq.Again):
                hello = pack([self.serial, Kind.STEPS, None, Joining(name, [])])
                self._socket.socket.send(hello, zmq.NOBLOCK)

    def request(self, kind: Kind, body: Any = None) -> Any:
        """The body of the reply. Raises `FinishedError` if the server has ended with its run."""
        if os.getpid() != self._process:
            raise ContractError("this client was made before a fork. Connect in each process.")
        changes = kind in _CHANGES
        join = changes and self.unsettled
        while True:
            connection = self._socket or self._reconnect()
            self.serial += 1
            joining = Joining(self._name, self.held()) if join else None
            message = pack([self.serial, kind, body, joining])
            self.unsettled |= changes
            if (reply := connection.exchange(self.serial, message)) is None:
                self._hang_up()
            elif reply[0] != Verdict.JOIN:
                break
            join = changes
        verdict, self.steps, done, answer = reply
        self.done |= done
        if verdict == Verdict.REFUSED:
            self.unsettled &= not changes
            raise _ERRORS.get(answer[0], TrimtabError)(answer[1])
        return answer

    def _reconnect(self) -> _Socket:
        notice = self.notice if self.done else self._find_server(0)
        if self._socket is None:
            raise self.finished()
        if not notice.suits(self.notice):
            self._hang_up()
            raise ConnectError(f"{self.folder} now serves an agent with other spaces or settings.")
        return self._socket

    def finished(self) -> FinishedError:
        return FinishedError(
            f"the run in {self.folder} is done, with {self.steps:,} steps. Leave the loop once "
            "`done` is true. The trained policy loads from that folder."
        )

    def _find_server(self, doubt_seconds: float) -> Notice:
        """It returns with no socket if the run is still done after `doubt_seconds`."""
        start, told = time.monotonic(), False
        while True:
            notice, waited = Notice.read(self.folder), time.monotonic() - start
            if notice and notice.address and self._dial(notice, self._timeout - waited):
                self.steps, self.done = notice.steps, notice.state == "done"
                return notice
            if notice and notice.state == "done" and waited >= doubt_seconds:
                self.steps, self.done = notice.steps, True
                return notice
            if (waited := time.monotonic() - start) > self._timeout:
                raise ConnectError(f"no server in {self._timeout:g} s: {self._why_none(notice)}")
            if waited > _UNTIL_TOLD_SECONDS and not told:
                text = "trimtab: waiting up to %g s for a server: %s"
                _log.warning(text, self._timeout, self._why_none(notice))
                told = True
            time.sleep(_RETRY_SECONDS)

    def _dial(self, notice: Notice, seconds_left: float) -> bool:
        assert notice.address is not None
        least, most = _HANDSHAKE_SECONDS
        attempt = _Socket(notice.address, self._identity, notice.config["run"]["client_timeout"])
        if attempt.shakes_hands(min(max(seconds_left, least), most)):
            attempt.goodbye.append(pack([_LAST_SERIAL, Kind.CLOSE, None, None]))
            self._socket = attempt
        else:
            attempt.close()
        return self._socket is not None

    def _why_none(self, notice: Notice | None) -> str:
        if notice is None:
            return f"there is no {self.folder / SERVER}. Is that the --out of `trimtab serve`?"
        if (address := notice.address) is None:
            return f"the one in {self.folder} has stopped. Start it again with --resume."
        if address.endpoint.startswith("tcp://127.") and address.host != socket.gethostname():
            return f"it is on {address.host}, and listens only there. Start it with --listen."
        return (
            f"{address.endpoint} does not answer, or refuses the key in {self.folder / SERVER}. "
            "If the server was killed, start it again with --resume."
        )

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._socket.goodbye.clear()
        self.close()

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            connection.close()
