"""Recurrent cores, which carry a state from step to step."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.errors import ConfigError
from trimtab.nets.layers import Dense


class Core(eqx.Module):
    """A GRU (Cho et al., 2014) or an LSTM, whose state is its output and then its cell."""

    from_input: Dense
    from_state: Dense
    kind: str = eqx.field(static=True)
    size: int = eqx.field(static=True)
    start: int = eqx.field(static=True)
    """Where its state lies among those of all of an algorithm's cores."""

    def __init__(
        self, kind: str, inputs: int, size: int, rng: np.random.Generator, start: int = 0
    ) -> None:
        if (gates := {"gru": 3, "lstm": 4}.get(kind)) is None:
            raise ConfigError(f"expected 'gru' or 'lstm', got {kind!r}.", ("algorithm", "memory"))
        self.from_input = Dense(inputs, gates * size, np.sqrt(gates * size / max(inputs, 1)), rng)
        self.from_state = Dense(size, gates * size, 1.0, rng)
        self.kind, self.size, self.start = kind, size, start

    @property
    def stop(self) -> int:
        return self.start + self.size * (2 if self.kind == "lstm" else 1)

    def __call__(self, x: Array, state: Array, restart: Array | None) -> tuple[Array, Array]:
        """Outputs and new states: of one step, or with `restart`, of `[batch, time]` steps.

        In a sequence `state` holds the state stored before each step. It replaces the running
        one wherever `restart` is true, as it is at each episode's start.
        """
        drive, state = self.from_input(x), state[..., self.start : self.stop]
        if restart is None:
            state = self._step(drive, state)
            return state[..., : self.size], state

        def advance(running: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            drive, stored, restart = now
            running = self._step(drive, jnp.where(restart[:, None], stored, running))
            return running, running

        by_time = (drive.swapaxes(0, 1), state.swapaxes(0, 1), restart.T)
        states = jax.lax.scan(advance, state[:, 0], by_time)[1].swapaxes(0, 1)
        return states[..., : self.size], states

    def _step(self, drive: Array, state: Array) -> Array:
        output = state[..., : self.size]
        recalled = self.from_state(output)
        # The + 1 starts a core out remembering (Jozefowicz et al., 2015).
        if self.kind == "gru":
            reset, keep, _ = jnp.split(drive + recalled, 3, axis=-1)
            last = (..., slice(2 * self.size, None))
            candidate = jnp.tanh(drive[last] + jax.nn.sigmoid(reset) * recalled[last])
            return candidate + jax.nn.sigmoid(keep + 1) * (output - candidate)
        write, keep, candidate, read = jnp.split(drive + recalled, 4, axis=-1)
        cell = jax.nn.sigmoid(keep + 1) * state[..., self.size :]
        cell = cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        return jnp.concatenate([jax.nn.sigmoid(read) * jnp.tanh(cell), cell], axis=-1)
