"""Everything that defines an agent, as one validated object."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from gymnasium.spaces import Dict, MultiBinary
from pydantic import Field, PlainValidator, ValidationInfo, field_validator

from trimtab.algorithms.auto import Auto
from trimtab.algorithms.base import Algorithm
from trimtab.algorithms.registry import NAMES, check_fit, find_algorithm, parse_algorithm
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.config.changes import all_of
from trimtab.config.config_file import ConfigFile
from trimtab.config.fields import (
    Device,
    LeafPath,
    LeafPaths,
    Limits,
    MaxChange,
    MaxSizes,
    OptionalLog,
    OptionalSpace,
    Scaling,
)
from trimtab.config.overrides import is_set, merge
from trimtab.config.run_settings import MAY_BE_BLANK, RunSettings
from trimtab.encoders import Custom, Encoders, Pretrained, by_path, with_files_beside
from trimtab.errors import ConfigError
from trimtab.files.archive import PathLike
from trimtab.settings import (
    ANY_CASE,
    Count,
    Deliberate,
    FileName,
    FixedByWeights,
    Free,
    Kind,
    Natural,
    Positive,
    Settings,
    as_number,
)
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.actuated import USUAL_RESIDUAL_SCALE, actuated
from trimtab.spaces.description import describe_space
from trimtab.spaces.padded import with_stand_ins
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Spec

_SCALINGS = ("normalize_observations", "normalize_rewards")


class Config(Settings):
    """The top level of a config file. Once parsed, spaces and axes are in C order."""

    algorithm: Annotated[Algorithm, PlainValidator(parse_algorithm), Deliberate] = Field(
        default_factory=Auto
    )
    order: Annotated[Literal["c", "fortran"], ANY_CASE] = "c"
    observation: Annotated[OptionalSpace, FixedByWeights] = None
    action: Annotated[OptionalSpace, FixedByWeights] = None
    seed: Natural | None = None
    encoder: Annotated[Encoders, FixedByWeights] = None
    frame_stack: Annotated[Count, FixedByWeights] = 1
    normalize_observations: Annotated[Scaling, FixedByWeights] = "auto"
    normalize_rewards: Scaling = "auto"
    mask: Annotated[LeafPath | None, FixedByWeights] = None
    critic_only: Annotated[LeafPaths, FixedByWeights] = ()
    shared: Annotated[LeafPaths, FixedByWeights] = ()
    ignore: Annotated[LeafPaths, FixedByWeights] = ()
    max_size: Annotated[MaxSizes, FixedByWeights] = None
    observation_limit: Annotated[Limits, Deliberate] = None
    reward_limit: Annotated[Positive | None, Deliberate] = None
    baseline: Annotated[LeafPath | None, FixedByWeights] = None
    residual_scale: Annotated[Annotated[Positive, Field(le=2)] | None, FixedByWeights] = None
    max_change: Annotated[MaxChange, FixedByWeights] = None
    cost_limit: Annotated[Positive | None, Deliberate] = None
    log: OptionalLog = None
    weights: FileName | None = None
    auto_update: Annotated[bool | None, Free] = None
    device: Device = None
    engine: Annotated[Literal["auto", "xla", "simd"], ANY_CASE, Free] = "auto"
    run: Annotated[RunSettings, MAY_BE_BLANK, Free] = Field(default_factory=RunSettings)

    @field_validator("encoder", mode="before")
    @classmethod
    def _follow_order(cls, value: Any, info: ValidationInfo) -> Any:
        return _in_c_order(value) if info.data.get("order") == "fortran" else value

    def problem(self) -> Problem:
        """Compile the spaces into the learner's problem, and check that the algorithm serves it."""
        if self.observation is None or self.action is None:
            missing = "observation" if self.observation is None else "action"
            raise ConfigError("this space is required, as in {shape: [3]}.", (missing,))
        observation = self.observation
        holds_mask = isinstance(observation, Dict) and "action_mask" in observation.spaces
        if self.mask == "action_mask" and not holds_mask:
            # The environment gives its mask beside the observation, and the adapters join them.
            flags = sum(ActionCode(Spec(self.action, "action")).counts)
            observation = Dict(observation=observation, action_mask=MultiBinary(flags or 1))
        problem = Problem(
            with_stand_ins(observation, self.ignore, self.max_size),
            self.action,
            centred=getattr(self.algorithm, "centre_actions", True),
            frame_stack=self.frame_stack,
            mask=self.mask,
            critic_only=self.critic_only,
            shared=self.shared,
            observation_limit=self.observation_limit,
            reward_limit=self.reward_limit,
            limits_cost=self.cost_limit is not None,
        )
        if self.baseline is None and self.residual_scale is not None:
            raise ConfigError("it has no effect without a `baseline`.", ("residual_scale",))
        if self.baseline is not None or self.max_change is not None:
            limits = self.baseline, self.residual_scale, self.max_change
            problem = actuated(problem, *limits)
        if self.cost_limit is not None and isinstance(self.algorithm, TableAlgorithm):
            reason = f"{type(self.algorithm).__name__} has a table, and this needs networks."
            raise ConfigError(reason, ("cost_limit",))
        check_fit(self.algorithm, problem)
        return problem

    def resolve(self, problem: Problem | None = None) -> Self:
        """With the defaults that follow the spaces. No network is built, and no file is opened."""
        problem = problem or self.problem()
        algorithm = self.chosen([problem]).algorithm.adapted(problem)
        rewards = self.normalize_rewards
        if getattr(algorithm, "needs_scaled_rewards", False):
            rewards = True
        elif rewards == "auto" and not (algorithm.scales_rewards and self.own_critic):
            rewards = algorithm.scales_rewards  # Otherwise it waits for the critic to be built.
        observations = self.normalize_observations
        if observations == "auto":
            # It stays "auto" only where some leaves are images and some are not, or where a module
            # may turn out to be PyTorch's.
            if isinstance(algorithm, TableAlgorithm):
                observations = False
            elif any(all_of(Custom, self)):
                pass
            elif not problem.images:
                observations = True
            elif not problem.normalized("auto"):
                observations = False
        return self.replace(
            algorithm=algorithm.with_scaled_rewards() if rewards is True else algorithm,
            observation=problem.observation.space,
            normalize_observations=observations,
            normalize_rewards=rewards,
            residual_scale=self.baseline and (self.residual_scale or USUAL_RESIDUAL_SCALE),
        )

    @property
    def own_critic(self) -> Custom | None:
        return getattr(self.algorithm, "_own_critic", None)

    def chosen(self, problems: Sequence[Problem]) -> Self:
        """With `Auto` replaced by its choice."""
        if not isinstance(auto := self.algorithm, Auto):
            return self
        encoded = any(
            not (isinstance(x, Pretrained) and (x.frozen or x.learning_rate is not None))
            for x in by_path(self.encoder).values()
        )
        algorithm = auto.within(self.run.steps).choose(problems, encoded=encoded)
        for problem in problems:
            check_fit(algorithm, problem)
        return self.replace(algorithm=algorithm)

    def following(self, saved: Mapping[str, Any], *, algorithm: bool) -> Self:
        """With the scaling that it leaves to Trimtab as a saved config has it, and so with `Auto`.

        Weights mean nothing under other choices, whatever Trimtab would choose today.
        """
        taken = {key: saved[key] for key in _SCALINGS if getattr(self, key) == "auto"}
        section = dict(saved["algorithm"])
        # Parsing an algorithm of the user's own would run code that the caller has not named.
        built_in = section["name"] in NAMES and "source" not in section
        if algorithm and built_in and isinstance(self.algorithm, Auto):
            kind = find_algorithm(section.pop("name"))
            taken["algorithm"] = self.algorithm.laid_over(kind, section)
        return self.replace(**taken)

    def to_data(self) -> dict[str, Any]:
        spaces = {"observation": self.observation, "action": self.action}
        described = {
            key: describe_space(space) for key, space in spaces.items() if space is not None
        }
        return super().to_data() | {"order": "c"} | described


AnyConfig = TypeVar("AnyConfig", bound=Config)


def _in_c_order(encoder: Any) -> Any:
    """Encoder settings whose axes are Fortran's, counted from 1, in C's terms."""
    if not isinstance(encoder, Mapping):
        return encoder
    if not isinstance(encoder.get("type"), str):
        converted = {}
        for path, branch in encoder.items():
            try:
                converted[path] = _in_c_order(branch)
            except ConfigError as error:
                raise error.under(path) from None
        return converted
    converted = dict(encoder)
    if isinstance(periodic := encoder.get("periodic"), list | tuple):
        converted["periodic"] = periodic[::-1]
    axis = str(encoder.get("channel_axis")).lower()
    if axis in ("first", "last"):
        converted["channel_axis"] = "last" if axis == "first" else "first"
    elif axis != "none":
        if not axis.isdecimal() or not int(axis):
            reason = f"with `order: fortran`, expected first, last or an axis from 1; got {axis}."
            raise ConfigError(reason, ("channel_axis",))
        converted["channel_axis"] = -as_number(axis)
    return converted


@contextmanager
def open_config(
    source: PathLike | Mapping[str, Any], overrides: Mapping[str, Any], kind: type[Kind]
) -> Iterator[Kind]:
    """A `ConfigError` from inside gets its file and line, unless an override is at fault."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise ConfigError(f"expected a config file's path, or a dict; got {source!r:.80}.")
    if isinstance(source, Mapping):
        yield kind.parse(merge(source, overrides))
        return
    file, given = ConfigFile.read(source), merge({}, overrides)
    data = with_code_beside(file.path.expanduser().parent, file.data)
    with located(file, given):
        yield kind.parse(merge(data, overrides))


@contextmanager
def located(file: ConfigFile | None, overrides: Mapping[str, Any]) -> Iterator[None]:
    """Give a mistake its line in the file, unless it is in what was laid over the file."""
    try:
        yield
    except ConfigError as error:
        if file is None or (error.path and is_set(overrides, error.path)):
            raise
        with file.located():
            raise


def with_code_beside(folder: Path, data: Any) -> Any:
    """A config's data, with each `file.py:Class` that lies in `folder` found there."""
    if isinstance(data, dict):
        keys = [key for key in ("encoder", "critic_encoder", "actor", "critic") if key in data]
        found = {key: with_files_beside(folder, data[key]) for key in keys}
        return {key: with_code_beside(folder, item) for key, item in (data | found).items()}
    file, _, name = data.rpartition(":") if isinstance(data, str) else ("", "", "")
    return f"{folder / file}:{name}" if file.endswith(".py") and (folder / file).exists() else data
