"""The store as users read it: whole episodes, or sampled windows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from trimtab import machine
from trimtab.data.columns import rebuilt_space
from trimtab.data.episodes import Episode, episodes_in
from trimtab.data.formats.minari_sets import write_minari
from trimtab.data.formats.options import LogOptions
from trimtab.data.loading import load
from trimtab.data.logged import Convention, ring_from_log
from trimtab.data.ring import Ring
from trimtab.data.saved import check_unchanged, save_ring
from trimtab.data.starts import Starts
from trimtab.errors import ConfigError, ContractError
from trimtab.files.archive import PathLike, as_path
from trimtab.spaces.arguments import read_count, read_seed
from trimtab.spaces.spec import Array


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
        if not isinstance(ring, Ring):
            raise ContractError(
                "tt.Store is not made directly. Use tt.Store.load for a file, tt.Store.from_arrays "
                "for a log, or agent.store."
            )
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
        costs: Any = None,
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
            costs: Each step's cost, in the reward's row, for an agent with a `cost_limit`.
            observation_space, action_space: By default, inferred from the data.
        """
        spaces = {"observation": observation_space, "action": action_space}
        for label, space in spaces.items():
            if not isinstance(space, Space | None):
                raise ContractError(
                    f"{label}_space: expected a Gymnasium space or None, got {space!r:.80}."
                )
        log = observations, actions, rewards, terminated, truncated
        given = convention, final_observations, observation_space, action_space
        ring = ring_from_log(*log, *given, costs=costs)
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
                "rewards", "terminated", "truncated", "done", "episode", "episode_starts",
                "next_observations" and "final_observations", where it is not the usual one. A list
                of names makes a vector, and a mapping makes a Dict. "costs" has no usual name.
            decimal: The decimal mark of a CSV file whose numbers leave it in doubt.
            observation_space, action_space: Spaces, or their form in a config file. By default,
                inferred from the data.
        """
        options = LogOptions(
            convention=convention,
            columns=columns,
            decimal=decimal,
            observation_space=observation_space,
            action_space=action_space,
        )
        return cls(*load(as_path(path), options))

    def save(self, path: PathLike, *, format: Literal["trimtab", "minari"] = "trimtab") -> None:
        """Write one file, which replaces any earlier one whole, or else a new Minari folder."""
        if not isinstance(format, str) or format not in ("trimtab", "minari"):
            raise ConfigError(f'expected "trimtab" or "minari", got {format!r}.', ("format",))
        if format == "trimtab":
            save_ring(ring_of(self), self._inferred, path)
        else:
            write_minari(ring_of(self), as_path(path))

    @property
    def observation_space(self) -> Space[Any]:
        """The space of the observations, as it was declared or inferred."""
        return self._ring.observation.space

    @property
    def action_space(self) -> Space[Any]:
        """The space of the actions, as it was declared or inferred."""
        return self._ring.action.space

    def __len__(self) -> int:
        """The number of transitions held."""
        return len(ring_of(self).completed())

    def __repr__(self) -> str:
        return f"Store({len(self):,} transitions)"

    def episodes(self) -> list[Episode]:
        """Oldest first, unfinished ones too. The oldest may have lost their beginnings.

        Episodes that saw the same values of a shared leaf have one read-only array of them.
        """
        return list(episodes_in(ring_of(self)))

    def sample(
        self, batch_size: int, *, length: int = 1, stack: int | None = None, seed: int | None = None
    ) -> Window:
        """Windows of `length` steps that start at uniformly drawn steps and never leave an episode.

        With `stack`, each observation is that many frames, oldest first, on the axis after time.
        """
        batch_size, length = read_count(batch_size, "batch_size"), read_count(length, "length")
        depth = 1 if stack is None else read_count(stack, "stack")
        ring, rng = ring_of(self), np.random.default_rng(read_seed(seed))
        # Each frame also has a few indices.
        size = batch_size * (length + 1) * depth * (ring.observation.nbytes + 32)
        if size > 2**26 and size > machine.total_memory():
            raise ContractError(
                f"sample: these windows take {size // 2**30:,} GiB, which is more memory than "
                "there is. Lower batch_size, length or stack."
            )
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


def ring_of(store: Store) -> Ring:
    """The rows behind a store, for the package's own use."""
    check_unchanged(store._ring)
    return store._ring


def inferred_in(store: Store) -> tuple[str, ...]:
    """Which of "observation" and "action" have a space that was only inferred from the data."""
    return store._inferred


def bounded_actions(store: Store) -> Space[Any]:
    """Its action space. A Box that was only inferred gets the bounds of the logged values."""
    if "action" not in store._inferred:
        return store.action_space
    ring, spaces = ring_of(store), []
    columns = ring.gather(ring.actions, ring.completed())
    for leaf, values in zip(ring.action.leaves, columns, strict=True):
        spaces.append(leaf.space)
        if leaf.kind == "box" and np.isinf(leaf.low).all():
            low, high = np.asarray(values.min(axis=0)), np.asarray(values.max(axis=0))
            spaces[-1] = Box(low, high, leaf.shape, leaf.dtype.type)
    return rebuilt_space(ring.action.space, iter(spaces))


def check_scale(store: Store, wanted: Space[Any]) -> None:
    """Only a Stable-Baselines3 buffer's scaled actions are inferred to lie in [-1, 1]."""
    spaces = store.action_space, wanted
    unit = [isinstance(x, Box) and (x.low == -1).all() and (x.high == 1).all() for x in spaces]
    if "action" in store._inferred and isinstance(wanted, Box) and unit == [True, False]:
        raise ContractError(
            "the store's actions are from a Stable-Baselines3 buffer, which scales them to "
            f"[-1, 1], and the agent's are in {wanted}. Load the buffer with that action_space."
        )
