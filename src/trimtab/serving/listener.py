"""The server's socket, which admits only clients that have its fresh key."""

import errno
import re
import secrets
import socket

import zmq
from zmq.auth.thread import ThreadAuthenticator

from trimtab.errors import ConfigError, reason_of
from trimtab.serving.link import keep_alive
from trimtab.serving.notice import Address
from trimtab.serving.wire import MOST_BYTES, PROBE

_DOMAIN, _LOOPBACK, _EVERYWHERE = "trimtab", "127.0.0.1", "0.0.0.0"
_ENCRYPTION_BYTES = 64
_LAST_REPLIES_MS = 1000
_WAITING_CONNECTIONS = 4096
_FIRST_OF_TWO = int(zmq.SNDMORE | zmq.NOBLOCK)


class _OneKey:
    """CURVE alone would admit any client that knows the server's public key."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def callback(self, _domain: str, key: bytes) -> bool:
        return secrets.compare_digest(key, self._key)


class Listener:
    """`listen` is HOST or HOST:PORT. Clients are dropped after `silence` seconds with no answer."""

    def __init__(self, listen: str | None, silence: float) -> None:
        (public, secret), theirs = zmq.curve_keypair(), zmq.curve_keypair()
        self._context = zmq.Context()
        # On a thread of its own, so that clients connect while the learner is busy.
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(_DOMAIN, _OneKey(theirs[0]))
        self._socket = router = self._context.socket(zmq.ROUTER)
        router.curve_secretkey, router.curve_server = secret, True
        # Without these two, everyone is let in if that thread has died.
        router.zap_domain, router.zap_enforce_domain = _DOMAIN.encode(), 1
        router.router_mandatory, router.router_handover = 1, 1
        router.maxmsgsize, router.backlog = MOST_BYTES + _ENCRYPTION_BYTES, _WAITING_CONNECTIONS
        router.linger = _LAST_REPLIES_MS
        keep_alive(router, silence)
        self._poller = zmq.Poller()
        self._poller.register(router, zmq.POLLIN)
        try:
            endpoint = self._bind(listen or _LOOPBACK)
        except BaseException:
            self.close()
            raise
        keys = theirs[0].decode(), theirs[1].decode()
        self.address = Address(endpoint, socket.gethostname(), public.decode(), keys)

    def _bind(self, listen: str) -> str:
        """The endpoint for clients."""
        where = re.fullmatch(r"([^:]*)(?::(\d+))?", listen)
        if where is None or int(where[2] or 0) > 65535:
            reason = f"expected HOST or HOST:PORT, such as {_EVERYWHERE}; got {listen!r}."
            raise ConfigError(reason, ("run", "listen"))
        host, interfaces = where[1] or _LOOPBACK, [name for _, name in socket.if_nameindex()]
        try:
            own = host if host in ("*", *interfaces) else socket.gethostbyname(host)
            self._socket.bind(f"tcp://{own}:{int(where[2] or 0) or '*'}")
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            reason = f"cannot listen on {listen}: {reason_of(error)}."
            raise ConfigError(reason, ("run", "listen")) from None
        bound = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        return bound.replace(f"/{_EVERYWHERE}:", f"/{socket.gethostname()}:")

    def receive(self, seconds: float) -> list[tuple[bytes, bytes]]:
        """The sender and content of each message that has come, or that comes within `seconds`."""
        router, wait, messages = self._socket, int(1000 * seconds), []
        while self._poller.poll(wait):
            sender, content, wait = router.recv(), router.recv(), 0
            if not router.get(zmq.RCVMORE):
                messages.append((sender, content))
            while router.get(zmq.RCVMORE):  # No client sends several frames.
                router.recv(copy=False)
        return messages

    def send(self, client: bytes, message: bytes = PROBE) -> bool:
        """Whether the client is still connected. This never waits."""
        try:
            self._socket.send(client, _FIRST_OF_TWO)
            self._socket.send(message, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno not in (errno.EAGAIN, errno.EHOSTUNREACH):
                raise
            return bool(error.errno == errno.EAGAIN)
        return True

    def close(self) -> None:
        self._socket.close()
        self._authenticator.stop()
        self._context.term()
