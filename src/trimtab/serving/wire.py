"""What a client and a server say to each other: one frame of MessagePack for each message.

    request: [serial, kind, body, joining]
    reply:   [serial, verdict, the run's steps, whether it is done, body]

Both sides know the spaces, so an array is only its bytes, in C order.

A client holds all that its open streams need, and hands that over as `joining` whenever the server
may lack it or may disagree. That one rule serves a restarted server, a client that was taken for
dead, and a request whose reply was lost.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import msgpack
import numpy as np

from trimtab.errors import ContractError
from trimtab.spaces.spec import Array, Leaf, Leaves, Spec

PROTOCOL = 1
MOST_BYTES = 2**28
PROBE = b""
"""What a server sends to find out whether a client is still there. It needs no reply."""
SLOT = np.dtype(np.uint32)
"""A stream's number within its client."""


class Kind(IntEnum):
    STEPS = 0
    PREDICT = 1
    ACT = 2
    OBSERVE = 3
    ABANDON = 4
    CLOSE = 5


class Verdict(IntEnum):
    OK = 0
    REFUSED = 1
    """The body is the name of the error's class, and its message."""
    JOIN = 2
    """The server lacks the client's streams. Send the request again, with them."""


class Act(NamedTuple):
    slots: bytes
    obs: list[bytes]


class Observe(NamedTuple):
    """`first_sent` is the serial under which these outcomes were first sent."""

    slots: bytes
    obs: list[bytes]
    reward: bytes
    terminated: bytes
    truncated: bytes
    lost: bytes | None
    cost: bytes | None
    action: list[bytes] | None
    first_sent: int


class Predict(NamedTuple):
    """Each leaf of `obs` comes with its own leading axes, since a shared one may have fewer."""

    obs: list[tuple[Sequence[int], bytes]]
    sample: bool
    seed: str | None
    history: bool
    previous: list[bytes] | None
    leading: Sequence[int]


class Chosen(NamedTuple):
    """The reply to `Act` and `Observe`. Only the streams that are `ready` have a next action."""

    state: bytes
    ready: bytes
    action: list[bytes]


class Held(NamedTuple):
    """Open streams whose shared leaves are the same. `frames` has an observation for each age."""

    slots: bytes
    frames: list[list[bytes]]
    state: bytes


class Joining(NamedTuple):
    name: str
    held: list[Held]


def pack(message: Any) -> bytes:
    data: bytes = msgpack.packb(message)
    if len(data) > MOST_BYTES:
        raise ContractError(
            f"this call makes a message of {len(data) / 2**20:,.0f} MiB, and the limit is "
            f"{MOST_BYTES // 2**20} MiB. Pass fewer streams in each call, with ids."
        )
    return data


unpack = msgpack.unpackb


def numbers(slots: slice | Array) -> bytes:
    return (np.arange(slots.stop) if isinstance(slots, slice) else slots).astype(SLOT).tobytes()


def as_bytes(leaves: Leaves, shared: Collection[int] = ()) -> list[bytes]:
    """A shared leaf is sent once."""
    if shared:
        leaves = [np.asarray(x[:1]) if i in shared else x for i, x in enumerate(leaves)]
    return [leaf.tobytes() for leaf in leaves]


def as_array(data: bytes, leaf: Leaf, *leading: int) -> Array:
    return np.frombuffer(data, leaf.dtype).reshape(leading + leaf.shape)


def as_leaves(
    data: Sequence[bytes], spec: Spec, streams: int, shared: Collection[int] = ()
) -> Leaves:
    return [
        as_array(values, leaf) if position in shared else as_array(values, leaf, streams)
        for position, (values, leaf) in enumerate(zip(data, spec.leaves, strict=True))
    ]
