"""Everything that defines a pretraining run, but its data."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from trimtab.algorithms.sgi import SGI
from trimtab.config.fields import Device, LeafPath, Scaling
from trimtab.encoders import MLP, Encoders, Pretrained, by_path
from trimtab.errors import ConfigError
from trimtab.settings import ONE_OR_MORE, Count, Free, Natural, NonNegative, Settings

_USUAL_ENCODER = MLP(hidden=(128, 128))


class PretrainConfig(Settings):
    """The arguments of `tt.pretrain`, and the keys of `trimtab pretrain`'s config file."""

    updates: Annotated[Count, Free] = 10_000
    sgi: Annotated[SGI, BeforeValidator(lambda value: SGI.parse(value or {}))] = SGI()
    encoder: Encoders = None
    part: LeafPath | None = None
    frame_stack: Count = 1
    normalize_observations: Scaling = "auto"
    mask: LeafPath | None = None
    critic_only: Annotated[tuple[LeafPath, ...], ONE_OR_MORE] = ()
    held_out: Annotated[NonNegative, Field(lt=1)] = 0.05
    every: Annotated[Count, Free] = 1000
    seed: Natural | None = None
    device: Device = None

    @field_validator("encoder")
    @classmethod
    def _check_encoder(cls, encoder: Any) -> Any:
        if any(isinstance(item, Pretrained) for item in by_path(encoder).values()):
            raise ConfigError("it is pretrained already. To train it further, resume its file.")
        return encoder

    @property
    def layers(self) -> Any:
        return _USUAL_ENCODER if self.encoder is None else self.encoder
