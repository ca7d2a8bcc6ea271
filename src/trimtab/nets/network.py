"""The one shape of network that every algorithm uses, and its builder."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab import encoders as settings
from trimtab.errors import ConfigError, ContractError
from trimtab.maths.random import Random
from trimtab.nets.branches import EncoderBuilder
from trimtab.nets.custom import ModuleBuilder, UserModule
from trimtab.nets.encoders import Encoder
from trimtab.nets.imported import ImportedModule, Slot
from trimtab.nets.inputs import Observation
from trimtab.nets.layers import Dense, Hidden
from trimtab.nets.memory import Core
from trimtab.nets.packing import Packing, nodes_of
from trimtab.spaces.problem import Problem

Module = TypeVar("Module", bound=eqx.Module)


class Memory(NamedTuple):
    """The states of all of an algorithm's cores before each step, side by side.

    With `restart`, the last leading axis is time: see `Core`.
    """

    state: Array
    restart: Array | None = None


class Network(eqx.Module):
    """Encoder, recurrent core, hidden layers, linear output. Or a user's module for all four.

    `extra` joins the features after the core: an action to judge, or another network's output.
    """

    encoder: Encoder
    core: Core | None
    hidden: Hidden
    output: Dense | None
    own: UserModule | ImportedModule | None = None
    extra_size: int = eqx.field(static=True, default=0)

    @property
    def size(self) -> int:
        if self.own is not None:
            return self.own.size
        return self.hidden.size if self.output is None else len(self.output.bias)

    def __call__(
        self,
        obs: Observation,
        extra: Array | None = None,
        random: Random | None = None,
        memory: Memory | None = None,
    ) -> Array:
        """`random` turns dropout on. A network with a core needs `memory`."""
        if self.own is not None:
            return self.own(obs, random, extra)
        features = [self.encoder(obs, random)]
        if self.core is not None:
            assert memory is not None
            # The present bypasses the core, which then has only the past to learn.
            features.append(self.core(features[0], *memory)[0])
        if extra is not None:
            features.append(extra)
        return self.head(jnp.concatenate(features, axis=-1), random)

    def encode(self, obs: Observation, random: Random | None) -> tuple[Array, Array]:
        """The encoder's features, and the latent: the encoder's own, or the last hidden layer."""
        if self.own is not None or self.core is not None or self.extra_size:
            reason = "it has `memory` or `extra`, or is a module of your own"
            raise ContractError(f"this network cannot be run in two halves, since {reason}.")
        features = self.encoder.finish(latent := self.encoder.latent(obs, random))
        return features, latent if self.has_encoder_latent else self.hidden(features)

    @property
    def has_encoder_latent(self) -> bool:
        return self.encoder.convolution is not None or self.encoder.has_heads

    def head(self, features: Array, random: Random | None) -> Array:
        hidden = self.hidden(features, random)
        return hidden if self.output is None else self.output(hidden)


def networks_in(tree: Any) -> list[Network]:
    return nodes_of(Network, tree)


Role = Literal["actor", "critic", "critic_only", "nothing"]


class Builder:
    """Builds networks whose input widths follow from the problem."""

    def __init__(
        self, problem: Problem, encoder: settings.Encoders, rng: np.random.Generator
    ) -> None:
        self.problem = problem
        self.rng = rng
        self.memory_size = 0
        """The width of the states of all cores so far."""
        self._modules = ModuleBuilder(rng)
        self._encoders = EncoderBuilder(problem, encoder, rng)

    def review(self) -> None:
        """Call this once all networks are built."""
        self._encoders.review()

    def pretrained(self, encoder: Encoder, name: str, module: Module) -> Module:
        """`module` with that head of a pretrained encoder, as far as its units go."""
        if not encoder.has_heads:
            return module
        packing = Packing(module)
        weights = packing.to_names(packing.pack(module))
        for path, ours in weights.items():
            if (theirs := self._encoders.heads.get(f"{name}.{path}")) is not None:
                both = tuple(map(slice, np.minimum(ours.shape, theirs.shape)))
                ours[both] = theirs[both]
        filled: Module = packing.unpack(packing.from_names(weights))
        return filled

    def network(
        self,
        sees: Role,
        hidden: Sequence[int],
        activation: str,
        outputs: int | None,
        *,
        gain: float = 1.0,
        extra: int = 0,
        core: tuple[str, int] | None = None,
        layer_norm: bool = False,
        normalized: bool = False,
        dropout: float = 0.0,
        own: tuple[str, settings.Custom | None] = ("", None),
        gives_log_sigma: bool = False,
    ) -> Network:
        """`outputs` None ends at the last hidden layer. `own` is a setting's name and value."""
        problem, rng = self.problem, self.rng
        positions = {
            "actor": problem.actor_inputs,
            "critic": problem.critic_inputs,
            "critic_only": tuple(sorted(problem.critic_only)),
            "nothing": (),
        }[sees]
        if (custom := own[1]) is not None:
            try:
                _check_own_network(problem, sees, recurrent=core is not None)
                root = problem.actor_root if sees == "actor" else ()
                slot = Slot(
                    problem, own[0], tuple(positions), root, outputs, extra, gives_log_sigma
                )
                module = self._modules.build(custom, slot)
            except ConfigError as error:
                raise error.under("algorithm", own[0]) from error.__cause__
            if isinstance(module, ImportedModule):
                problem.unscaled |= set(positions)
            no_encoder, no_layers = self._encoders.build(()), Hidden(0, (), activation, rng)
            return Network(no_encoder, None, no_layers, None, module, extra)
        encoder = self._encoders.build(positions)
        width, recurrent = encoder.size + extra, None
        if core is not None:
            recurrent = Core(core[0], encoder.size, core[1], rng, self.memory_size)
            width, self.memory_size = width + recurrent.size, recurrent.stop
        layer_norm |= normalized
        layers = Hidden(width, hidden, activation, rng, layer_norm=layer_norm, dropout=dropout)
        if layers.layers and width == encoder.size and not normalized:
            first = self.pretrained(encoder, "projection", layers.layers[0])
            layers = eqx.tree_at(lambda x: x.layers[0], layers, first)
        layers = layers.normalized(rng) if normalized else layers
        if problem.corrects and sees in ("actor", "nothing"):
            gain = 0.0  # So the first policy is the controller itself.
        output = None if outputs is None else Dense(layers.size, outputs, gain, rng)
        return Network(encoder, recurrent, layers, output, extra_size=extra)


def _check_own_network(problem: Problem, sees: Role, *, recurrent: bool) -> None:
    if recurrent:
        raise ConfigError("a whole network of your own cannot have `memory`. Use `encoder`.")
    if problem.limits_change:
        reason = "with `max_change` the networks must see the previous action, and yours cannot."
    elif problem.corrects and sees == "actor":
        reason = "with a `baseline` the actor must start from no correction, and yours may not."
    else:
        return
    raise ConfigError(f"{reason} Give your module as the `encoder`.")
