"""Layer sizes: the hidden ones become settings, and the outer ones become the spaces."""

import math
from typing import Any, NamedTuple

from trimtab.encoders import is_torch_file
from trimtab.settings import Settings
from trimtab.torchfort import keys
from trimtab.torchfort.source import Block, Source


class Sizes(NamedTuple):
    """How many values a state and an action have. None where that is not known."""

    state: int | None
    action: int | None


class Models(NamedTuple):
    sizes: Sizes
    settings: dict[str, Any]
    encoder: dict[str, Any] | None = None


def policy_and_critic(source: Source, algorithm: str, stated: Sizes) -> Models:
    kinds: dict[str, type[Settings]] = {"torchscript": keys.TorchScript}
    native = {"sacmlp": keys.SACMLP} if algorithm == "sac" else {"mlp": keys.MLP}
    policy = source.block("policy_model", kinds | native)
    # Before `criticmlp` existed, a critic was an `mlp`.
    critic = source.block("critic_model", kinds | {"criticmlp": keys.Layered, "mlp": keys.MLP})
    sizes, hidden = stated, {}
    settings: dict[str, Any] = {}
    for name, block in [("actor", policy), ("critic", critic)]:
        if isinstance(block.keys, keys.Layered):
            hidden[name] = list(block.keys.layer_sizes[1:-1])
        else:
            # SAC's policy gives a mean for tanh, and all other networks deal in the action itself.
            settings |= _script(block, name, action_units=(algorithm, name) != ("sac", "actor"))
        if isinstance(block.keys, keys.MLP) and not block.keys.flatten_non_batch_dims:
            block.drop("flatten_non_batch_dims", "Leading axes need no setting: any may come.")
    if isinstance(policy.keys, keys.Layered):
        layers = policy.keys.layer_sizes
        sizes = Sizes(
            _outer(policy, "layer_sizes", "starts", layers[0], stated.state),
            _outer(policy, "layer_sizes", "ends", layers[-1], stated.action),
        )
        if policy.keys.dropout:
            policy.drop("dropout", "Trimtab has dropout in critics only.")
    if isinstance(policy.keys, keys.MLP):
        policy.differs("type", "The policy ends in tanh, scaled to the bounds, and is not clipped.")
    if isinstance(policy.keys, keys.SACMLP):
        settings |= _sigma_of_sac(policy, policy.keys)
    if isinstance(critic.keys, keys.Layered):
        sizes = _check_critic(critic, critic.keys.layer_sizes, sizes)
        settings |= {"dropout": critic.keys.dropout} if critic.keys.dropout else {}
    if hidden:
        settings["hidden"] = _one_hidden(
            critic, "layer_sizes", hidden.get("actor"), hidden.get("critic")
        )
    return Models(_or_placeholders(policy, sizes), settings)


def _sigma_of_sac(policy: Block[Settings], given: keys.SACMLP) -> dict[str, Any]:
    if not given.state_dependent_sigma:
        return {"state_dependent_sigma": False, "initial_sigma": math.exp(given.log_sigma_init)}
    if given.log_sigma_init:
        policy.drop("log_sigma_init", "TorchFort makes no use of it while σ depends on the state.")
    return {}


def actor_critic(source: Source, stated: Sizes, *, squash: bool) -> Models:
    kinds: dict[str, type[Settings]] = {
        "actorcriticmlp": keys.ActorCriticMLP,
        "torchscript": keys.TorchScript,
    }
    block = source.block("actor_critic_model", kinds)
    if not isinstance(given := block.keys, keys.ActorCriticMLP):
        whole = _script(block, "actor", action_units=not squash)
        both = {"shared_encoder": True, "state_dependent_sigma": True} if whole else {}
        return Models(_or_placeholders(block, stated), whole | both)
    (state, *encoder), (*actor, action) = given.encoder_layer_sizes, given.actor_layer_sizes
    *value, outputs = given.value_layer_sizes
    sizes = Sizes(
        _outer(block, "encoder_layer_sizes", "starts", state, stated.state),
        _outer(block, "actor_layer_sizes", "ends", action, stated.action),
    )
    _check_one_output(block, "value_layer_sizes", outputs)
    if not actor:
        block.explain("actor_layer_sizes", "TorchFort needs a hidden layer here; Trimtab does not.")
    settings: dict[str, Any] = {
        "hidden": _one_hidden(block, "value_layer_sizes", actor, value),
        "activation": "tanh",
        "shared_encoder": bool(encoder),
    }
    if encoder and settings["hidden"]:
        block.differs("value_layer_sizes", "The two heads share their hidden layers too.")
    if given.dropout:
        block.drop("dropout", "Trimtab's PPO has no dropout.")
    if given.state_dependent_sigma:
        settings["state_dependent_sigma"] = True
    if given.log_sigma_init:
        settings["initial_sigma"] = math.exp(given.log_sigma_init)
        block.differs("log_sigma_init", "It now takes effect. TorchFort reads it and uses 0.")
    layers = {"type": "mlp", "hidden": encoder, "activation": "relu"}
    return Models(sizes, settings, layers if encoder else None)


def _script(block: Block[Any], role: str, *, action_units: bool) -> dict[str, Any]:
    """The file is not opened here, since that can run code."""
    if not is_torch_file(name := block.keys.filename):
        cure = f"Rename it to end in .pt, and give it as `algorithm.{role}`."
        block.drop("filename", f"Its suffix is not one of PyTorch's, so an MLP stands in. {cure}")
        return {}
    if role == "critic":
        how = "One critic starts from the file's weights, and each other from a shuffle of them."
        block.differs("filename", f"{how} TorchFort draws them afresh.")
    return {role: {"source": name, "action_units": action_units}}


def _outer(block: Block[Settings], key: str, end: str, size: int, stated: int | None) -> int:
    """The size at one end of a policy, unless the caller has stated another."""
    if stated not in (None, size):
        what = "state" if end == "starts" else "action"
        block.explain(
            key, f"It {end} with {size:,}, but the {what} has {stated:,} values, which are used."
        )
    return stated or size


def _check_critic(critic: Block[Settings], layers: tuple[int, ...], sizes: Sizes) -> Sizes:
    """A critic's input is a state and an action, so it also gives one size from the other."""
    (state, action), inputs = sizes, layers[0]
    _check_one_output(critic, "layer_sizes", layers[-1])
    if state and action and inputs != state + action:
        cause = ""
        if inputs == state:
            cause = " It seems to leave out the action."
        elif 2 * (inputs - state) == action:
            cause = " Does the policy's last size count both mean and σ? It should count one."
        elif inputs > action:
            cause = f" It would suit a state of {inputs - action:,}."
        critic.explain(
            "layer_sizes",
            f"It starts with {inputs:,}, but a critic takes the state and the action: "
            f"{state:,} + {action:,} = {state + action:,}.{cause} Trimtab works this width out "
            "from `observation` and `action`, so check those.",
        )
    rest = inputs - (state or action or inputs)
    return Sizes(state or rest, action or rest) if rest > 0 else sizes


def _check_one_output(block: Block[Settings], key: str, outputs: int) -> None:
    if outputs != 1:
        block.explain(key, f"It ends with {outputs:,}, but a value is one number, so 1 is used.")


def _one_hidden(
    block: Block[Settings], key: str, policy: list[int] | None, critic: list[int] | None
) -> list[int]:
    hidden = max((layers for layers in (policy, critic) if layers is not None), key=sum)
    if policy is not None and critic is not None and policy != critic:
        block.explain(
            key,
            f"The hidden layers are {critic} here and {policy} in the policy. "
            f"Trimtab has one `hidden` for both, and takes the larger, {hidden}.",
        )
    return hidden


def _or_placeholders(block: Block[Settings], sizes: Sizes) -> Sizes:
    for name, size in zip(("observation", "action"), sizes, strict=True):
        if size is None:
            block.explain(
                "type",
                f"The file does not give the {name}'s size, so its shape [1] is a placeholder. "
                f"Replace it, or pass --{name}-size.",
                is_warning=True,
            )
    return Sizes(sizes.state or 1, sizes.action or 1)
