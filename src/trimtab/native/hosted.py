"""What stands behind any C handle, an agent's or a policy's."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from trimtab.agent.agent import Agent
from trimtab.agent.policy import Policy
from trimtab.errors import ContractError, suggest
from trimtab.native.arguments import require
from trimtab.native.memory import array_at
from trimtab.native.shortcuts import (
    SHORTCUTS,
    Argument,
    Reader,
    Shortcut,
    Usual,
    arguments_like,
    key_of,
)
from trimtab.native.values import Port, clipped, write_result
from trimtab.serving.client import Client
from trimtab.solver import Solver


class Hosted:
    """What agents and policies share. The bridge holds `lock` during every call."""

    _keys: tuple[str, ...]
    """The attributes that `get` reads."""

    def __init__(self, actor: Agent | Policy | Client, solver: Solver | None = None) -> None:
        self._actor, self.solver = actor, solver
        self.lock = threading.RLock()
        self._observations = Port(actor.observation_space, "observation", actor.config["shared"])
        self._actions = Port(actor.action_space, "action")
        self.context = copy_context()
        """What every call runs in. It says whose notation messages are to use."""
        self.handle = 0

    def _act(self, act: Callable[..., Any], obs: int, action: int, ids: int) -> None:
        """Acting changes state, so the output is checked first."""
        streams = array_at(ids, "ids")
        inputs, outputs = self._observations.views(obs), self._actions.views(action)
        counts = self.solver is None or self.solver.own is not None
        if counts and (leading := self._observations.leading(inputs)) is not None:
            self._actions.check_outputs(outputs, leading)
        chosen = act(self._observations.value(inputs), ids=streams)
        if self.solver is None:
            self._actions.write(outputs, chosen)
        else:  # The streams are those of the first rank's observation.
            self._actions.check_and_write(action, chosen)

    def ramp(self, share: float, value: int, shape: bytes | None, ids: int) -> None:
        name: Any = (shape or b"linear").decode(errors="replace")
        self._actions.check_and_write(value, self._actor.ramp(share, name, array_at(ids, "ids")))

    def _expect_act(self, usual: Usual, obs: int, action: int) -> None:
        """Make a shortcut for calls like the one that has just gone through."""
        if self._actions.nested or not (arguments := self._plain(obs, action)):
            return
        (given, output), act = arguments, self._actor.act
        if given and output:
            read = given.reader()
            direct = read() is given.array
            call: Reader = partial(act, given.array) if direct else lambda: act(read())
            [limits] = self._actions.limits
            fitted = call if limits is None else lambda: clipped(call(), limits)
            self._keep(usual, fitted, [given], output)

    def _plain(self, obs: int, *others: int) -> Sequence[Argument | None] | None:
        # One rank's shortcut would miss the meeting at which the solver's ranks end a call.
        is_plain = obs and not self._observations.nested and self.solver is None
        return arguments_like(obs, *others) if is_plain else None

    def _keep(
        self,
        usual: Usual,
        call: Callable[[], Any],
        inputs: Sequence[Argument | None],
        output: Argument | None = None,
    ) -> None:
        turn = self.lock.acquire, self.lock.release
        shortcut = Shortcut(*turn, self.context, call, tuple(inputs), output)
        SHORTCUTS[key_of(self.handle, usual)] = shortcut

    def get(self, key: bytes | None, value: int) -> None:
        name, found = self._look_up(key)
        try:
            numbers = np.array(found)
        except ValueError:  # a ragged list
            numbers = np.array(None)
        if numbers.dtype.kind not in "biuf":
            raise ContractError(f"{name} is {found!r:.80}, not a number or an array. Use get_json.")
        write_result(value, name, numbers)

    def get_json(self, key: bytes | None, result: int) -> str:
        require(result, "json")
        return json.dumps(self._look_up(key)[1])

    def _look_up(self, key: bytes | None) -> tuple[str, Any]:
        name = (key or b"").decode(errors="replace")
        root, _, path = name.partition("/")
        if root not in self._keys:
            raise ContractError(f"unknown key {name!r}. {suggest(root, self._keys)}")
        found = getattr(self._actor, root)
        while path:
            members = dict(enumerate(found)) if isinstance(found, list | tuple) else found
            members = (
                {str(k): v for k, v in members.items()} if isinstance(members, Mapping) else {}
            )
            step, _, path = (path, "", "") if path in members else path.partition("/")
            if step not in members:
                cure = suggest(step, members) if members else "There is nothing there yet."
                raise ContractError(f"unknown key {name!r}. {cure}")
            found = members[step]
        return name, found

    def close(self) -> None:
        """Release what garbage collection would not."""
