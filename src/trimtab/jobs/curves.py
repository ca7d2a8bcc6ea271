"""Find runs, tell which are seeds of one another, and average each such group into a curve."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.algorithms.registry import NAMES
from trimtab.config.changes import mark_of, value_text
from trimtab.config.config import Config
from trimtab.config.config_file import ConfigFile
from trimtab.config.run_settings import RunSettings
from trimtab.errors import ConfigError, TrimtabError, reason_of, suggest, warn
from trimtab.jobs.folder import CONFIG, EVALUATIONS, METRICS, SEED, as_file_name
from trimtab.jobs.metrics_log import Row, read_metrics
from trimtab.settings import Free
from trimtab.spaces.spec import Array

EVALUATION = "evaluation"

_DEEPEST, _MOST_POINTS, _MOST_SETTINGS_IN_A_LABEL = 3, 2000, 3
_ALGORITHM_TITLES = {
    "epsilon_greedy": "ε-greedy",
    "expected_sarsa": "Expected SARSA",
    "gradient_bandit": "Gradient bandit",
    "lin_ucb": "LinUCB",
    "linear_thompson": "Linear Thompson sampling",
    "pdqn": "P-DQN",
    "q_learning": "Q-learning",
    "thompson": "Thompson sampling",
}
# A host that is started again in one folder numbers its log.
_TABLE = re.compile(rf"{Path(METRICS).stem}(-\d+)?\.csv")


@dataclass(frozen=True)
class Run:
    table: Path
    config: dict[str, Any]
    """Empty for a host's log, and for a table that was named on its own."""

    @property
    def place(self) -> Path:
        """What the user knows it by."""
        return self.table.parent if self.table.name == METRICS else self.table.with_suffix("")

    @property
    def is_seed(self) -> bool:
        return re.fullmatch(SEED.format(r"\d+"), self.place.name) is not None

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that its seeds share, by dotted key."""
        found = {"algorithm.source": None}
        found |= {f"algorithm.{key}": x for key, x in self.config["algorithm"].items()}
        for key, value in self.config.items():
            if key not in ("algorithm", "seed") and mark_of(Config, key) is not Free:
                found[key] = value
        run = self.config["run"].items()
        return found | {f"run.{k}": x for k, x in run if mark_of(RunSettings, k, Free) is not Free}

    def apart_from(self, other: "Run") -> dict[str, Any]:
        """Its settings that differ. One that only one run has comes from another release."""
        theirs = other.recipe
        return {key: value for key, value in self.recipe.items() if theirs.get(key, value) != value}

    def resembles(self, other: "Run") -> bool:
        if self.config and other.config:
            return not self.apart_from(other)
        return self.is_seed and other.is_seed and self.place.parent == other.place.parent


@dataclass(frozen=True)
class Curve:
    label: str
    runs: int
    legend: str
    x: Array
    mean: Array
    low: Array
    high: Array


def find_groups(paths: Sequence[Path]) -> list[list[Run]]:
    """The runs in or under `paths`, with those that differ only in their seed together."""
    groups: list[list[Run]] = []
    for table in dict.fromkeys(t for path in paths for t in _tables(path.expanduser())):
        run = Run(table, _config_beside(table))
        group = next((group for group in groups if group[0].resembles(run)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
    return groups


def _tables(path: Path) -> list[Path]:
    if not path.exists():
        raise ConfigError(f"{path}: there is no such folder or file.")
    if path.suffix == ".tt" or path.name == CONFIG:
        path = path.parent
    if path.is_file():
        return [Path(os.path.abspath(path))]  # noqa: PTH100 (a link keeps its own name)
    tables = (t for depth in range(_DEEPEST + 1) for t in path.glob("*/" * depth + "*.csv"))
    found = [table for table in tables if _TABLE.fullmatch(table.name)]
    if not found:
        raise ConfigError(f"{path} holds no run: there is no {METRICS} in or under it.")
    return sorted((Path(os.path.abspath(table)) for table in found), key=_natural)  # noqa: PTH100


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path.with_suffix("")))


def _config_beside(table: Path) -> dict[str, Any]:
    with suppress(ConfigError):
        config = ConfigFile.read(table.with_name(CONFIG)).data if table.name == METRICS else {}
        if all(isinstance(config.get(key), dict) for key in ("algorithm", "run")):
            return config
    return {}


def title_of(algorithm: str | None, env_id: str | None) -> str:
    """An algorithm as a paper writes it, and a user's file without its folders."""
    name, env = algorithm or "", env_id or ""
    name = _ALGORITHM_TITLES.get(name, name.upper() if name in NAMES else name)
    return " on ".join(filter(None, [name, Path(env).name if ".py:" in env else env]))


def title_for(groups: Sequence[Sequence[Run]]) -> str:
    """What all the runs have in common."""

    def common(section: str, key: str) -> str | None:
        values = {str(group[0].config.get(section, {}).get(key) or "") for group in groups}
        return values.pop() if len(values) == 1 else None

    return title_of(common("algorithm", "name"), common("run", "env"))


def labels_for(groups: Sequence[Sequence[Run]]) -> list[str]:
    """The folder's name if the user chose it, and else the settings that set the group apart."""
    places = [_place(group) for group in groups]
    labels = [
        _settings_label(group[0], [other[0] for other in groups]) or place.name
        for group, place in zip(groups, places, strict=True)
    ]
    for depth in range(1, max(len(place.parts) for place in places) + 1):
        labels = [
            "/".join(place.parts[-depth:]) if labels.count(label) > 1 else label
            for label, place in zip(labels, places, strict=True)
        ]
    return labels


def _home(run: Run) -> Path:
    return run.place.parent if run.is_seed else run.place


def _place(group: Sequence[Run]) -> Path:
    first, homes = _home(group[0]), {str(_home(run)) for run in group}
    if len(homes) == 1:
        return first
    # As in wide-1 and wide-2, or wide_seed1 and wide_seed2, or wide/1 and wide/2.
    stems = {re.sub(r"[\W_]*((?<![a-z])s|seed)?[\W_]*\d+$", "", home) for home in homes}
    return Path(stems.pop()) if len(stems) == 1 else first


def _settings_label(run: Run, others: Sequence[Run]) -> str | None:
    if not run.config:
        return None
    env, algorithm = str(run.config["run"].get("env")), str(run.config["algorithm"].get("name"))
    stem = as_file_name(f"{env.rpartition(':')[2]}-{algorithm}")
    if not re.fullmatch(rf"{re.escape(stem)}-\d+", _home(run).name):
        return None
    apart = [run.apart_from(other) for other in others if other.config]
    title = title_of(algorithm, env if any("run.env" in keys for keys in apart) else None)
    alike = [keys for keys in apart if not keys.keys() & {"run.env", "algorithm.name"}]
    settings = {key.rpartition(".")[2]: value for keys in alike for key, value in keys.items()}
    if len(settings) > _MOST_SETTINGS_IN_A_LABEL:
        return None
    return " ".join([title, *(f"{key}={value_text(value)}" for key, value in settings.items())])


def column(rows: Sequence[Row], *names: str) -> Array:
    """These columns, of the rows that have a number in all of them."""
    table = np.array([[row.get(name, np.nan) for name in names] for row in rows])
    table = table.reshape(-1, len(names))
    return np.asarray(table[np.isfinite(table).all(axis=1)].T)


def curves_for(
    groups: Sequence[Sequence[Run]],
    labels: Sequence[str],
    *,
    x: str = "steps",
    metric: str = "return_mean",
    smooth: int = 1,
    band: str = "range",
) -> list[Curve]:
    """A curve for each group that has the metric."""
    curves, without = [], []
    known: dict[str, None] = {}
    for group, label in zip(groups, labels, strict=True):
        lines, seeds = [], set()
        for run in group:
            rows = read_rows(run.table)
            known |= dict.fromkeys(name for row in rows[-1:] for name in row)
            if (line := _line(run, rows, x, metric)).size:
                lines.append((line[0], _smoothed(line[1], smooth)))
                seeds.add(run.config.get("seed", run.table))
            else:
                without.append(run.place.name)
        if lines:
            noun = "seeds" if len(seeds) == len(lines) else "runs"
            legend = f"{label} ({len(lines)} {noun})" if len(lines) > 1 else label
            curves.append(Curve(label, len(lines), legend, *_averaged(lines, band)))
    if not curves:
        raise ConfigError(_nothing_to_draw(x, metric, list(known)))
    if without:
        warn(f"there is no {metric} yet in {', '.join(without)}.")
    return curves


def read_rows(table: Path) -> list[Row]:
    try:
        return read_metrics(table)
    except OSError as error:
        raise TrimtabError(f"cannot read {table}: {reason_of(error)}.") from None


def rows_if_any(table: Path) -> list[Row]:
    return read_rows(table) if table.exists() else []


def _line(run: Run, rows: Sequence[Row], x: str, metric: str) -> Array:
    if metric != EVALUATION:
        return column(rows, x, metric)
    steps, returns = column(rows_if_any(run.table.with_name(EVALUATIONS)), "steps", "return_mean")
    if x != "steps":
        known = column(rows, "steps", x)
        steps = np.interp(steps, *known) if known.size else steps[:0]
    return np.array([steps, returns[: len(steps)]])


def _nothing_to_draw(x: str, metric: str, known: list[str]) -> str:
    if metric == EVALUATION:
        return "these runs were not evaluated as they trained. Train with --eval-every N."
    for flag, name in (("--x", x), ("--metric", metric)):
        if known and name not in known:
            return f"{flag}: the runs have no {name!r}. {suggest(name, [*known, EVALUATION])}"
    cause = " No episode has ended." * metric.startswith(("return_", "length_"))
    return f"the runs have no value of {metric} yet.{cause}"


def _smoothed(values: Array, width: int) -> Array:
    """The mean of each value and those before it, `width` in all."""
    window = np.ones(min(width, len(values)))
    sums, counts = (np.convolve(v, window)[: len(values)] for v in (values, np.ones_like(values)))
    return np.asarray(sums / counts)


def _averaged(lines: Sequence[tuple[Array, Array]], band: str) -> tuple[Array, ...]:
    """At each point, over the runs that have come that far."""
    x = np.unique(np.concatenate([own for own, _ in lines]))
    if len(lines) > 1 and len(x) > _MOST_POINTS:
        x = x[np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int)]
    values = np.array([np.interp(x, *line, left=np.nan, right=np.nan) for line in lines])
    mean = np.nanmean(values, axis=0)
    if band == "range":
        return x, mean, np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    spread = np.nanstd(values, axis=0)
    return x, mean, mean - spread, mean + spread
