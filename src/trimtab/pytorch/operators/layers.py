"""Layers with weights, norms, dropout, attention and activations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.graphs.graph import BOOL, FLOAT
from trimtab.graphs.values import Complex, UnsupportedError
from trimtab.pytorch.operators.arithmetic import softmax
from trimtab.pytorch.operators.movement import lower
from trimtab.pytorch.operators.rules import RULES, rule

RULES |= {
    "silu": lambda x: x * x.apply("sigmoid"),
    "leaky_relu": lambda x, negative_slope: (x > 0).choose(x, x * negative_slope),
    "hardtanh": lambda x, min_val, max_val: (x <= min_val).choose(
        min_val, (x >= max_val).choose(max_val, x)
    ),
    "mish": lambda x: x * RULES["softplus"](x).apply("tanh"),
    "log_sigmoid": lambda x: -RULES["softplus"](-x),
    "celu": lambda x, alpha: RULES["elu"](x, alpha, 1, 1 / alpha),
}


@rule("elu")
def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    below = ((positive := x > 0).choose(0, x) * input_scale).apply("exp") - 1
    return positive.choose(x, below * alpha) * scale


@rule("softplus")
def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    is_linear = x * beta > threshold
    return is_linear.choose(x, is_linear.choose(0, x * beta).apply("exp").apply("log1p") / beta)


@rule("gelu")
def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + ((x + 0.044715 * x * x * x) * math.sqrt(2 / math.pi)).apply("tanh"))
    return x / 2 * (1 + (x / math.sqrt(2)).apply("erf"))


@rule("linear")
def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    if isinstance(x, Complex) or weight.varies or weight.ndim != 2:
        y = RULES["matmul"](x, RULES["t"](weight))
    elif bias is None or bias.varies or bias.shape != weight.shape[:1]:
        y = x.builder.add("linear", (x, weight), (*x.shape[:-1], weight.shape[0]), FLOAT)
    else:
        return x.builder.add("linear", (x, weight, bias), (*x.shape[:-1], weight.shape[0]), FLOAT)
    return y if bias is None else y + bias


def _by_channel(x: Any, values: Any) -> Any:
    return values.view((*values.shape, *[1] * (x.ndim - 2)))


@rule("convolution _convolution")
def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    result: Any,
) -> Any:
    if weight.varies:
        raise UnsupportedError("with a kernel that depends on the input")
    stride, before, dilation, extra = (
        np.broadcast_to(values, x.ndim - 2)
        for values in (stride, padding, dilation, output_padding)
    )
    after = before - extra * transposed
    # What `output_padding` adds beyond the kernel's reach holds only the bias.
    shape = (*result.shape[:2], *(np.array(result.shape[2:]) + np.minimum(after, 0)))
    y = x.builder.add(
        "convolution",
        (x.cast(FLOAT), weight),
        shape,
        FLOAT,
        stride=stride.tolist(),
        before=before.tolist(),
        after=np.maximum(after, 0).tolist(),
        dilation=dilation.tolist(),
        groups=groups,
        transposed=int(transposed),
    )
    for axis in range(2, y.ndim):
        y = y.padded(axis, 0, result.shape[axis] - y.shape[axis], 0)
    return y if bias is None else y + _by_channel(y, bias)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _channel_affine(x: Any, weight: Any, bias: Any) -> Any:
    return _affine(x, *(values and _by_channel(x, values) for values in (weight, bias)))


def _standardized(x: Any, axes: Sequence[int], eps: float) -> Any:
    centred = x - x.mean(axes)
    return centred / ((centred * centred).mean(axes) + eps).apply("sqrt")


def _first_only(x: Any, result: Any) -> Any:
    if not isinstance(result, tuple):
        return x
    return x, *[UnsupportedError("for more than its first result")] * (len(result) - 1)


@rule("layer_norm native_layer_norm")
def _layer_norm(
    x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: float, result: Any
) -> Any:
    y = _standardized(x, range(-len(normalized_shape), 0), eps)
    return _first_only(_affine(y, weight, bias), result)


@rule("rms_norm")
def _rms_norm(x: Any, normalized_shape: Any, weight: Any, eps: float | None) -> Any:
    square = (x * x).mean(range(-len(normalized_shape), 0))
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return _affine(x / (square + eps).apply("sqrt"), weight, None)


@rule("group_norm native_group_norm")
def _group_norm(
    x: Any, weight: Any, bias: Any, eps: float, result: Any, num_groups: int = 0, group: int = 0
) -> Any:
    groups = num_groups or group
    runs = x.view((x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    y = _standardized(runs, [2], eps).view(x.shape)
    return _first_only(_channel_affine(y, weight, bias), result)


@rule("instance_norm")
def _instance_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    eps: float,
) -> Any:
    if not use_input_stats:
        return _batch_norm(x, weight, bias, running_mean, running_var, 0, eps, None)
    if running_mean is not None:
        raise UnsupportedError("with track_running_stats in training")
    return _channel_affine(_standardized(x, range(2, x.ndim), eps), weight, bias)


@rule("batch_norm native_batch_norm _native_batch_norm_legit_no_training")
def _batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
    result: Any,
    training: bool = False,
) -> Any:
    axes = [0, *range(2, x.ndim)]

    def statistic(values: Any, running: Any, count: int) -> Any:
        if training:
            own = values.mean(axes).view(running.shape)
            facts = {"momentum": momentum, "count": count}
            running = x.builder.add("batch_statistic", (own, running), own.shape, FLOAT, **facts)
        return _by_channel(x, running)

    centred = x - statistic(x, running_mean, 0)
    variance = statistic(centred * centred, running_var, math.prod(x.shape) // x.shape[1])
    # Noise on an actor's weights reaches a variance too.
    y = centred / (variance.maximum(0) + eps).apply("sqrt")
    return _first_only(_channel_affine(y, weight, bias), result)


def _dropped(x: Any, shape: Sequence[int], p: float, train: bool | None) -> Any:
    return x * x.builder.add("dropout", (), shape, FLOAT, p=p) if p and train is not False else x


@rule("dropout native_dropout")
def _dropout(x: Any, p: float, train: bool | None, result: Any) -> Any:
    return _first_only(_dropped(x, x.shape, p, train), result)


@rule("feature_dropout")
def _feature_dropout(x: Any, p: float, train: bool) -> Any:
    return _dropped(x, (*x.shape[:2], *[1] * (x.ndim - 2)), p, train)


@rule("scaled_dot_product_attention")
def _attention(
    x: Any,
    key: Any,
    value: Any,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Any:
    if x.ndim > 2 and (times := x.shape[-3] // key.shape[-3]) > 1:  # Groups of queries share keys.
        key, value = (y.take(np.arange(x.shape[-3]) // times, -3) for y in (key, value))
    scores = x @ key.moved(-1, -2) * (x.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = lower(scores, 0)
    if attn_mask is None:
        weights = softmax(scores, -1)
    else:
        is_flags = attn_mask.dtype == BOOL
        weights = _safe_softmax(
            attn_mask.choose(scores, -math.inf) if is_flags else scores + attn_mask, -1
        )
    return _dropped(weights, weights.shape, dropout_p, True) @ value


@rule("_safe_softmax")
def _safe_softmax(x: Any, dim: int) -> Any:
    """A query that may attend to nothing gets zeros."""
    is_blind = x.amax(dim).equals(-math.inf)
    return is_blind.choose(0, softmax(is_blind.choose(0, x), dim))


@rule("_weight_norm")
def _weight_norm(x: Any, g: Any, dim: int) -> Any:
    return x * g / (x * x).sum([axis for axis in range(x.ndim) if axis != dim]).apply("sqrt")
