"""Tuned settings for known environments.

`<environment id>/<name>.yaml` is a config file, and `name` is what `--algo` takes. It is usually
the algorithm's name, but need not be: the file says which algorithm it sets up.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.config.config_file import ConfigFile
from trimtab.settings import as_number

_FOLDER = Path(__file__).parent
# The keys of a schedule that count transitions.
DURATIONS = ("steps", "every", "milestones")


def preset_names(env_id: str) -> list[str]:
    return sorted(path.stem for path in (_FOLDER / env_id).glob("*.yaml"))


def load_preset(env_id: str, name: str, steps: int | None = None) -> dict[str, Any] | None:
    """A preset's config, with its schedules stretched to fit a run of `steps`."""
    if name not in preset_names(env_id):
        return None
    data = ConfigFile.read(_FOLDER / env_id / f"{name}.yaml").data
    if steps is not None:
        data["algorithm"] = _stretched(data["algorithm"], steps / as_number(data["run"]["steps"]))
    return data


def _stretched(settings: Any, factor: float) -> Any:
    if not isinstance(settings, Mapping):
        return settings
    durations = DURATIONS if "type" in settings else ()
    return {
        key: _scaled(value, factor) if key in durations else _stretched(value, factor)
        for key, value in settings.items()
    }


def _scaled(duration: Any, factor: float) -> Any:
    if isinstance(duration, list):
        return [_scaled(item, factor) for item in duration]
    return max(1, round(as_number(duration) * factor))
