"""When a run logs and when it saves, whether its loop is the command's or a host's."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from trimtab.config.run_settings import RunSettings
from trimtab.runs.progress import report_interval

# Open MPI kills its ranks a second after it has asked them to stop, which is too soon to finish a
# slow step and save. So a run saves after each such step, as far as a tenth of its time allows.
SLOW_SECONDS, _SAVING_SHARE, _FREE_SAVING_SECONDS = 0.5, 0.1, 2
# Unless the user chose the interval, a large store is saved more rarely than usual.
_WORK_PER_SAVE = 20
_ROW_STEPS_IF_ENDLESS = 1000
_NEVER = 2**63


def next_multiple(steps: int, every: int | None) -> int:
    """The first multiple of `every` after `steps`. Without `every`, one that no run reaches."""
    return (steps // every + 1) * every if every else _NEVER


class Due:
    """Is told of each row and checkpoint, and says when the next ones are due.

    Args:
        steps: Where the run now stands.
        usual_seconds: The time between checkpoints, where `run` does not say.

    Attributes:
        row_at, save_at: The steps at which the next row and the next checkpoint are due.
    """

    def __init__(self, run: RunSettings, steps: int, usual_seconds: float) -> None:
        self._run, self._usual_seconds = run, usual_seconds
        default = report_interval(run.steps) if run.steps else _ROW_STEPS_IF_ENDLESS
        self._row_steps = run.report_every or default
        self._start, self._saving_seconds = perf_counter(), 0.0
        self.logged(steps)
        self._saved(steps, 0)

    def begin_step(self) -> None:
        """The time until now was not a step's."""
        self._step_began = perf_counter()

    def saves_by_the_clock(self) -> bool:
        """Ask after every step. The answer may differ from rank to rank."""
        began, self._step_began = self._step_began, (now := perf_counter())
        if now > self._deadline:
            return True
        allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (now - self._start)
        return now - began > SLOW_SECONDS and self._saving_seconds < allowed

    def logged(self, steps: int) -> None:
        """Every row that was due by `steps` is written."""
        self.row_at = next_multiple(steps, self._row_steps)
        self.begin_step()

    @contextmanager
    def saving(self, steps: int) -> Iterator[None]:
        """Times a checkpoint."""
        start = perf_counter()
        yield
        self._saved(steps, perf_counter() - start)

    def _saved(self, steps: int, seconds: float) -> None:
        self.save_at = next_multiple(steps, self._run.checkpoint_every)
        self._saving_seconds += seconds
        usual = max(self._usual_seconds, _WORK_PER_SAVE * seconds)
        self._deadline = perf_counter() + (self._run.checkpoint_seconds or usual)
        self.begin_step()
