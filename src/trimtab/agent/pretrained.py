"""Brings pretrained encoders into an agent: reads their files, and checks that they fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trimtab.config.changes import changed
from trimtab.config.config import AnyConfig, Config
from trimtab.encoders import Custom, Opened, Pretrained, by_path
from trimtab.errors import ConfigError
from trimtab.files.archive import open_archive
from trimtab.learning.model import Model
from trimtab.maths.moments import Moments
from trimtab.spaces.description import parse_space
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf, Spec

KIND = "encoder"


@dataclass(frozen=True, eq=False)
class Contents:
    """What an agent takes from a pretraining file. Each leaf may have a normaliser's moments."""

    leaves: list[Leaf]
    moments: list[Moments | None]
    frame_stack: int
    weights: dict[str, Array]
    heads: dict[str, Array]


def with_pretrained(config: AnyConfig, problem: Problem | None = None) -> AnyConfig:
    """The config with its pretrained encoders read, and checked against `problem` if given."""
    opened: AnyConfig = _changed(config, _open)
    if problem is None:
        return opened
    if opened.normalize_observations == "auto":
        opened = _scaled_as_pretrained(opened, problem)
    for name, encoder, positions in _uses(opened, problem):
        if encoder.contents and (misfit := _misfit(opened, problem, name, positions)):
            raise ConfigError(f"{encoder.path} {misfit}", ("encoder", *([name] if name else [])))
    return opened


def _scaled_as_pretrained(config: AnyConfig, problem: Problem) -> AnyConfig:
    real, usual = problem.normalized(True), problem.normalized("auto")
    for _, encoder, positions in _uses(config, problem):
        seen = encoder.contents.moments if encoder.contents else []
        for position, moments in zip(positions, seen, strict=False):
            if position in real and (moments is not None) != (position in usual):
                return config.replace(normalize_observations=moments is not None)
    return config


def without_files(config: AnyConfig) -> AnyConfig:
    """A checkpoint's config. The checkpoint holds the weights, so no other file is opened."""
    embedded: AnyConfig = _changed(config, _embed)
    return embedded


def fix_statistics(config: Config, problem: Problem, model: Model) -> None:
    """An encoder must go on seeing its leaves as they were normalised in pretraining."""
    for _, encoder, positions in _uses(config, problem):
        for place, position in enumerate(positions):
            if (running := model.normalizers.leaves.get(position)) is not None:
                if encoder.contents:
                    running.use(encoder.contents.moments[place])
                running.fixed = True


def _uses(config: Config, problem: Problem) -> Iterator[tuple[str | None, Opened, list[int]]]:
    for name, encoder in by_path(config.encoder).items():
        if isinstance(encoder, Opened):
            from trimtab.nets.branches import pretrained_positions

            try:
                yield name, encoder, pretrained_positions(problem, name)
            except ConfigError as error:
                raise error.under("encoder", name or "") from None


def _changed(config: AnyConfig, change: Callable[[Pretrained], Opened]) -> Any:
    return changed(config, Pretrained, lambda x: x if isinstance(x, Opened) else change(x))


def _embed(encoder: Pretrained) -> Opened:
    if encoder.layers is None:
        raise ConfigError(
            "a checkpoint keeps the encoder that it was trained with. To change how that learns, "
            "override its `frozen` or `learning_rate` alone."
        )
    return Opened(**dict(encoder))


def _open(encoder: Pretrained) -> Opened:
    with open_archive(encoder.path, KIND) as archive:
        config, state = archive.manifest["config"], archive.manifest["state"]
        seen = archive.get(archive.manifest["inputs"])
        leaves = Spec(parse_space(seen["observation"]), "observation").leaves
        contents = Contents(
            [leaves[position] for position in seen["positions"]],
            [moments and Moments(**moments) for moments in seen["moments"]],
            config["frame_stack"],
            archive.get(state["weights"]["encoder"]),
            _heads(archive.get(state["weights"]["heads"]), seen.get("projected")),
        )
        saved = config["encoder"]
    if encoder.heads and not contents.heads:
        raise ConfigError(f"{encoder.path} has none to give. Pretrain it again.", ("heads",))
    found = {"layers": _layers(encoder, saved), "contents": contents}
    heads = True if contents.heads and encoder.heads is None else encoder.heads
    return Opened.parse(dict(encoder) | found | {"heads": heads})


def _heads(weights: dict[str, Array], projected: Mapping[str, Array] | None) -> dict[str, Array]:
    """The heads saw the projection standardised, so an agent gets it with that built in.

    A file of the first release has no such statistics, and its heads saw other latents.
    """
    if projected is None:
        return {}
    scale = projected["scale"]
    return weights | {
        "projection.weight": weights["projection.weight"] * scale,
        "projection.bias": (weights["projection.bias"] - projected["mean"]) * scale,
    }


def _layers(encoder: Pretrained, saved: Any) -> Any:
    """The file's layers. It may name code, which only the caller may ask to run."""
    if encoder.layers is not None:
        if without_code(encoder.to_data()["layers"]) != without_code(saved):
            reason = f"{encoder.path} was pretrained with others: {saved}."
            raise ConfigError(reason, ("layers",))
        return encoder.layers
    if names_code(saved):
        raise ConfigError(
            f"{encoder.path} was pretrained with a module of your own, and a file never runs "
            "code. Give the `encoder` of the pretraining again, as `layers`."
        )
    return saved


def names_code(layers: Any) -> bool:
    """Of a file's `layers`. They are parsed, so that no way of spelling a module gets past."""
    if without_code(layers) != layers:
        return True
    parsed = Pretrained(path="unread", layers=layers).layers
    return any(isinstance(item, Custom) for item in by_path(parsed).values())


def without_code(data: Any) -> Any:
    """Settings as data, less the names of users' modules, which differ from place to place."""
    if not isinstance(data, Mapping):
        return data
    left_out = ("source", "action_units") if data.get("type") == "custom" else ()
    return {key: without_code(item) for key, item in data.items() if key not in left_out}


def _misfit(config: Config, problem: Problem, name: str | None, positions: list[int]) -> str | None:
    encoder: Any = by_path(config.encoder)[name]
    contents, spec = encoder.contents, problem.observation
    if contents.frame_stack != problem.frame_stack:
        return (
            f"was pretrained with frame_stack={contents.frame_stack}, and the agent has "
            f"frame_stack={problem.frame_stack}."
        )
    leaves = [spec.leaves[position] for position in positions]
    ours = [leaf.name.removeprefix(name or "").removeprefix("/" if name else "") for leaf in leaves]
    if ours != (theirs := [leaf.name for leaf in contents.leaves]):
        return (
            f"was pretrained on {_listed(theirs)}, and is given {_listed(ours)}. Pretrain with "
            "the agent's `mask` and `critic_only`, or name its `part` of the observation."
        )
    normalized = problem.normalized(config.normalize_observations)
    for at, before, moments in zip(positions, contents.leaves, contents.moments, strict=True):
        leaf = spec.leaves[at]
        form = partial(_form, normalized=moments is not None)
        if form(leaf) != form(before):
            return (
                f"was pretrained on {before.space}, and {spec.where(leaf)} is {leaf.space}. If the "
                "data's space was only inferred, load the data with `observation_space`."
            )
        if (at in normalized) != (moments is not None):
            return (
                f"was pretrained with normalize_observations={moments is not None}, and the agent "
                f"has normalize_observations={config.normalize_observations}."
            )
    return None


def _form(leaf: Leaf, normalized: bool) -> tuple[Any, ...]:
    """All that decides the numbers which a network is given for a leaf's values."""
    if leaf.kind == "categorical":
        return leaf.kind, leaf.shape, leaf.low.tolist(), leaf.high.tolist()
    scaled = leaf.kind == "box" and leaf.dtype == np.uint8 and not normalized
    return leaf.kind, leaf.shape, leaf.dtype == bool, scaled and int(leaf.high.max(initial=1))


def _listed(names: list[str]) -> str:
    return "one array" if names == [""] else f"the leaves {', '.join(map(repr, names))}"
