"""A Stable-Baselines3 model, read as a config whose networks are the model's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from trimtab.errors import ConfigError
from trimtab.pytorch.sources import Source
from trimtab.spaces.spec import Array

_KINDS = ("PPO", "A2C", "DQN", "SAC", "TD3", "DDPG")
Call = Callable[..., Any]


class Reading:
    """
    Attributes:
        scalings: The mean and variance of each leaf that Trimtab is to normalise, by its path.
        reward_unit: What rewards were divided by, if they were.
    """

    def __init__(self, model: Any, normalize: Any, limit: float) -> None:
        """`limit` is where Trimtab clips a normalised value."""
        ours = (x for x in type(model).__mro__ if x.__module__.startswith("stable_baselines3."))
        self._kind = next(ours, type(model)).__name__
        if self._kind not in _KINDS:
            expected = f"a Stable-Baselines3 {', '.join(_KINDS[:-1])} or {_KINDS[-1]}"
            raise ConfigError(f"from_sb3: expected {expected}; got {type(model).__name__}.")
        self.model = model
        self.normalize = normalize = normalize or model.get_vec_normalize_env()
        if normalize is not None and not hasattr(normalize, "normalize_obs"):
            raise ConfigError(f"from_sb3: expected a VecNormalize, got {type(normalize).__name__}.")
        self.space = self._space_of_the_env()
        self._leaves = dict(self.space.spaces) if isinstance(self.space, Dict) else {"": self.space}
        self.scalings: dict[str, tuple[Array, Array]] = {}
        self.reward_unit: float | None = None
        if normalize is not None and normalize.norm_obs:
            by_key = normalize.obs_rms if isinstance(self.space, Dict) else {"": normalize.obs_rms}
            self.scalings = {k: (x.mean, x.var + normalize.epsilon) for k, x in by_key.items()}
        if normalize is not None and normalize.norm_reward:
            self.reward_unit = float(np.sqrt(normalize.ret_rms.var + normalize.epsilon))
        # Trimtab scales in float64, which is better, but only all real leaves or none.
        real = {k for k, x in self._leaves.items() if isinstance(x, Box) and x.dtype != bool}
        self._in_network: dict[str, tuple[Array, Array]] = {}
        self._clipped = set(self.scalings)
        if self.scalings and (self._clipped != real or normalize.clip_obs > limit):
            self._in_network, self.scalings = self.scalings, {}

    def _space_of_the_env(self) -> Any:
        """The model has images with their channels first, whatever its environment gives."""
        env = self.model.env
        while env is not None and type(env).__name__ != "VecTransposeImage":
            env = vars(env).get("venv")
        return self.model.observation_space if env is None else env.venv.observation_space

    def config(self) -> dict[str, Any]:
        model, optimizer = self.model, self.model.policy.optimizer_kwargs
        networks = {"PPO": self._ppo, "A2C": self._on_policy, "DQN": self._dqn, "SAC": self._sac}
        algorithm = {
            "name": self._kind.lower(),
            "gamma": model.gamma,
            "learning_rate": float(model.lr_schedule(1.0)),
            "optimizer": {
                key: optimizer[key] for key in ("eps", "weight_decay") if key in optimizer
            },
        }
        return {
            "algorithm": algorithm | networks.get(self._kind, self._td3)(),
            "observation": self.space,
            "action": model.action_space,
            "seed": model.seed,
            "normalize_observations": bool(self.scalings),
            "normalize_rewards": self.reward_unit is not None,
        }

    def _source(self, module: Any, call: Call, *more: str) -> Source:
        def prepared(own: Any, obs: Any, *action: Any) -> Any:
            if isinstance(obs, dict):
                return call(own, {key: self._as_given(key, x) for key, x in obs.items()}, *action)
            return call(own, self._as_given("", obs), *action)

        return Source(
            module, f"the model's {type(module).__name__}", ("obs", *more), None, prepared
        )

    def _as_given(self, key: str, x: Any) -> Any:
        """From a leaf as Trimtab's networks get it, to one as the model's do."""
        space, theirs = self._leaves[key], self.model.observation_space
        if isinstance(space, Box) and space.dtype == np.uint8 and key not in self.scalings:
            x = x * max(int(space.high.max()), 1)
        if key in self._in_network:
            mean, variance = (torch.tensor(v, dtype=torch.float32) for v in self._in_network[key])
            x = (x - mean) / variance.sqrt()
        if key in self._clipped:
            x = x.clamp(-self.normalize.clip_obs, self.normalize.clip_obs)
        return x if space.shape == (theirs[key] if key else theirs).shape else x.permute(0, 3, 1, 2)

    def _on_policy(self) -> dict[str, Any]:
        model, policy = self.model, self.model.policy
        is_real = isinstance(model.action_space, Box)
        actor = {
            "source": partial(self._source, policy, _actor_critic),
            "action_units": is_real and not policy.squash_output,
        }
        return {
            "actor": actor,
            "shared_encoder": True,
            "state_dependent_sigma": is_real,
            "squash": bool(policy.squash_output),
            "rollout_size": model.n_steps * model.n_envs,
            "gae_lambda": model.gae_lambda,
            "normalize_advantages": model.normalize_advantage,
            "entropy_coef": model.ent_coef,
            "value_coef": model.vf_coef,
            "max_grad_norm": model.max_grad_norm,
        }

    def _ppo(self) -> dict[str, Any]:
        model = self.model
        return self._on_policy() | {
            "batch_size": min(model.batch_size, model.n_steps * model.n_envs),
            "epochs": model.n_epochs,
            "clip": float(model.clip_range(1.0)),
            "value_clip": model.clip_range_vf and float(model.clip_range_vf(1.0)),
            "target_kl": model.target_kl and 1.5 * model.target_kl,
        }

    def _off_policy(self) -> dict[str, Any]:
        model = self.model
        settings = {
            "batch_size": model.batch_size,
            "buffer_size": model.buffer_size,
            "learning_starts": model.learning_starts,
            "n_step": getattr(model, "n_steps", 1),  # Before 2.7, SB3 has no such setting.
            "tau": model.tau,
        }
        if model.train_freq.unit.value == "step":
            every, steps = model.train_freq.frequency * model.n_envs, model.gradient_steps
            settings |= {"train_every": every, "gradient_steps": steps if steps > 0 else every}
        return settings

    def _dqn(self) -> dict[str, Any]:
        model, settings = self.model, self._off_policy()
        steps = settings.get("gradient_steps", 1) * model.target_update_interval
        between = max(round(steps / settings.get("train_every", 1)), 1)
        follow = {"target_every": between} if model.tau == 1 else {"tau": model.tau / between}
        return (
            settings
            | follow
            | {
                "critic": partial(self._source, model.q_net, lambda q, obs: q(obs)),
                "double": False,
                "max_grad_norm": model.max_grad_norm,
                **({"epsilon": model.exploration_rate} if model.num_timesteps else {}),
            }
        )

    def _with_critics(self, actor: Call) -> dict[str, Any]:
        critic = self.model.critic
        each = iter(critic.q_networks)

        def next_critic() -> Source:
            parts = {"features_extractor": critic.features_extractor, "q": next(each)}
            return self._source(torch.nn.ModuleDict(parts), partial(_critic, critic), "action")

        return self._off_policy() | {
            "actor": partial(self._source, self.model.actor, actor),
            "critic": next_critic,
            "critics": len(critic.q_networks),
        }

    def _sac(self) -> dict[str, Any]:
        model, settings = self.model, self._with_critics(_gaussian_actor)
        settings["tau"] /= model.target_update_interval
        if model.ent_coef_optimizer is None:
            return settings | {"temperature": float(model.ent_coef_tensor)}
        start = float(model.log_ent_coef.detach().exp())
        return settings | {"initial_temperature": start, "target_entropy": model.target_entropy}

    def _td3(self) -> dict[str, Any]:
        model, settings = self.model, self._with_critics(_deterministic_actor)
        if model.target_policy_noise and model.target_noise_clip:
            settings["target_noise_clip"] = model.target_noise_clip
        noise = getattr(model.action_noise, "base_noise", model.action_noise)
        if (sigma := getattr(noise, "_sigma", None)) is not None:
            settings["noise_sigma"] = float(np.mean(sigma))
        return settings | {
            "policy_delay": model.policy_delay,
            "target_noise": model.target_policy_noise if model.target_noise_clip else 0.0,
        }

    def actions(self, obs: Any) -> Array:
        """The model's own greedy ones."""
        obs = obs if self.normalize is None else self.normalize.normalize_obs(obs)
        was_training = self.model.policy.training
        try:
            return np.asarray(self.model.predict(obs, deterministic=True)[0])
        finally:
            self.model.policy.set_training_mode(was_training)


def _log_sigma(distribution: Any, log_std: Any, latent: Any) -> Any:
    """Of one step's action under state-dependent exploration."""
    latent = latent if distribution.learn_features else latent.detach()
    return (latent**2 @ distribution.get_std(log_std) ** 2 + distribution.epsilon).log() / 2


def _actor_critic(policy: Any, obs: Any) -> Any:
    features, layers = policy.extract_features(obs), policy.mlp_extractor
    if policy.share_features_extractor:
        latent, judged = layers(features)
    else:
        latent, judged = layers.forward_actor(features[0]), layers.forward_critic(features[1])
    outputs, value = policy.action_net(latent), policy.value_net(judged)
    if policy.use_sde:
        return outputs, _log_sigma(policy.action_dist, policy.log_std, latent), value
    if isinstance(policy.action_space, Box):
        return outputs, policy.log_std.expand_as(outputs), value
    if type(policy.action_space).__name__ == "MultiBinary":  # A flag is a choice of two.
        outputs = torch.stack([torch.zeros_like(outputs), outputs], -1)
    return outputs, value


def _gaussian_actor(actor: Any, obs: Any) -> Any:
    mean, log_std, more = actor.get_action_dist_params(obs)
    return mean, _log_sigma(actor.action_dist, log_std, more["latent_sde"]) if more else log_std


def _deterministic_actor(actor: Any, obs: Any) -> Any:
    """Without its last tanh, which is the algorithm's to apply."""
    return actor.mu[:-1](actor.extract_features(obs, actor.features_extractor))


def _critic(whole: Any, own: Any, obs: Any, action: Any) -> Any:
    features = whole.extract_features(obs, own["features_extractor"])
    return own["q"](torch.cat([features, action], 1))
