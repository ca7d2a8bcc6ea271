"""The actor of NSAC and IQL."""

import equinox as eqx

from trimtab.algorithms.interface import Builder, Network, Observation
from trimtab.maths.soft_policy import SoftPolicy, outputs_for
from trimtab.spaces.actions import ActionCode


class SoftActor(eqx.Module):
    network: Network
    code: ActionCode = eqx.field(static=True)
    first_sigma: float = eqx.field(static=True)

    @classmethod
    def build(cls, build: Builder, first_sigma: float) -> "SoftActor":
        code = build.problem.code
        return cls(build.network(outputs_for(code), gain=0.01, normalized=True), code, first_sigma)

    def __call__(self, obs: Observation) -> SoftPolicy:
        return SoftPolicy(self.code, self.network(obs), obs.legal, self.first_sigma)

    def projected(self) -> "SoftActor":
        return SoftActor(self.network.projected(), self.code, self.first_sigma)


def projected(networks: tuple[Network, ...]) -> tuple[Network, ...]:
    return tuple(network.projected() for network in networks)
