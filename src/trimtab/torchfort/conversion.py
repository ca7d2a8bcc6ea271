"""From a TorchFort file to a config, with a note on each key that does not go across as it is."""

import textwrap
from os import PathLike
from typing import Any, NamedTuple

from trimtab.config.config import Config
from trimtab.config.config_file import ConfigFile, dump_config
from trimtab.errors import ConfigError
from trimtab.files.text import printable
from trimtab.torchfort import keys
from trimtab.torchfort.models import Models, Sizes, actor_critic, policy_and_critic
from trimtab.torchfort.noise import NOISES, noise_settings
from trimtab.torchfort.optimizers import Clock, Optimization
from trimtab.torchfort.source import Block, Note, Source, Topic, tidy

_ALGORITHMS: dict[str, type[keys.Algorithm]] = {
    "ddpg": keys.OffPolicy,
    "td3": keys.TD3,
    "sac": keys.SAC,
    "ppo": keys.PPO,
}
_BUFFERS: dict[str, type[keys.Replay]] = {"uniform": keys.Replay, "prioritized": keys.Prioritized}
_PREFACE = """\
Converted from TorchFort. Its files hold no array shapes, so `observation` and `action` are flat. \
If yours are not, declare their shapes, with `order: fortran` for Fortran."""


class Loop(NamedTuple):
    """What TorchFort leaves to the solver's code, and so is not in the file."""

    ranks: int = 1
    train_every: int | None = None
    epochs: int | None = None
    observation_size: int | None = None
    action_size: int | None = None


class Conversion(NamedTuple):
    """A Trimtab config as plain data, and a note on each key that changed or was dropped."""

    config: dict[str, Any]
    notes: list[Note]

    def text(self) -> str:
        """YAML, with the notes after it as comments."""
        parts = [_comment(_PREFACE), dump_config(self.config)]
        for topic in Topic:
            if notes := [note for note in self.notes if note.topic is topic]:
                lines = [_comment(f"{n.key} (line {n.line}): {n.text}", "- ") for n in notes]
                parts.append("".join([_comment(f"{topic.value}:"), *lines]))
        return "\n".join(parts)

    def warnings(self) -> str:
        """What must be put right before the config is used, as comments."""
        return "".join(_comment(f"warning: {note.text}") for note in self.notes if note.is_warning)

    def summary(self) -> str:
        """For someone who sends `text` to a file, and so does not see it."""
        lines = []
        for topic in (Topic.SIZES, Topic.DROPPED):
            if names := dict.fromkeys(note.key for note in self.notes if note.topic is topic):
                lines.append(_comment(f"{topic.value}: {', '.join(names)}."))
        return "".join(lines) + _comment("The comments at the config's end explain what differs.")


def _comment(text: str, bullet: str = "") -> str:
    first, rest = f"# {bullet}", f"# {' ' * len(bullet)}"
    wrapper = textwrap.TextWrapper(100, first, rest, break_long_words=False, break_on_hyphens=False)
    # A key is the file's own text, and must not break out of the comment.
    return wrapper.fill(printable(text)) + "\n"


def convert(path: str | PathLike[str], loop: Loop) -> Conversion:
    """Convert the TorchFort config at `path`, for a solver that calls it as `loop` says."""
    file = ConfigFile.read(path)
    source = Source(file)
    with file.located():
        if not source.has("algorithm") and "model" in file.data:
            reason = (
                "this is for supervised learning, and Trimtab does reinforcement learning only."
            )
            raise ConfigError(reason, ("model",))
        config = _Converter(source, loop).config()
    Config.parse(config).problem()
    return Conversion(config, sorted(source.notes, key=lambda note: note.line))


class _Converter:
    def __init__(self, source: Source, loop: Loop) -> None:
        self._source, self._loop = source, loop
        self._stated = Sizes(loop.observation_size, loop.action_size)
        self._algorithm = source.block("algorithm", _ALGORITHMS)
        self._optimization = Optimization(source)
        self._settings: dict[str, Any] = {"name": self._algorithm.type}
        # TorchFort scales nothing unless it is told to.
        self._options: dict[str, Any] = {
            "normalize_observations": False,
            "normalize_rewards": False,
        }

    def config(self) -> dict[str, Any]:
        algorithm, given = self._algorithm, self._algorithm.keys
        self._settings["gamma"] = given.gamma
        self._settings["batch_size"] = self._over_ranks(algorithm, "batch_size")
        self._settings |= self._optimization.settings()
        if given.normalize_states:
            self._options["normalize_observations"] = True
            algorithm.differs("normalize_states", "Values are clipped to 10 standard deviations.")
        if isinstance(given, keys.OffPolicy):
            actor, models, clock = self._off_policy(given)
        else:
            assert isinstance(given, keys.PPO)
            actor, models, clock = self._on_policy(given)
        self._general(clock)
        self._source.drop_the_rest(algorithm.type.upper())
        low, high = actor.keys.a_low, actor.keys.a_high
        return {
            "algorithm": self._settings | models.settings,
            "observation": {"shape": [models.sizes.state]},
            "action": {"shape": [models.sizes.action], "low": low, "high": high},
            **({"encoder": models.encoder} if models.encoder else {}),
            **self._options,
        }

    def _over_ranks(self, block: Block[Any], key: str) -> int:
        ranks = self._loop.ranks
        if ranks > 1:
            block.differs(key, f"It now counts over all ranks, so it is multiplied by {ranks}.")
        elif key == "batch_size":
            block.differs(key, "This and the buffer's sizes now count over all ranks: see --ranks.")
        total: int = getattr(block.keys, key) * ranks
        return total

    def _actor(self, kinds: Any) -> Block[Any]:
        actor: Block[keys.Bounds] = self._source.block("actor", kinds)
        if actor.keys.a_low >= actor.keys.a_high:
            raise ConfigError(f"must be below a_high, {actor.keys.a_high:g}.", actor.at("a_low"))
        return actor

    def _off_policy(self, given: keys.OffPolicy) -> tuple[Block[keys.Bounds], Models, Clock]:
        algorithm, settings = self._algorithm, self._settings
        if self._loop.epochs:
            raise ConfigError("--epochs is for ppo. Use --train-every.", algorithm.at("type"))
        settings |= {"tau": tidy(1 - given.rho), "n_step": given.nstep}
        if given.nstep > 1 and "mean" in given.nstep_reward_reduction:
            algorithm.drop("nstep_reward_reduction", "An n-step return is the discounted sum.")
        elif given.nstep > 1:
            how = "A window that reaches an episode's end is kept, and its sum stops there."
            algorithm.differs("nstep_reward_reduction", how)
        if given.normalize_rewards:
            self._normalize_rewards("normalize_rewards")
        clock, lag = self._replay(), 1
        if isinstance(given, keys.TD3):
            lag = given.policy_lag
            settings |= {"critics": given.num_critics, "policy_delay": lag}
        settings["learning_rate"] = self._optimization.rate(
            "policy_lr_scheduler", clock.slower(lag)
        )
        critic_rate = self._optimization.rate("critic_lr_scheduler", clock)
        if critic_rate != settings["learning_rate"]:
            settings["critic_learning_rate"] = critic_rate
        if isinstance(given, keys.SAC):
            actor = self._actor(keys.Bounds)
            settings |= {"critics": given.num_critics} | self._temperature(given)
        else:
            actor = self._actor(NOISES)
            settings |= noise_settings(actor)
        return actor, policy_and_critic(self._source, algorithm.type, self._stated), clock

    def _replay(self) -> Clock:
        buffer = self._source.block("replay_buffer", _BUFFERS)
        given, streams = buffer.keys, buffer.keys.n_envs * self._loop.ranks
        clock = Clock(self._over_ranks(buffer, "min_size"), self._loop.train_every or streams)
        self._settings |= {
            "buffer_size": self._over_ranks(buffer, "max_size"),
            "learning_starts": clock.start,
            "train_every": clock.pace,
        }
        if clock.start:
            buffer.differs("min_size", "Until then, `act` draws uniformly between the bounds.")
        buffer.differs(
            "n_envs" if buffer.has("n_envs") else "type",
            "Streams follow from the arrays that you pass. Your loop's pace is now `train_every`, "
            f"the transitions for each update. It is taken as {clock.pace:,}: see --train-every.",
        )
        if isinstance(given, keys.Prioritized):
            beta = {"start": given.beta0, "end": given.beta_max}
            self._settings |= {
                "prioritized": True,
                "priority_alpha": given.alpha,
                "priority_beta": {"type": "linear", **beta, "steps": clock.after(given.beta_steps)},
            }
            buffer.differs("type", "Priorities use the errors of all critics, not just the first.")
            buffer.differs("beta_steps", f"It counts transitions: {clock.pace:,} for each update.")
        return clock

    def _temperature(self, given: keys.SAC) -> dict[str, Any]:
        source, learned = self._source, self._source.has("alpha_optimizer")
        why = "The temperature is learned with the policy's optimiser and learning rate."
        source.drop_block("alpha_optimizer", why)
        source.drop_block("alpha_lr_scheduler", why if learned else "It needs an alpha_optimizer.")
        if not learned:
            if self._algorithm.has("target_entropy"):
                self._algorithm.drop("target_entropy", "It needs an alpha_optimizer.")
            return {"temperature": given.alpha}
        # Both libraries default to minus the action's size.
        target = {"target_entropy": given.target_entropy} if given.target_entropy <= 0 else {}
        return {"initial_temperature": given.alpha or 0.01} | target

    def _on_policy(self, given: keys.PPO) -> tuple[Block[keys.Bounds], Models, Clock]:
        algorithm, settings, epochs = self._algorithm, self._settings, self._loop.epochs or 4
        if self._loop.train_every:
            raise ConfigError("--train-every is not for ppo. Use --epochs.", algorithm.at("type"))
        buffer = self._source.block("rollout_buffer", {"gae_lambda": keys.Rollout})
        actor = self._actor(dict.fromkeys(("gaussian_ac", "squashed_gaussian_ac"), keys.Bounds))
        clock = Clock(0, settings["batch_size"] / epochs)
        settings |= {
            "rollout_size": self._over_ranks(buffer, "size"),
            "epochs": epochs,
            "learning_rate": self._optimization.rate("lr_scheduler", clock),
            "gae_lambda": given.gae_lambda,
            "clip": given.epsilon,
            "entropy_coef": given.entropy_loss_coefficient,
            "value_coef": given.value_loss_coefficient,
            "normalize_advantages": given.normalize_advantage,
            "squash": actor.type.startswith("squashed"),
        }
        buffer.differs("size", f"Each rollout gets {epochs} passes, and is dropped: see --epochs.")
        if buffer.has("n_envs"):
            buffer.drop("n_envs", "Streams follow from the arrays that you pass.")
        if (actor.keys.a_low, actor.keys.a_high) != (-1, 1) and not settings["squash"]:
            actor.differs("type", "The Gaussian is over actions scaled to [-1, 1].")
        if given.clip_q > 0:
            settings["value_clip"] = given.clip_q
            algorithm.differs(
                "clip_q",
                "The value loss is the larger of the clipped and the plain squared error. "
                "TorchFort takes the clipped one alone.",
            )
        if given.max_grad_norm > 0:
            settings["max_grad_norm"] = given.max_grad_norm
            algorithm.differs("max_grad_norm", "The limit holds for each network on its own.")
        if given.target_kl_divergence > 0:
            settings["target_kl"] = tidy(1.5 * given.target_kl_divergence)
            algorithm.differs(
                "target_kl_divergence",
                "A pass whose mean KL is over 1.5 times this is the rollout's last. "
                "TorchFort skips single minibatches.",
            )
        if given.normalize_returns:
            self._normalize_rewards("normalize_returns")
        return actor, actor_critic(self._source, self._stated, squash=settings["squash"]), clock

    def _normalize_rewards(self, key: str) -> None:
        self._options["normalize_rewards"] = True
        how = "Rewards are divided by the root mean square of the discounted return."
        self._algorithm.differs(key, how)

    def _general(self, clock: Clock) -> None:
        general = self._source.flat(("general",), keys.General)
        frequency = general.keys.report_frequency
        if general.keys.enable_wandb_hook:
            every = {"report_every": clock.span(frequency)} if frequency else {}
            self._options["run"] = {"out": "logs", **every}
            general.differs("enable_wandb_hook", "Metrics go to logs/metrics.csv.")
            if frequency:
                general.differs("report_frequency", "It counts transitions between the log's rows.")
        elif frequency:
            general.drop("report_frequency", "Nothing is printed. For a log, set `run.out`.")
        if general.has("verbose"):
            general.drop("verbose", "`agent.config` gives the settings.")
        if general.has("enable_cuda_graphs"):
            general.drop("enable_cuda_graphs", "Every update is compiled, on any device.")
