"""Algorithms of a user's own, as the first release's guide has them. Stored files name these."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from trimtab.extend import Loss, OffPolicy, OnPolicy, Part


class TwinQ(OffPolicy):
    actions = "discrete"

    def parts(self, build):
        twins = tuple(build.network(build.choices[0]) for _ in range(2))
        return {"twins": Part(twins, acts=True, target=True)}

    def value(self, nets, obs):
        return sum(q(obs) for q in nets["twins"]).max(axis=-1) / 2

    def act(self, nets, obs, explore, context):
        q = sum(q(obs) for q in nets["twins"])
        return (q + explore * context.random.gumbel(q.shape)).argmax(axis=-1, keepdims=True)

    def loss(self, nets, batch, context):
        target = batch.reward + batch.discount * self.value(context.targets, batch.next_obs)
        action = batch.action.astype(int)
        taken = [jnp.take_along_axis(q(batch.obs), action, axis=-1)[:, 0] for q in nets["twins"]]
        return Loss(sum((q - target) ** 2 for q in taken))


class PlainGradient(OnPolicy):
    def parts(self, build):
        actor = {"mean": build.network(build.reals), "log_sigma": np.zeros(build.reals)}
        return {"actor": Part(actor, acts=True), "critic": Part(build.network(1, critic=True))}

    def value(self, nets, obs):
        return nets["critic"](obs)[:, 0]

    def act(self, nets, obs, explore, context):
        mean, sigma = nets["actor"]["mean"](obs), jnp.exp(nets["actor"]["log_sigma"])
        action = mean + explore * sigma * context.random.normal(mean.shape)
        return action, norm.logpdf(action, mean, sigma).sum(axis=-1)

    def loss(self, nets, batch, context):
        mean, sigma = nets["actor"]["mean"](batch.obs), jnp.exp(nets["actor"]["log_sigma"])
        log_probability = norm.logpdf(batch.action, mean, sigma).sum(axis=-1)
        error = self.value(nets, batch.obs) - batch.target
        return Loss(error**2 - log_probability * batch.advantage)
