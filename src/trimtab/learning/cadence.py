"""When learning is due. `fresh` counts the transitions of all ranks since the last time."""

from typing import Any

from trimtab.learning.progress import Progress


class ReplayCadence:
    """A round is due at each multiple of `train_every`, from `learning_starts` on."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.emptied_at = 0
        """The count of steps at which the store was last empty, where the warm-up begins."""

    def rounds(self, fresh: int, force: bool) -> int:
        settings: Any = self._progress.algorithm
        steps, every = self._progress.steps, settings.train_every
        first = self.emptied_at + settings.learning_starts - self._progress.seeded
        due: int = steps // every - max(steps - fresh, first - 1) // every
        return due if due > 0 else int(force)

    def due_in(self) -> int:
        """The transitions until the next round."""
        settings: Any = self._progress.algorithm
        steps, every = self._progress.steps, int(settings.train_every)
        first: int = self.emptied_at + settings.learning_starts - self._progress.seeded
        return -(-max(first, steps + 1) // every) * every - steps


class RolloutCadence:
    """One round is due whenever `rollout_size` transitions have come."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.owed = 0

    def rounds(self, fresh: int, force: bool) -> int:
        self.owed += fresh
        size = self._progress.algorithm.rollout or 0
        if self.owed < size and not force:
            return 0
        self.owed = 0 if force else self.owed % size
        return 1

    def due_in(self) -> int:
        """The transitions until the next round."""
        return max(self.missing, 1)

    @property
    def missing(self) -> int:
        """The same, or 0 or less if a round is due already."""
        return (self._progress.algorithm.rollout or 0) - self.owed - self._progress.unshared
