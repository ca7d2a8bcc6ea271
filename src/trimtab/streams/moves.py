"""A policy's last two actions, for `ramp`, where it has no other reason to know its streams."""

from typing import Any, NamedTuple

import numpy as np

from trimtab.spaces.actuator import at_rest
from trimtab.spaces.arguments import read_ids
from trimtab.spaces.spec import Leaves, Shape, Spec
from trimtab.streams.index import same_streams


class Moves(NamedTuple):
    """`leading` is None before the first action. `previous` is None at an episode's start."""

    leading: Shape | None = None
    previous: Leaves | None = None
    present: Leaves | None = None

    def then(self, leading: Shape, action: Leaves) -> "Moves":
        """Other leading axes are other streams, which start afresh."""
        return Moves(leading, self.present if same_streams(leading, self.leading) else None, action)

    def without(self, ids: Any, spec: Spec) -> "Moves":
        """With these streams at rest, or with None, all."""
        if ids is None or self.present is None:
            return Moves()
        size = len(self.present[0])
        ended, rest = np.isin(np.arange(size), read_ids(ids)), at_rest(spec, size)
        previous, present = (
            [np.where(ended, x.T, y.T).T for x, y in zip(rest, action, strict=True)]
            for action in (self.previous or rest, self.present)
        )
        return Moves(self.leading, previous, present)
