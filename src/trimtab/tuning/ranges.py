"""Which settings are searched, and over what."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from trimtab.algorithms.base import Algorithm
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.config.config_file import parse_value
from trimtab.config.overrides import is_set
from trimtab.errors import ConfigError
from trimtab.schedules import Schedule


class Between(NamedTuple):
    """Whole numbers if both ends are. Evenly in the logarithm if they are a factor of 10 apart."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"

    @property
    def digits(self) -> int:
        """The significant ones that a draw keeps: more where the ends are close."""
        size = max(abs(self.low), abs(self.high))
        return 3 + max(int(math.log10(size / (self.high - self.low))), 0)


Range = Between | list[Any]

_DISCOUNTS = [0.9, 0.95, 0.98, 0.99, 0.995]
_TABLES: dict[str, Range] = {
    "learning_rate": Between(0.01, 1.0),
    "gamma": _DISCOUNTS,
    "epsilon": Between(0.01, 0.5),
    "c": Between(0.1, 10.0),
    "prior_sigma": Between(0.1, 10.0),
    "noise_sigma": Between(0.1, 10.0),
}
_NETWORKS: dict[str, Range] = {"learning_rate": Between(1e-4, 1e-2), "gamma": _DISCOUNTS}
_OFF_POLICY: dict[str, Range] = {
    "batch_size": [64, 128, 256],
    "tau": Between(0.003, 0.2),
    "n_step": [1, 3, 5, 10],
    "dueling": [False, True],
    "layer_norm": [False, True],
    "noise_sigma": Between(0.03, 0.5),
}
_ON_POLICY: dict[str, Range] = {
    "gae_lambda": [0.8, 0.9, 0.95, 1.0],
    "entropy_coef": Between(1e-4, 0.05),
}
_OWN: dict[str, dict[str, Range]] = {
    "ppo": {"rollout_size": [256, 512, 1024, 2048], "epochs": [4, 10, 20], "clip": [0.1, 0.2, 0.3]},
    "a2c": {"rollout_size": [16, 32, 64, 128]},
    "nsac": {"n_step": [1, 3], "tau": Between(0.01, 0.2)},
}


def ranges_for(algorithm: Algorithm, fixed: Mapping[str, Any], streams: int) -> dict[str, Range]:
    """By dotted key. Settings that the caller has `fixed`, or that would be refused, are left."""
    if isinstance(algorithm, TableAlgorithm):
        usual = _TABLES
    else:
        usual = _NETWORKS | (_OFF_POLICY if algorithm.off_policy else _ON_POLICY)
    ranges = {}
    for name, values in (usual | _OWN.get(algorithm.name, {})).items():
        # The sizes that suit many streams follow from their number.
        follows = streams > 1 and name in algorithm.sized
        if name in type(algorithm).model_fields and not (
            follows or is_set(fixed, ("algorithm", name))
        ):
            with suppress(ConfigError):
                for value in values:
                    algorithm.replace(**{name: value})
                ranges[f"algorithm.{name}"] = values
    return ranges


def parse_ranges(pairs: Sequence[str]) -> dict[str, Range]:
    """From `KEY=LOW..HIGH` and `KEY=[A, B, ...]`."""
    ranges: dict[str, Range] = {}
    for pair in pairs:
        key, _, text = (part.strip() for part in pair.partition("="))
        is_list = text.startswith("[")
        values = parse_value(text) if is_list else [parse_value(x) for x in text.split("..") if x]
        numbers = len(values) == 2 and all(
            type(x) in (int, float) and math.isfinite(x) for x in values
        )
        if not (key and values and (is_list or (numbers and values[0] < values[1]))):
            raise ConfigError(f"--search takes KEY=LOW..HIGH or KEY=[A,B,...], got {pair!r}.")
        ranges[key] = values if is_list else Between(*values)
    return ranges


def suggested(trial: Any, ranges: Mapping[str, Range], algorithm: Algorithm) -> dict[str, Any]:
    """Overrides, from one of Optuna's trials. A schedule keeps its shape, from a new start."""
    overrides: dict[str, Any] = {}
    for key, values in ranges.items():
        if not isinstance(values, Between):  # By place, since Optuna stores only plain values.
            overrides[key] = values[trial.suggest_categorical(key, list(range(len(values))))]
            continue
        is_wide = 0 < 10 * values.low <= values.high
        if all(isinstance(end, int) for end in values):
            overrides[key] = trial.suggest_int(key, *values, log=is_wide)
            continue
        drawn = _rounded(trial.suggest_float(key, *values, log=is_wide), values.digits)
        overrides[key] = value = min(max(drawn, values.low), values.high)
        usual = getattr(algorithm, key.removeprefix("algorithm."), None)
        if isinstance(usual, Schedule) and (data := usual.to_data()).get("start"):
            ends = {
                end: _rounded(data[end] * value / data["start"], values.digits)
                for end in ("start", "end")
                if end in data
            }
            overrides[key] = data | ends
    return overrides


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
