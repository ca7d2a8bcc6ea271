"""What an algorithm is told about its task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab.errors import ConfigError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.actuator import Actuator, at_rest
from trimtab.spaces.spec import KeyPath, Leaf, Leaves, Spec

SHARED_FEATURES = 64
"""Shared leaves with more values than this are encoded once, by default into this many features."""
_LEAST_IMAGE_SIDE = 8
_GOALS = "achieved_goal", "desired_goal"
_NEAR_A_COPY, _NEAR_A_BASELINE = 0.06, 0.04  # Of half the range of an action.


class Problem:
    """The compiled spaces, and the role of each leaf of the observation (by its position)."""

    actor_root: KeyPath = ()
    """The part of the observation that an actor of the user's own is handed."""
    actuator: Actuator | None = None
    """What stands between this problem and the one that the user `declared`, if they differ."""
    declared: "Problem | None" = None
    unscaled: frozenset[int] = frozenset()
    """The leaves that a PyTorch module sees. It is known once the networks are built."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        centred: bool = True,
        frame_stack: int = 1,
        mask: str | None = None,
        critic_only: Sequence[str] = (),
        shared: Sequence[str] = (),
        observation_limit: float | Mapping[str, float] | None = None,
        reward_limit: float | None = None,
        limits_cost: bool = False,
    ) -> None:
        self.observation = Spec(observation_space, "observation")
        self.action = Spec(action_space, "action")
        self.code = ActionCode(self.action, centred=centred)
        if self.code.size == 0:
            raise ConfigError(f"the action space holds no values: {action_space}.")
        self.frame_stack = frame_stack
        self.mask = None if mask is None else self._find_mask(mask)
        self.critic_only = frozenset(
            position for name in critic_only for position in self.select(name, "critic_only")
        )
        if self.mask in self.critic_only:
            raise ConfigError("the actor needs the mask, so it cannot be critic-only.", ("mask",))
        self.critic_inputs = tuple(i for i in range(len(self.observation.leaves)) if i != self.mask)
        self.actor_inputs = tuple(i for i in self.critic_inputs if i not in self.critic_only)
        if self.critic_only and not self.actor_inputs:
            raise ConfigError("this leaves the actor nothing to see.", ("critic_only",))
        self.shared = frozenset(
            position for name in shared for position in self.select(name, "shared")
        )
        """The leaves that have no leading axes in a call, and are stored once for it."""
        for items in self.observation.sequences:
            own = {items.count, *items.positions}
            if own & self.shared or self.mask in own or 0 < len(own & self.critic_only) < len(own):
                raise ConfigError(
                    "a Sequence or Graph cannot be shared or a mask, or partly critic-only."
                )
        self.encoded_once = self._large_shared()
        """The shared leaves that reach the networks as distinct values and an index."""
        self.observation_limits = self._find_limits(observation_limit)
        """The largest magnitude that is accepted, for each leaf that has one."""
        self.reward_limit, self.limits_cost = reward_limit, limits_cost

    @property
    def outer(self) -> "Problem":
        """The problem as the user declared it."""
        return self.declared or self

    def with_rest(self, obs: Leaves) -> Leaves:
        """A flat batch of the user's observations as the learner has them at an episode's start."""
        return [*obs, *at_rest(self.actuator.spec, len(obs[0]))] if self.actuator else obs

    @property
    def corrects(self) -> bool:
        """Whether its actions are corrections to a `baseline`."""
        return self.actuator is not None and bool(self.actuator.baseline)

    @property
    def near_sigma(self) -> float:
        """The σ, in the action's code, of a policy that explores near actions that work."""
        if self.actuator is None or not self.corrects:
            return _NEAR_A_COPY
        return min(_NEAR_A_BASELINE / self.actuator.residual_scale, 0.5)

    @property
    def limits_change(self) -> bool:
        return self.actuator is not None and self.actuator.limits_change

    @property
    def images(self) -> frozenset[int]:
        """The leaves of pixels, whose range is known and the same for each."""
        return frozenset(i for i in self.critic_inputs if _is_image(self.observation.leaves[i]))

    @property
    def counted_by(self) -> dict[int, int]:
        """For each leaf of padded items, the leaf that counts them."""
        return {i: items.count for items in self.observation.sequences for i in items.positions}

    @property
    def goals(self) -> tuple[int, int] | None:
        """The leaves of a goal dictionary's achieved and desired goal, if there is one."""
        leaves = self.observation.leaves
        found = [[i for i, x in enumerate(leaves) if x.path[-1:] == (key,)] for key in _GOALS]
        if any(len(each) != 1 for each in found):
            return None
        (achieved,), (desired,) = found
        return (achieved, desired) if leaves[achieved].shape == leaves[desired].shape else None

    def normalized(self, setting: bool | str) -> tuple[int, ...]:
        """The leaves that `normalize_observations` standardises.

        "auto" leaves out images, and what a PyTorch module sees, which may be trained already.
        """
        leaves = self.observation.leaves
        fixed = self.images | self.unscaled if setting == "auto" else frozenset()
        for items in self.observation.sequences:  # Counts and links are no measurements.
            fixed |= {items.count, *items.positions[: items.are_edges]}
        real = (i for i in self.critic_inputs if not leaves[i].discrete and leaves[i].dtype != bool)
        return tuple(i for i in real if setting and i not in fixed)

    def _large_shared(self) -> frozenset[int]:
        leaves = self.observation.leaves
        if self.shared and all(i in self.shared or not leaf.size for i, leaf in enumerate(leaves)):
            reason = "every leaf is shared, so nothing tells how many streams a call has."
            raise ConfigError(reason, ("shared",))
        inputs = self.shared.intersection(self.critic_inputs)
        values = self.frame_stack * sum(leaves[position].size for position in inputs)
        return inputs if values > SHARED_FEATURES else frozenset()

    def _find_limits(self, limit: float | Mapping[str, float] | None) -> dict[int, float]:
        if limit is None:
            return {}
        leaves = self.observation.leaves
        limits: dict[int, float] = {}
        by_path = limit if isinstance(limit, Mapping) else {"": limit}
        # The shortest paths come first, so that a leaf's own limit overrules its branch's.
        for name in sorted(by_path, key=len):
            under = self.select(name, "observation_limit") if name else range(len(leaves))
            if not (real := [i for i in under if not leaves[i].discrete and i != self.mask]):
                raise ConfigError(
                    "it limits Box and Complex leaves, and there are none here. "
                    "Discrete values are always held to their range.",
                    ("observation_limit", name) if name else ("observation_limit",),
                )
            limits |= dict.fromkeys(real, by_path[name])
        return limits

    def select(self, name: str, option: str) -> list[int]:
        """The leaves that a setting names."""
        try:
            return self.observation.select(name)
        except ConfigError as error:
            raise error.under(option) from None

    def _find_mask(self, name: str) -> int:
        position, *others = self.select(name, "mask")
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


def _is_image(leaf: Leaf) -> bool:
    if leaf.kind != "box":
        return False
    if leaf.dtype == np.uint8:
        return len(leaf.shape) > 1 or bool((leaf.high == 255).all())
    # A small table of fractions is no image, and may well be badly scaled.
    is_large = sum(side >= _LEAST_IMAGE_SIDE for side in leaf.shape) > 1
    return is_large and bool((leaf.low == 0).all() and (leaf.high == 1).all())
