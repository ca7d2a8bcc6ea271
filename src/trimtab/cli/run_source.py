"""What `trimtab train` and `trimtab serve` start from, and where they write."""

from pathlib import Path
from typing import Any

from trimtab.errors import ConfigError
from trimtab.jobs.folder import CHECKPOINT, CONFIG, METRICS, as_argument
from trimtab.jobs.plan import is_config_file
from trimtab.jobs.resuming import check_runs_no_code
from trimtab.jobs.saved import checkpoint_in


def source_and_flags(
    example: str,
    source: str | None,
    out: Path | None,
    weights: Path | None,
    resume: bool,
    overwrite: bool,
    allow_code: bool,
) -> tuple[str, dict[str, Any]]:
    """The id or config file, and the other arguments as keys of a config."""
    if resume and overwrite:
        raise ConfigError("--resume keeps an earlier run and --overwrite replaces it. Choose one.")
    source, out = _source_and_folder(example, source, out, resume, allow_code)
    start = weights and str(checkpoint_in(weights))
    return source, {"weights": start, "run.out": out, "run.resume": resume or None}


def _source_and_folder(
    example: str, source: str | None, out: Path | None, resume: bool, allow_code: bool
) -> tuple[str, Path | None]:
    """With --resume, a run's folder stands for both."""
    if source is None:
        if not (resume and out):
            raise ConfigError(f"say what to train on, as in `trimtab {example}`.")
        place = out
    else:
        place = Path(source)
    if place.name == CHECKPOINT or (place.name == CONFIG and place.with_name(METRICS).exists()):
        if not resume and place.name == CONFIG:
            return str(place), out
        place = place.parent
    is_run = (place.expanduser() / CONFIG).is_file()
    if not resume:
        if is_run and is_config_file(str(place)):
            raise ConfigError(
                f"{place} is a run's folder. Add --resume to go on with that run, "
                f"or give {as_argument(place / CONFIG)} to repeat it."
            )
    elif source is None or (is_run and (out is None or _same(out, place))):
        if not is_run:
            raise ConfigError(f"{place} holds no run to resume. Say what to train on.")
        if not allow_code and (source is None or Path(source).name != CONFIG):
            check_runs_no_code(place.expanduser())
        return str(place / CONFIG), place
    return str(source), out


def _same(first: Path, second: Path) -> bool:
    return first.expanduser().resolve() == second.expanduser().resolve()
