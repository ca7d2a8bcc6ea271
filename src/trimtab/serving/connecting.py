"""`tt.connect`."""

import os
import socket
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from trimtab.errors import ContractError
from trimtab.files.archive import PathLike, as_path
from trimtab.serving.client import Client, link_of
from trimtab.serving.link import Link
from trimtab.solver import Solver, collective, mirrored

USUAL_TIMEOUT = 600.0


class SolverClient(Client):
    """What each rank of a solver holds. Only the first is connected."""

    act, observe, abandon = map(collective, ("act", "observe", "abandon"))
    ramp, predict, close = map(collective, ("ramp", "predict", "close"))
    done, steps, config = map(mirrored, ("done", "steps", "config"))
    observation_space, action_space = map(mirrored, ("observation_space", "action_space"))

    def __init__(self, solver: Solver, build: Callable[[], Client]) -> None:
        def facts(own: Client) -> dict[str, Any]:
            names = () if solver.facts else ("config", "observation_space", "action_space")
            news = {"done": own.done, "steps": link_of(own).steps}
            return news | {name: getattr(own, name) for name in names}

        self._solver = solver
        solver.open("connect", build, facts)

    def __repr__(self) -> str:
        return f"Client({self.steps:,} steps)"


def connect(
    folder: PathLike,
    *,
    timeout: float = USUAL_TIMEOUT,
    name: str | None = None,
    solver_comm: Any = None,
) -> Client:
    """Join the run that `trimtab serve` has in `folder`, in place of making an `Agent`.

    Args:
        timeout: The seconds to wait for a server: now, and whenever it has gone.
        name: What `trimtab inspect` calls this client. By default its host and process.
        solver_comm: An mpi4py communicator whose ranks are one simulation, as for `Agent`.
    """
    build = partial(open_client, folder, timeout, name)
    if solver_comm is None:
        return build()
    return SolverClient(Solver(solver_comm, shares_node=False), build)


def open_client(folder: PathLike, timeout: Any, name: str | None) -> Client:
    if not isinstance(timeout, Real) or not float(timeout) >= 0:
        raise ContractError(f"timeout: expected seconds, 0 or more; got {timeout!r:.80}.")
    own = str(name or f"{socket.gethostname()}:{os.getpid()}").encode(errors="replace").decode()
    return Client(Link(as_path(folder).absolute(), own, float(timeout)))
