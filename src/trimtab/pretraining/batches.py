"""From a store to the batches that SGI learns from. Only the sampled frames are ever read."""

import hashlib
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab.algorithms.sgi import Windows
from trimtab.data.ring import Ring
from trimtab.data.segments import Segments, split, usable_steps
from trimtab.errors import ConfigError, ContractError
from trimtab.files.large import blocks
from trimtab.learning.normalizers import Normalizers
from trimtab.nets.branches import named_part
from trimtab.nets.custom import space_at
from trimtab.pretraining.config import PretrainConfig
from trimtab.ranks import Ranks
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves

_STEPS_FOR_STATISTICS = 50_000
_STEPS_FOR_DIGEST = 256
_NEAREST_GOAL = 2


class Batches:
    def __init__(self, ring: Ring, config: PretrainConfig, rng: np.random.Generator) -> None:
        self._ring, self._sgi = ring, config.sgi
        space, self._positions = _part_of(ring, config.part)
        self.problem = Problem(
            space,
            ring.action.space,
            frame_stack=config.frame_stack,
            mask=config.mask,
            critic_only=config.critic_only,
        )
        steps = usable_steps(ring, config.frame_stack)
        if len(steps) < 2:
            raise ContractError(
                f"pretraining needs steps whose next observation is known, and the data has "
                f"{len(steps)}. A step that terminates its episode does not count."
            )
        self.digest = self._digest(steps)
        self.training, self.held_out = split(ring, steps, config.held_out, rng)
        self.normalizers = Normalizers(
            self.problem, observations=config.normalize_observations, rewards=False
        )
        self._take_statistics(rng)

    def _frames(self, rows: Array) -> Leaves:
        return self._ring.gather([self._ring.observations[i] for i in self._positions], rows)

    def _digest(self, steps: Segments) -> str:
        """Tells data sets apart without reading all of one."""
        rows = steps.rows[:: -(-len(steps) // _STEPS_FOR_DIGEST)]
        digest = hashlib.sha256(steps.remaining.tobytes())
        for values in (*self._frames(rows), *self._ring.gather(self._ring.actions, rows)):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def _take_statistics(self, rng: np.random.Generator) -> None:
        rows = self.training.rows
        rows = np.sort(rng.choice(rows, min(len(rows), _STEPS_FOR_STATISTICS), replace=False))
        for block in blocks(len(rows), self.problem.observation.nbytes):
            self.normalizers.see(self._frames(rows[block]))
            if not self.normalizers.leaves:  # One block shows whether float32 erases a leaf.
                break
        self.normalizers.settle(Ranks(None))
        # A log's actions may have no known bounds, or fill only a sliver of them.
        reals, used = self._reals(self._codes(rows))
        count = np.maximum(used.sum(axis=0), 1)
        self._mean = (reals * used).sum(axis=0, dtype=np.float64) / count
        deviation = np.sqrt((np.square(reals - self._mean) * used).sum(axis=0) / count)
        self._scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)

    def _codes(self, rows: Array) -> Array:
        return self.problem.code.encode(self._ring.gather(self._ring.actions, rows))

    def _reals(self, codes: Array) -> tuple[Array, Array]:
        """The continuous entries, and 0 for each parameter of a choice that was not made."""
        code = self.problem.code
        reals = codes[..., code.discrete :]
        used = np.ones_like(reals)
        for choice, parameters, matrix in code.ownerships:
            used[..., parameters] = matrix[codes[..., choice].astype(int)]
        return reals, used

    def windows(self, segments: Segments, places: Array, rng: np.random.Generator) -> Windows:
        sgi, ring = self._sgi, self._ring
        steps, valid = segments.steps(places, sgi.window)
        rows = [steps[:, :1], ring.next[steps % ring.capacity]]
        if sgi.goal_weight:
            furthest = np.minimum(segments.remaining[places], sgi.goal_steps)
            ahead = rng.integers(np.minimum(furthest, _NEAREST_GOAL), furthest, endpoint=True)
            rows.append(segments.after(places, ahead)[:, None])
        stacks = self._frames(ring.history(np.hstack(rows), self.problem.frame_stack))
        action = self._codes(steps)
        reals, used = self._reals(action)
        reals[...] = (reals - self._mean) * self._scale * used
        obs: Any = self.normalizers.inputs(stacks)
        arrays: Any = action, used, valid, np.ones(len(places), np.float32)
        return Windows(obs, *arrays)

    def draw(self, rng: np.random.Generator) -> Windows:
        places = rng.integers(len(self.training), size=self._sgi.batch_size)
        return self.windows(self.training, places, rng)


def _part_of(ring: Ring, name: str | None) -> tuple[Space[Any], list[int]]:
    """The space at a path of the observation, and the positions of its leaves."""
    spec, space = ring.observation, ring.observation.space
    if name is None:
        return space, list(range(len(spec.leaves)))
    try:
        positions = spec.select(name)
    except ConfigError as error:
        raise error.under("part") from None
    return space_at(space, named_part(spec.leaves[positions[0]].path, name)), positions
