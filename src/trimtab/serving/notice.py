"""server.json: what a server tells its clients through the run's folder."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from trimtab.errors import ConnectError, reason_of
from trimtab.files.replacing import replace_bytes
from trimtab.jobs.folder import SERVER
from trimtab.serving.wire import PROTOCOL
from trimtab.spaces.description import parse_space
from trimtab.spaces.problem import Problem

_OF_THE_CALLS = (
    "frame_stack",
    "mask",
    "critic_only",
    "shared",
    "observation_limit",
    "reward_limit",
)


class Address(NamedTuple):
    """Whoever has this can connect."""

    endpoint: str
    host: str
    server_key: str
    client_keys: tuple[str, str]


class Notice(NamedTuple):
    """
    Attributes:
        address: None once the server has ended.
        state_layout: The name and bytes of each part of what a client holds for a stream.
        on_policy: Why `observe` may not be given an `action`, if it may not.
        states_order: Whether the config said in which order its axes are.
    """

    state: Literal["serving", "stopped", "done"]
    address: Address | None
    steps: int
    config: dict[str, Any]
    state_layout: dict[str, int]
    on_policy: str | None
    states_order: bool

    def write(self, folder: Path) -> None:
        text = json.dumps({"protocol": PROTOCOL} | self._asdict())
        replace_bytes(folder / SERVER, text.encode(), private=True)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if no server has written one yet."""
        path = folder / SERVER
        try:
            data = json.loads(path.read_bytes())
            if data.pop("protocol") == PROTOCOL:
                return cls(**data | {"address": data["address"] and Address(*data["address"])})
        except FileNotFoundError:
            return None
        except PermissionError:
            raise ConnectError(
                f"cannot read {path}. Only the user who started the server may connect."
            ) from None
        except NotADirectoryError:
            raise ConnectError(
                f"{folder} is not a folder. Give the --out folder of `trimtab serve`."
            ) from None
        except OSError as error:
            raise ConnectError(f"cannot read {path}: {reason_of(error)}.") from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise ConnectError(f"{path} was not written by `trimtab serve`.") from None
        raise ConnectError(f"{path} is from another version of Trimtab. Use one for all jobs.")

    def problem(self) -> Problem:
        """As the user declared it."""
        return Problem(
            parse_space(self.config["observation"]),
            parse_space(self.config["action"]),
            limits_cost=self.config["cost_limit"] is not None,
            **{key: self.config[key] for key in _OF_THE_CALLS},
        )

    def suits(self, earlier: "Notice") -> bool:
        """Whether a client of the `earlier` server can carry on with this one."""
        keys = "observation", "action", "frame_stack", "mask", "shared", "baseline", "max_change"
        same = all(self.config[key] == earlier.config[key] for key in (*keys, "residual_scale"))
        return same and self.state_layout == earlier.state_layout
