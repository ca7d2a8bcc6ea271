"""The store as users read it: whole episodes, or sampled windows."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space

from trimtab.data.logged import Convention, ring_from_log
from trimtab.data.pool import Runs
from trimtab.data.ring import Ring
from trimtab.data.saved import save_ring
from trimtab.data.starts import Starts
from trimtab.data.windows import episode_order, link_steps
from trimtab.errors import ConfigError, ContractError
from trimtab.files.archive import PathLike
from trimtab.spaces.arguments import read_count, read_seed
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps as the environment saw them. `observations` has T + 1 entries."""

    observations: Any
    actions: Any
    rewards: Array
    terminations: Array
    truncations: Array

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True, eq=False)
class Window:
    """`[batch, length]` steps, and one more observation than steps.

    Past the end of an episode or of the data, `valid` and the flags are false, the reward is 0,
    and the last observation and action repeat.
    """

    obs: Any
    action: Any
    reward: Array
    terminated: Array
    truncated: Array
    valid: Array


class Store:
    """Recorded steps, in the structure and dtypes of their spaces.

    Get one as `agent.store`, from a log with `from_arrays`, or from a file with `load`.
    """

    def __init__(self, ring: Ring, inferred: tuple[str, ...] = ()) -> None:
        self._ring, self._inferred = ring, inferred
        self._starts: dict[int, Starts] = {}

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        *,
        convention: Convention,
        final_observations: Any = None,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
    ) -> Self:
        """A checked copy of a flat log: arrays of one length, with the episodes end to end.

        The flags share the reward's row. Entries that the convention ignores may hold anything.

        Args:
            convention: With "action_follows", row t holds the action chosen on seeing observation
                t. With "action_precedes", it holds the action and reward that led to observation
                t, and each episode's first action and reward are ignored.
            final_observations: For "action_follows": one for each episode that ends, or one for
                each row. Without them a terminated last step is kept, and any other last row
                supplies only the final observation.
            observation_space, action_space: By default, inferred from the data.
        """
        spaces = {"observation": observation_space, "action": action_space}
        log = observations, actions, rewards, terminated, truncated
        ring = ring_from_log(*log, convention, final_observations, observation_space, action_space)
        return cls(ring, tuple(label for label, space in spaces.items() if space is None))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        convention: Convention | None = None,
        columns: Mapping[str, Any] | None = None,
        decimal: Literal[".", ","] | None = None,
        observation_space: Space[Any] | Mapping[str, Any] | None = None,
        action_space: Space[Any] | Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a saved store, which is memory-mapped, or read a data set in another format.

        Those are .npz, CSV, HDF5 such as D4RL's, a Minari folder, and DQN Replay shards. The
        options are for formats that do not describe themselves.

        Args:
            convention: As in `from_arrays`.
            columns: The name of the column or array for each of "observations", "actions",
                "rewards", "terminated", "truncated", "episode", "next_observations" and
                "final_observations", where it is not the usual one. A list of names makes a
                vector, and a mapping makes a Dict.
            decimal: The decimal mark of a CSV file whose numbers leave it in doubt.
            observation_space, action_space: Spaces, or their form in a config file. By default,
                inferred from the data.
        """
        from trimtab.data.formats.options import LogOptions
        from trimtab.data.loading import load

        options = LogOptions(
            convention=convention,
            columns=columns,
            decimal=decimal,
            observation_space=observation_space,
            action_space=action_space,
        )
        return cls(*load(_expanded(path), options))

    def save(self, path: PathLike, *, format: Literal["trimtab", "minari"] = "trimtab") -> None:
        """Write one file, which replaces any earlier one whole, or else a new Minari folder."""
        if format == "trimtab":
            save_ring(self._ring, self._inferred, path)
        elif format == "minari":
            from trimtab.data.formats.minari_sets import write_minari

            spaces = self.observation_space, self.action_space
            write_minari(self._each_episode(), spaces, _expanded(path))
        else:
            raise ConfigError(f'expected "trimtab" or "minari", got {format!r}.', ("format",))

    @property
    def observation_space(self) -> Space[Any]:
        return self._ring.observation.space

    @property
    def action_space(self) -> Space[Any]:
        return self._ring.action.space

    def __len__(self) -> int:
        """The number of transitions held."""
        return len(self._ring.completed())

    def __repr__(self) -> str:
        return f"Store({len(self):,} transitions)"

    def episodes(self) -> list[Episode]:
        """Oldest first, unfinished ones too. The oldest may have lost their beginnings.

        Episodes that saw the same values of a shared leaf have one read-only array of them.
        """
        return list(self._each_episode())

    def _each_episode(self) -> Iterator[Episode]:
        ring = self._ring
        rows = ring.completed()
        following = link_steps(ring, rows)
        order = episode_order(rows, following)
        ends = np.flatnonzero(following[order] < 0) + 1
        columns: list[Any] = ring.observations
        held = np.arange(ring.oldest, ring.head) % ring.capacity if ring.shared else rows
        readers = [Runs(x, held).take if isinstance(x, Shared) else x.__getitem__ for x in columns]
        return (self._episode(steps, readers) for steps in np.split(rows[order], ends)[:-1])

    def _episode(self, steps: Array, readers: list[Callable[[Array], Array]]) -> Episode:
        ring = self._ring
        frames = np.append(steps, ring.next[steps[-1] % ring.capacity]) % ring.capacity
        return Episode(
            ring.observation.nest([np.asarray(read(frames)) for read in readers]),
            ring.action.nest(ring.gather(ring.actions, steps)),
            *ring.gather([ring.reward, ring.terminated, ring.truncated], steps),
        )

    def sample(
        self, batch_size: int, *, length: int = 1, stack: int | None = None, seed: int | None = None
    ) -> Window:
        """Windows of `length` steps that start at uniformly drawn steps and never leave an episode.

        With `stack`, each observation is that many frames, oldest first, on the axis after time.
        """
        batch_size, length = read_count(batch_size, "batch_size"), read_count(length, "length")
        depth = 1 if stack is None else read_count(stack, "stack")
        ring, rng = self._ring, np.random.default_rng(read_seed(seed))
        starts = self._starts.setdefault(depth, Starts(ring, depth))
        starts.refresh()
        if not len(starts.rows):
            kind = "" if depth == 1 else f" with {depth} frames of history"
            raise ContractError(f"the store holds no transition{kind} to sample yet.")
        path = ring.future(starts.draw(batch_size, rng), length)
        valid = path[:, 1:] != path[:, :-1]
        steps = np.maximum.accumulate(np.where(valid, path[:, :-1], 0), axis=1)
        obs = ring.gather(ring.observations, path if stack is None else ring.history(path, depth))
        reward, terminated, truncated = ring.gather(
            [ring.reward, ring.terminated, ring.truncated], steps
        )
        return Window(
            ring.observation.nest(obs),
            ring.action.nest(ring.gather(ring.actions, steps)),
            np.where(valid, reward, 0.0),
            terminated & valid,
            truncated & valid,
            valid,
        )


def _expanded(path: PathLike) -> Path:
    """Unlike `Path.expanduser`, this leaves the name of an unknown user as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def ring_of(store: Store) -> Ring:
    """The rows behind a store, for the package's own use."""
    return store._ring


def inferred_in(store: Store) -> tuple[str, ...]:
    """Which of "observation" and "action" have a space that was only inferred from the data."""
    return store._inferred
