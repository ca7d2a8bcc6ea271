"""How a leaf of the observation enters a network. Without one of these, it is flattened.

Axes count within the leaf's own shape, without leading axes. The frames of a stack, and the real
and imaginary parts of a complex leaf, become channels.
"""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from trimtab.errors import ConfigError
from trimtab.schedules import Scheduled
from trimtab.settings import (
    ANY_CASE,
    ONE_OR_MORE,
    Count,
    Deliberate,
    FileName,
    FixedByRun,
    FixedByWeights,
    Integer,
    Settings,
    Widths,
    as_file_name,
    parse_tagged,
    plain,
)

__all__ = ["MLP", "Conv", "Custom", "Nature", "Pretrained", "Residual", "SiteMLP"]

Activation = Annotated[Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"], ANY_CASE]


def _named_axis(value: Any) -> Any:
    named = {"first": 0, "last": -1, "none": None}
    return named.get(value.lower(), value) if isinstance(value, str) else value


def _one_or_more_flags(value: Any) -> Any:
    return (value,) if isinstance(value, bool | int | str) else value


_TORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".ts", ".jit")
ChannelAxis = Annotated[Integer | None, BeforeValidator(_named_axis)]
Flags = Annotated[tuple[bool, ...], BeforeValidator(_one_or_more_flags), Field(min_length=1)]


class _Encoder(Settings):
    """The base of every encoder's settings.

    Attributes:
        type: Its name in a config file.
    """

    type: str


class _OfGrid(_Encoder):
    """The base of the encoders of one leaf that is a grid.

    Attributes:
        channel_axis: The axis that holds the channels: a number, "first" or "last". None means
            that every axis is spatial.
    """

    channel_axis: ChannelAxis

    def _check_one_or_each(self, name: str, count: int, things: str) -> None:
        if len(getattr(self, name)) not in (1, count):
            reason = f"expected one size, or one for each of the {count} {things}."
            raise ConfigError(reason, (name,))


class MLP(_Encoder):
    """Flatten the leaf, and pass it through layers of its own.

    Attributes:
        hidden: The width of each layer.
        activation: The function that follows each layer.
    """

    type: Literal["mlp"] = "mlp"
    hidden: Widths = (64,)
    activation: Activation = "relu"


class Conv(_OfGrid):
    """Convolutions over the leaf's one, two or three other axes, then one dense layer.

    Attributes:
        channels: The width of each layer.
        kernel: The size of the kernel: one for all layers, or one for each.
        stride: The step between a kernel's positions: one for all layers, or one for each.
        padding: "same" pads with zeros, and "valid" does not pad.
        periodic: Wrap around instead of padding: one flag, or one for each spatial axis.
        pool: "mean" averages over the grid, where "flatten" keeps positions.
        features: The width of the dense layer. None leaves it out.
        activation: The function that follows each layer.
    """

    type: Literal["conv"] = "conv"
    channels: Annotated[Widths, Field(min_length=1)] = (16, 32)
    kernel: Widths = (3,)
    stride: Widths = (1,)
    padding: Annotated[Literal["same", "valid"], ANY_CASE] = "same"
    periodic: Flags = (False,)
    pool: Annotated[Literal["flatten", "mean"], ANY_CASE] = "flatten"
    features: Count | None = 128
    activation: Activation = "relu"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name in ("kernel", "stride"):
            self._check_one_or_each(name, len(self.channels), "layers")
        if self.padding == "valid" and all(self.periodic):
            raise ConfigError("it has no effect when every axis is periodic.", ("padding",))
        return self


class Nature(_OfGrid):
    """The network of Mnih et al. (2015), for images of 36 × 36 or more: a `Conv` of set sizes.

    Attributes:
        features: The width of the dense layer. None leaves it out.
    """

    type: Literal["nature"] = "nature"
    features: Count | None = 512

    def as_conv(self) -> Conv:
        return Conv(
            channel_axis=self.channel_axis,
            channels=(32, 64, 64),
            kernel=(8, 4, 3),
            stride=(4, 2, 1),
            padding="valid",
            features=self.features,
        )


class Residual(_OfGrid):
    """Groups of inverted residual blocks, then one dense layer. The defaults are SGI's.

    Attributes:
        channels: The width of each group.
        stride: The stride of each group's first block: one for all groups, or one for each.
        blocks: The blocks in a group.
        expansion: How many times a block widens its input.
        periodic: Wrap around instead of padding: one flag, or one for each spatial axis.
        features: The width of the dense layer. None leaves it out.
    """

    type: Literal["residual"] = "residual"
    channels: Annotated[Widths, Field(min_length=1)] = (32, 64, 64)
    stride: Widths = (3, 2, 2)
    blocks: Count = 3
    expansion: Count = 2
    periodic: Flags = (False,)
    features: Count | None = 512

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        self._check_one_or_each("stride", len(self.channels), "groups")
        return self


class SiteMLP(_OfGrid):
    """One MLP applied to the channels at every site of a grid, then averaged over the sites.

    Attributes:
        hidden: The width of each layer.
        activation: The function that follows each layer.
    """

    type: Literal["site_mlp"] = "site_mlp"
    hidden: Annotated[tuple[Count, ...], ONE_OR_MORE, Field(min_length=1)] = (64, 64)
    activation: Activation = "relu"


class Custom(_Encoder):
    """A user's own PyTorch or Equinox module, as an encoder, an actor or a critic.

    Attributes:
        source: `"file.py:Class"`, `"package.module:Class"`, or a TorchScript or `torch.export`
            file; or, from Python, a class, a function that builds the module, or a built module.
        arguments: Keyword arguments for building it. It also gets those of `key`,
            `observation_space`, `action_space` and `outputs` that it names.
        action_units: A PyTorch actor gives, and a PyTorch critic takes, actions in their own units
            and not scaled to [-1, 1].
    """

    type: Literal["custom"] = "custom"
    source: Annotated[Any, BeforeValidator(as_file_name), Deliberate]
    arguments: dict[str, Any] = Field(default_factory=dict)
    action_units: Annotated[bool, FixedByWeights] = False

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        named = isinstance(self.source, str) and all(self.source.rpartition(":")[::2])
        if not (named or is_torch_file(self.source) or callable(self.source)):
            expected = (
                f"a module, 'file.py:Class', or a file ending in {', '.join(_TORCH_SUFFIXES)}"
            )
            raise ConfigError(f"expected {expected}; got {self.source!r:.200}.", ("source",))
        return self

    def to_data(self) -> dict[str, Any]:
        """`source` is None for an object that no other process could find by name."""
        data = {name: plain(getattr(self, name)) for name in Custom.model_fields}
        return data | {"source": _name_of(self.source)}


class Imported(Custom):
    """A `Custom` within an agent. If it is a PyTorch module, it has `graphs` by their signatures.

    Once it `is_stored`, the graphs stand for it, and its `source` is only a label.
    """

    graphs: Any = Field(repr=False)
    is_stored: bool = False

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        return self


def is_torch_file(value: Any) -> bool:
    return isinstance(name := as_file_name(value), str) and name.lower().endswith(_TORCH_SUFFIXES)


def _name_of(source: Any) -> str | None:
    if is_torch_file(source):
        return str(Path(source).expanduser().resolve())
    if isinstance(source, str):
        place, _, name = source.rpartition(":")
        return f"{Path(place).expanduser().resolve()}:{name}" if place.endswith(".py") else source
    if not (inspect.isclass(source) or inspect.isfunction(source)) or "<" in source.__qualname__:
        return None
    return f"{source.__module__}:{source.__qualname__}"


def _parse_layers(value: Any) -> Any:
    layers = _parse_encoders(value)
    if any(isinstance(item, Pretrained) for item in by_path(layers).values()):
        raise ConfigError("a pretrained encoder cannot hold another.")
    return layers


class Pretrained(_Encoder):
    """An encoder that `tt.pretrain` saved. An agent copies it, and never needs the file again.

    Attributes:
        path: The file that holds it.
        frozen: Keep its weights as they are.
        learning_rate: Its own rate, a number or a schedule. None is that of its network, or the
            `encoder_learning_rate` that `Auto` picks.
        heads: Also take what pretraining learned on top of it, where that fits: the first hidden
            layer, and self-prediction's weights. None takes them if the file has them.
        layers: What it is made of. That is read from the file, but for modules of your own.
    """

    type: Literal["pretrained"] = "pretrained"
    path: Annotated[FileName, FixedByRun]
    frozen: Annotated[bool, Deliberate] = False
    learning_rate: Annotated[Scheduled | None, Deliberate] = None
    heads: bool | None = None
    layers: Annotated[Any, PlainValidator(_parse_layers)] = None

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if self.frozen and self.learning_rate:
            raise ConfigError("it has no effect on a `frozen` encoder.", ("learning_rate",))
        return self

    def to_data(self) -> dict[str, Any]:
        return super().to_data() | {"path": str(Path(self.path).expanduser().absolute())}


class Opened(Pretrained):
    """A `Pretrained` whose `layers` are known, so that it can be built.

    `contents` holds the file's `weights`. It is None if a checkpoint will supply them.
    """

    contents: Any = Field(default=None, repr=False)

    def to_data(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_data().items() if key != "contents"}


LeafEncoder = MLP | Conv | Nature | Residual | SiteMLP | Custom | Pretrained
_KINDS: dict[str, type[LeafEncoder]] = {
    kind.model_fields["type"].default: kind for kind in get_args(LeafEncoder)
}


def _is_code(value: Any) -> bool:
    return callable(value) or is_torch_file(value) or (isinstance(value, str) and ":" in value)


def _is_file(value: Any) -> bool:
    is_path = isinstance(value, os.PathLike) and not is_torch_file(value)
    return is_path or (isinstance(value, str) and value.endswith(".tt"))


def _is_one(section: Mapping[Any, Any]) -> bool:
    """Whether it is one encoder's settings, and not encoders by path."""
    kind = section.get("type")
    return isinstance(kind, str) and not _is_code(kind)


def _parse_one(value: Any) -> LeafEncoder:
    if isinstance(value, LeafEncoder):
        return value
    if _is_file(value):
        return Pretrained(path=value)
    if isinstance(value, Mapping) and _is_file(value.get("type")):
        # An override, such as `encoder.frozen`, that was laid over a bare file name.
        value = {**value, "type": "pretrained", "path": value["type"]}
    return Custom(source=value) if _is_code(value) else parse_tagged(value, _KINDS)


def _parse_encoders(value: Any) -> LeafEncoder | dict[str, LeafEncoder] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or _is_one(value):
        return _parse_one(value)
    parsed = {}
    for path, item in value.items():
        try:
            parsed[str(path)] = _parse_one(item)
        except ConfigError as error:
            raise error.under(path) from None
    return parsed


def by_path(encoder: LeafEncoder | dict[str, LeafEncoder] | None) -> dict[str | None, LeafEncoder]:
    """Each encoder by the path that it covers. None is the whole observation."""
    if isinstance(encoder, dict):
        return dict(encoder.items())
    return {} if encoder is None else {None: encoder}


def with_files_beside(folder: Path, data: Any) -> Any:
    """A config's network, with each of its files that lies in `folder` found there."""

    def found(path: Any) -> Any:
        return str(folder / path) if isinstance(path, str) and (folder / path).is_file() else path

    if is_torch_file(data):
        return found(data)
    if not isinstance(data, dict):
        return {"type": "pretrained", "path": found(data)} if _is_file(data) else data
    if _is_one(data) or ("source" in data and "arguments" in data):
        beside = {key: found(data[key]) for key in ("path", "source") if key in data}
        layers = {"layers": with_files_beside(folder, data["layers"])} if "layers" in data else {}
        return data | beside | layers
    return {key: with_files_beside(folder, item) for key, item in data.items()}


def _parse_custom(value: Any) -> Custom | None:
    if value is None or isinstance(value, Custom):
        return value
    return Custom.parse(value) if isinstance(value, Mapping) else Custom(source=value)


Encoders = Annotated[LeafEncoder | dict[str, LeafEncoder] | None, PlainValidator(_parse_encoders)]
"""One encoder for the whole observation, or one for each of some paths in it."""
OwnNetwork = Annotated[Custom | None, PlainValidator(_parse_custom)]
