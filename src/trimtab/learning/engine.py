"""What runs an algorithm's `Programs`. tests/engines holds every engine to this contract."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.learning.guidance import Guide
from trimtab.learning.model import ActBuffers, Block, Chooser, Decision
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.programs import Programs
from trimtab.spaces.spec import Array, Leaves

if TYPE_CHECKING:
    from trimtab.learning.simulator import Simulator, World

Now = Mapping[str, float]
"""The present value of each scheduled setting."""


class Tally(NamedTuple):
    """What came of some gradient steps."""

    taken: int
    """The optimiser's steps, which are fewer than the minibatches if those are accumulated."""
    skipped: int
    """The minibatches whose loss or gradients were not finite."""
    streak: int
    """How many of those came in a row at the end."""
    sums: list[float]
    """For each of the engine's `metric_names`, its weighted sum and then its weight."""
    errors: Array | None = None
    """Each sample's TD error, if they were asked for."""


class Collector(ABC):
    """Explores and steps an environment of pure functions, without a return to Python."""

    step_bytes: int
    """What one step of all copies takes in a block."""
    reads: frozenset[str]
    """The scheduled settings that exploring may depend on."""

    @abstractmethod
    def __call__(
        self,
        world: "World",
        stacks: Leaves,
        carry: Array,
        now: Array,
        room: int,
        rng: np.random.Generator,
    ) -> tuple["World", Block]:
        """`now` has a row for each step: the scheduled settings, then `warm_up`.

        `room` is the most steps that any call will have.
        """


class Engine(ABC):
    """Built from programs and their first weights. From then on it alone holds the weights, the
    targets and the optimisers, and only NumPy arrays go in and out.

    `obs` is a flat batch of the networks' inputs. A gradient step replaces the engine's attributes,
    or notes what it overwrites, so that `trimtab.undo` can take it back.
    """

    name: str
    programs: Programs
    prefers_single_steps = False
    """Whether `update` is quicker on one minibatch at a time."""

    @abstractmethod
    def act(
        self, obs: Any, carry: Array, mode: Mode, now: Now, rng: np.random.Generator, steady: bool
    ) -> Decision:
        """As `Model.act`. An output that is not finite is refused, and `rng` is left unmoved."""

    def bind_act(self, mode: Mode, buffers: ActBuffers, normalizers: Normalizers) -> Chooser | None:
        """A quicker `act` on the same arrays again and again, if the engine has one."""
        return None

    @abstractmethod
    def ask(self, question: Question, obs: Any, carry: Array, *code: Array) -> tuple[Array, Array]:
        """The answer in the networks' own units, and the new carry."""

    @abstractmethod
    def update(
        self, batches: Any, count: int, now: Now, turn: int, rng: np.random.Generator, errors: bool
    ) -> Tally:
        """Step on the first `count` of stacked minibatches, or of `Rows`.

        `turn` counts the finite minibatches so far, and decides what is due.
        """

    @abstractmethod
    def guide(self, guide: Guide) -> None:
        """Take later gradient steps with `programs.guided(guide)`. New anchors are the weights."""

    @abstractmethod
    def gradients(
        self, batch: Any, now: Now, turn: int, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        """One minibatch's sums as one array for the ranks to add up, and its TD errors."""

    @abstractmethod
    def apply(self, summed: Array, now: Now, turn: int) -> Tally:
        """The rest of the step that `gradients` began."""

    @property
    @abstractmethod
    def metric_names(self) -> tuple[str, ...]:
        """Known once a gradient step has run."""

    @abstractmethod
    def measure(self, batch: Any, now: Now, rng: np.random.Generator) -> Any:
        """`Programs.measure`."""

    def collector(
        self, simulator: "Simulator", width: int, normalizers: Normalizers
    ) -> Collector | None:
        """None if the environment must be stepped from Python."""
        return None

    @abstractmethod
    def weights(self) -> dict[str, Any]:
        """Copies, by part and path, as checkpoints hold them."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The same of all else that training changes: targets, optimisers and averages."""

    @abstractmethod
    def restore(self, weights: Mapping[str, Any], state: Mapping[str, Any] | None = None) -> None:
        """What `state` lacks starts afresh. Raises ValueError if the weights do not fit."""

    @abstractmethod
    def frozen(self) -> Self:
        """A copy that training never changes, with only the parts that act."""
