"""What an algorithm is told about its task."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space

from trimtab.errors import ConfigError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import KeyPath, Spec


class Problem:
    """The compiled spaces, and the role of each leaf of the observation (by its position)."""

    actor_root: KeyPath = ()
    """The part of the observation that an actor of the user's own is handed."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        frame_stack: int = 1,
        mask: str | None = None,
        critic_only: Sequence[str] = (),
    ) -> None:
        self.observation = Spec(observation_space, "observation")
        self.action = Spec(action_space, "action")
        self.code = ActionCode(self.action)
        if self.code.size == 0:
            raise ConfigError(f"the action space holds no values: {action_space}.")
        self.frame_stack = frame_stack
        self.mask = None if mask is None else self._find_mask(mask)
        self.critic_only = frozenset(
            position for name in critic_only for position in self._select(name, "critic_only")
        )
        if self.mask in self.critic_only:
            raise ConfigError("the actor needs the mask, so it cannot be critic-only.", ("mask",))
        self.critic_inputs = tuple(i for i in range(len(self.observation.leaves)) if i != self.mask)
        self.actor_inputs = tuple(i for i in self.critic_inputs if i not in self.critic_only)
        if self.critic_only and not self.actor_inputs:
            raise ConfigError("this leaves the actor nothing to see.", ("critic_only",))

    def _select(self, name: str, option: str) -> list[int]:
        try:
            return self.observation.select(name)
        except ConfigError as error:
            raise error.under(option) from None

    def _find_mask(self, name: str) -> int:
        position, *others = self._select(name, "mask")
        leaf, flags = self.observation.leaves[position], sum(self.code.counts)
        if not flags:
            reason = f"a mask needs discrete actions, and {self.action.space} has none."
        elif others:
            reason = f"{name!r} holds several leaves. Name one array of {flags} flags."
        elif leaf.size != flags or leaf.kind == "complex":
            reason = (
                f"{self.observation.where(leaf)} must hold {flags} flags, one for each value of "
                f"each discrete action, but it is {leaf.space}."
            )
        else:
            return position
        raise ConfigError(reason, ("mask",))
