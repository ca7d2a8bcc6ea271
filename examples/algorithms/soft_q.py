"""Soft Q-learning (Haarnoja et al., 2017) for one Discrete action: an off-policy algorithm.

Where DQN takes the best next value, this takes a soft maximum, and it explores by the same softmax.

    trimtab train CartPole-v1 --algo soft_q.py:SoftQ
"""

import jax
import jax.numpy as jnp

from trimtab.extend import Loss, OffPolicy, Part, Scheduled


class SoftQ(OffPolicy):
    actions = "discrete"
    masks = True

    temperature: Scheduled = 0.1

    def parts(self, build):
        return {"q": Part(build.network(build.choices[0], gain=0.1), acts=True, target=True)}

    def action_values(self, nets, obs):
        return nets["q"](obs)

    def act(self, nets, obs, explore, context):
        q = only_legal(nets["q"](obs), obs)
        if explore:  # The best of these is a draw from softmax(q / temperature).
            q += context.now["temperature"] * context.random.gumbel(q.shape)
        return q.argmax(axis=-1, keepdims=True)

    def loss(self, nets, batch, context):
        temperature = context.now["temperature"]
        next_q = only_legal(context.targets["q"](batch.next_obs), batch.next_obs)
        next_value = temperature * jax.nn.logsumexp(next_q / temperature, axis=-1)
        q = jnp.take_along_axis(nets["q"](batch.obs), batch.action.astype(int), axis=-1)[:, 0]
        error = batch.reward + batch.discount * next_value - q
        return Loss(error**2 / 2, metrics={"q": q}, error=error)


def only_legal(q, obs):
    return q if obs.legal is None else jnp.where(obs.legal, q, -1e9)
