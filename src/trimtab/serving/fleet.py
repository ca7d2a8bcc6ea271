"""The clients that a run has had, and clients.json, in which `trimtab inspect` reads of them."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trimtab.errors import TrimtabError, reason_of
from trimtab.files.replacing import replace_bytes
from trimtab.jobs.folder import CLIENTS

CONNECTED, CLOSED, LOST = "connected", "closed", "lost"


@dataclass
class Member:
    """One client. Times are the server's, in seconds since the epoch.

    Attributes:
        serial: Of its latest request.
        stored: The serial of its latest request whose steps are in the store.
        stale: Its steps that were too old to learn from.
        rate_steps, rate_from, rate_to: Its steps since it last joined, and the span of those.
    """

    number: int
    name: str
    state: str = CONNECTED
    serial: int = 0
    stored: int = 0
    steps: int = 0
    stale: int = 0
    contact: float = 0.0
    rate_steps: int = 0
    rate_from: float = 0.0
    rate_to: float = 0.0

    def join(self) -> None:
        self.state, self.rate_steps, self.rate_from = CONNECTED, 0, self.contact

    def count(self, serial: int, steps: int, stale: int) -> None:
        self.stored, self.rate_to = serial, self.contact
        self.steps += steps
        self.stale += stale
        self.rate_steps += steps

    @property
    def rate(self) -> float:
        return self.rate_steps and self.rate_steps / max(self.rate_to - self.rate_from, 1e-6)


@dataclass
class Fleet:
    """By the identity that each client drew for itself."""

    members: dict[bytes, Member] = field(default_factory=dict)

    def connected(self) -> Iterator[tuple[bytes, Member]]:
        return ((key, each) for key, each in self.members.items() if each.state == CONNECTED)

    def state(self) -> dict[str, Any]:
        return {key.hex(): asdict(member) for key, member in self.members.items()}

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Fleet":
        return cls({bytes.fromhex(key): Member(**member) for key, member in state.items()})

    def write(self, folder: Path, server: str, steps: int) -> None:
        status = {"time": time.time(), "server": server, "steps": steps, "clients": self.state()}
        replace_bytes(folder / CLIENTS, json.dumps(status).encode())


@dataclass
class Status:
    time: float
    server: str
    steps: int
    clients: list[Member]

    @classmethod
    def read(cls, folder: Path) -> "Status":
        try:
            data = json.loads((path := folder / CLIENTS).read_bytes())
            return cls(**data | {"clients": list(Fleet.of(data["clients"]).members.values())})
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise TrimtabError(f"cannot read {path}: {reason_of(error)}.") from None
