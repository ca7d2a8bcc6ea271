"""Small PyTorch modules that between them reach every operator, by family."""

import math

import torch
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten
MASK = torch.tensor([[True, False, True, True], [False, True, True, False], [True] * 4])
PLACES = torch.tensor([2, 0, 2, 1])


class Case(nn.Module):
    """`function(x, *layers)` of a scaled input, so that a weight's gradient passes through it."""

    def __init__(self, function, shape, *layers):
        super().__init__()
        self.function, self.shape, self.layers = function, shape, nn.ModuleList(layers)
        self.scale = nn.Parameter(torch.rand(shape) + 0.5)

    def forward(self, x):
        results = self.function(x * self.scale, *self.layers)
        parts = results if isinstance(results, tuple | list) else [results]
        parts = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in parts]
        return torch.cat([y.reshape(len(x), -1).float() for y in parts], 1)


def of(function, shape=(3, 4), *layers):
    return lambda: Case(function, shape, *(make() for make in layers))


def each(shape, *layers):
    """Layers side by side."""
    return of(lambda x, *built: [first(layer(x)) for layer in built], shape, *layers)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def named(names, x, *arguments, **options):
    found = [getattr(torch, name, None) or getattr(F, name) for name in names.split()]
    return [first(function(x, *arguments, **options)) for function in found]


def computed_index(x, size):
    return (x.abs() * 10).long() % size


def in_place(x):
    y, z = x.clone(), torch.zeros_like(x)
    row = y[:, 1]
    y[:, :, 1:3] *= x[:, :, :2]
    y[:, 0, ::2] = 2.0
    y.transpose(1, 2)[:, 3].add_(x[:, :, 0]).tanh_()
    z[:, PLACES[:2]] = x[:, :2]
    z[x > 0.5] = -1.0
    kept = z.clone()
    z[:, 1].zero_()
    return y, row, z, kept, F.relu(x + 0, inplace=True), (x + 0).unsqueeze_(1), x.new_ones(len(x))


def spectral(x, weights):
    spectrum = torch.fft.rfft2(x)
    kept = torch.zeros(len(x), 2, *spectrum.shape[2:], dtype=torch.cfloat)
    kept[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :2], weights[0])
    return torch.fft.irfft2(kept, s=x.shape[2:])


def complex_numbers(x):
    z = torch.complex(x, x.flip(1))
    pair = torch.view_as_complex(x.reshape(-1, 6, 2))
    parts = z.abs(), z.angle(), z.real, z.imag, z.conj() * z, z.conj_physical(), z.exp()
    return *parts, z / (z + 5), 2j * z - x, pair, torch.polar(x.abs(), x), z @ z.transpose(1, 2)


def scattered(x):
    index = computed_index(x, 4)
    return (
        torch.zeros_like(x).scatter_add(2, index, x),
        torch.zeros_like(x).index_add(2, PLACES, x, alpha=2),
        x.slice_scatter(x[:, :, :2] * 2, 2, 0, 4, 2),
        x.select_scatter(x[:, 0] * 2, 1, -1),
    )


def attention(x):
    heads, attend = x.reshape(len(x), 2, 3, 2), F.scaled_dot_product_attention
    mask = MASK[:, :3] & torch.tensor([[True], [False], [True]])
    return (
        attend(heads, heads * 2, heads),
        attend(heads, heads, heads, is_causal=True, scale=0.3),
        attend(heads, heads, heads, attn_mask=mask),
        attend(heads, heads, heads, attn_mask=x[:, None, :, :3]),
        attend(heads, heads[:, :1], heads[:, :1], enable_gqa=True),
        aten._safe_softmax(x, 1),
    )


def norms_by_name(x, norm):
    running = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return (
        aten.native_layer_norm(x, [4], None, None, 1e-5)[0],
        aten.native_group_norm(x, norm.weight, None, len(x), 3, 4, 3, 1e-5)[0],
        aten.native_batch_norm(x, *running, False, 0.1, 1e-5)[0],
        aten._native_batch_norm_legit_no_training(x, *running, 0.1, 1e-5)[0],
    )


def used(norm):
    """As after some training."""
    with torch.no_grad():
        for name, tensor in norm.state_dict().items():
            tensor.uniform_(0.5, 1.5) if "num" not in name else tensor.fill_(7)
    return norm


def resampled(x):
    rank = x.ndim - 2
    smooth = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}[rank]
    pools = [
        getattr(F, f"avg_pool{rank}d")(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        getattr(F, f"avg_pool{rank}d")(x, 2),
        getattr(F, f"adaptive_avg_pool{rank}d")(x, 3),
        getattr(F, f"adaptive_max_pool{rank}d")(x, 3),
        getattr(F, f"max_pool{rank}d")(x, 2, 2, 1, ceil_mode=True),
        getattr(F, f"max_pool{rank}d")(x, 2, 1, dilation=2, return_indices=True)[0],
    ]
    pools += [F.interpolate(x, size=7, mode=mode) for mode in ("nearest", "nearest-exact", "area")]
    pools += [F.interpolate(x, scale_factor=1.5, mode=mode) for mode in smooth]
    pools += [F.interpolate(x, size=3, mode=mode, align_corners=True) for mode in smooth]
    pools += [F.interpolate(x, size=3, mode=mode, antialias=True) for mode in smooth * (rank == 2)]
    pools += [getattr(aten, f"_adaptive_avg_pool{rank}d")(x, [2] * rank)] if rank > 1 else []
    return pools


def padded(x):
    widths, rank = [1, 2] * (x.ndim - 2), x.ndim - 2
    plain = [F.pad(x, widths, mode) for mode in ("reflect", "replicate", "circular")]
    direct = [getattr(aten, f"{kind}_pad{rank}d") for kind in ("reflection", "replication")]
    constant = F.pad(x, [-1, 2], value=3.0), aten.constant_pad_nd(x, [1, 0], 2.0)
    return *plain, *(pad(x, widths) for pad in direct), *constant


def convolutions(rank):
    plain, transposed = getattr(nn, f"Conv{rank}d"), getattr(nn, f"ConvTranspose{rank}d")
    modes = ("zeros", "reflect", "replicate", "circular")
    return each(
        (2, *[4] * rank),
        *(lambda mode=mode: plain(2, 2, 3, padding=1, padding_mode=mode) for mode in modes),
        lambda: plain(2, 4, 2, stride=2, dilation=2, groups=2, bias=False),
        lambda: plain(2, 1, 2, padding="same"),
        lambda: transposed(2, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        lambda: transposed(2, 1, 2, stride=3, dilation=2, output_padding=2),
    )


def complex_weights():
    return nn.ParameterList([torch.randn(2, 2, 2, 2, dtype=torch.cfloat)])


SMOOTH = "exp expm1 exp2 tanh sigmoid erf sin cos atan sinh cosh asinh neg abs square sinc"
ACTIVATIONS = (
    "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid hardtanh "
    "hardsigmoid hardswish tanhshrink softshrink hardshrink glu"
)
CASES = {
    "functions": of(lambda x: named(SMOOTH, x) + named("tan asin acos atanh", x.tanh() * 0.9)),
    "positive": of(lambda x: named("log log1p log2 log10 sqrt rsqrt reciprocal", x.abs() + 0.2)),
    "steps": of(lambda x: [*named("floor ceil trunc round sign", 3 * x), x.round(decimals=1) * x]),
    "activations": of(lambda x: [*named(ACTIVATIONS, 2 * x), F.gelu(x, approximate="tanh")]),
    "kinks": of(lambda x: named("relu abs leaky_relu elu hardtanh", x - x.detach() + MASK)),
    "pairs": of(
        lambda x: (
            *named("add sub mul div maximum minimum atan2 remainder fmod", x, x.flip(1) + 4),
            *(1 - x, x**3, 2**x, x.abs() ** 1.5, x.add(x, alpha=2), (x * 3).detach() // 2),
            *(x.clamp(-0.5, 0.3), x.clamp_min(0), x.clamp_max(x.flip(2)), x.lerp(x * x, 0.3)),
            x.div(0.3, rounding_mode="trunc"),
        )
    ),
    "logic": of(
        lambda x: (
            *named("eq ne lt le gt ge", x.round(), 0),
            *named("logical_and logical_or logical_xor", x > 0, MASK),
            *((x > 0) & MASK, (x > 0) | MASK, (x > 0) ^ MASK, ~(x > 0), x.relu().logical_not()),
            *(x.isnan(), x.isinf(), (x > 0).any(1), (x > 0).all(2), x.masked_fill(MASK, 2)),
            torch.where(x > 0, x * 2, x.sin()),
        )
    ),
    "reductions": of(
        lambda x: (
            *named("sum mean amax amin max min argmax argmin var std prod logsumexp", x, 2),
            *named("cumsum softmax log_softmax", x, 1),
            *(x.sum((1, 2)), *torch.var_mean(x, 1, correction=0), x.max(1).indices),
            *(x.norm(dim=1), x.norm(3, 2), x.norm(math.inf, 2), aten.norm(x, 1, [2])),
            *(aten._softmax(x, 2, False), aten._log_softmax(x, 2, False), F.normalize(x)),
        )
    ),
    "products": of(
        lambda x, layer: (
            *(layer(x), x @ layer.weight[0], F.linear(x, layer.weight), x @ x.transpose(1, 2)),
            *(x.bmm(x.mT), x[:, :, :3].baddbmm(x, x.mT, beta=0.5), x[:, 0].mm(layer.weight.t())),
            *(layer.bias.addmm(x[:, 0], layer.weight.T), torch.einsum("bij,bkj->bik", x, x)),
        ),
        (3, 4),
        lambda: nn.Linear(4, 2),
    ),
    "reshaping": of(
        lambda x: (
            *(x.flatten(1), x.mT.reshape(-1, 2, 6), x[:, None].squeeze(1), x.double(), x.long()),
            *(x[:, :1].expand(-1, 2, -1), x.repeat(1, 2, 3), x.flip(1, 2), x.roll(1, 2), x.tril()),
            *(x.triu(1), x.diagonal(0, 1, 2), x.unfold(2, 2, 1), x.repeat_interleave(2, 1)),
            *(aten.alias(x), aten._unsafe_view(x, [len(x), 12]), x.detach() * x, x.movedim(1, 2)),
            x.as_strided((len(x), 2, 2), (12, 1, 3)),
        )
    ),
    "shuffles": of(
        lambda x: (
            *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)),
            F.unfold(x, 2, padding=1),
        ),
        (4, 2, 2),
    ),
    "joining": of(
        lambda x: (
            *(torch.cat([x, x * 2], 2), torch.stack([x, x.sin()], -1), *x.chunk(3, 2)),
            *(*x.split([1, 2], 1), *x.unbind(1), *x.unsafe_split_with_sizes([3, 1], 2)),
        )
    ),
    "indexing": of(
        lambda x: (
            *(x[:, 1], x[:, -2:, ::3], x[..., PLACES], x[:, MASK], x[:, [0, 2], [-1, 1]]),
            *(x.index_select(2, PLACES), x.gather(2, computed_index(x, 4)[:, :2])),
            x[torch.arange(len(x)), computed_index(x[:, 0, 0], 3)],
            F.one_hot(computed_index(x, 3), 3),
        )
    ),
    "scattering": of(scattered),
    "in place": of(in_place),
    "embeddings": of(
        lambda x, table: (table(computed_index(x, 5)), table(torch.arange(3)) @ x.mT[:, :2]),
        (3, 4),
        lambda: nn.Embedding(5, 2, padding_idx=1),
    ),
    "norms": each(
        (4, 3),
        lambda: used(nn.LayerNorm(3)),
        lambda: used(nn.RMSNorm((4, 3))),
        lambda: used(nn.GroupNorm(2, 4)),
        lambda: used(nn.InstanceNorm1d(4, affine=True)),
        lambda: used(nn.BatchNorm1d(4)),
        lambda: nn.PReLU(4),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)),
        lambda: nn.Sequential(nn.Dropout(), nn.Dropout1d()),
    ),
    "norms by name": of(norms_by_name, (3, 4), lambda: used(nn.BatchNorm1d(3))),
    "as exported": of(
        lambda x, layer: (
            aten._reshape_alias(x, [len(x), 12], [12, 1]),
            aten.lift_fresh_copy(x),
            aten._unsafe_index(x, [None, PLACES]),
            aten._conj_physical(x + 1j * x),
            aten.native_dropout(x, 0.5, False)[0],
            aten._convolution(x, layer.weight, None, [1], [0], [1], False, [0], 1, *[False] * 4),
        ),
        (3, 4),
        lambda: nn.Conv1d(3, 1, 2, bias=False),
    ),
    "attention": of(attention),
    "transformer": of(
        lambda x, layer, cross: (
            layer(x, src_key_padding_mask=(x[..., 0] > 0) & MASK[0, 1:]),
            cross(x, x[:, :2], x[:, 1:])[0],
        ),
        (3, 4),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 1),
        lambda: nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "recurrent": each(
        (2, 3),
        lambda: nn.GRU(3, 2, 2, batch_first=True),
        lambda: nn.LSTM(3, 2, batch_first=True, bidirectional=True),
        lambda: nn.RNN(3, 2, batch_first=True),
    ),
    "cells": each((3,), lambda: nn.GRUCell(3, 2), lambda: nn.LSTMCell(3, 2)),
    "complex": of(complex_numbers),
    "fourier": of(
        lambda x: (
            *(torch.fft.fft(x), torch.fft.ifft2(x + 1j, norm="ortho"), torch.fft.rfft(x, 5, 1)),
            *(torch.fft.irfft(x + 2j * x.flip(1), 5), torch.fft.fftshift(x, 2)),
        )
    ),
    "neural operator": of(spectral, (2, 4, 5), complex_weights),
    "long axis": of(lambda x: F.interpolate(x, size=9, mode="linear"), (1, 300)),
}
for rank in (1, 2, 3):
    CASES[f"convolutions {rank}"] = convolutions(rank)
    CASES[f"resampling {rank}"] = of(resampled, (1, *(5, 4, 4)[:rank]))
    CASES[f"padding {rank}"] = of(padded, (1, *[3] * rank))


class Everything(nn.Module):
    """One number from all the operators of a graph."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, 3, 3, padding=1), nn.BatchNorm1d(3)
        self.table, self.last = nn.Embedding(3, 4), nn.LazyLinear(1)

    def forward(self, x):
        y = F.dropout(self.norm(self.conv(x)), 0.1, self.training)
        y = y + 0.01 * torch.randn_like(y) if self.training else y
        parts = named("exp tanh sigmoid erf sin cos atan relu floor round", y)
        parts += named("log log1p sqrt", x.abs() + 1) + named("maximum minimum le eq", x, y)
        parts += [(y @ x.mT).softmax(2), self.table(x.argmax(1)), 2**y, torch.fft.rfft(y).real]
        parts += [x.max(1).values, F.leaky_relu(y)]
        return self.last(torch.cat([part.flatten(1).float() for part in parts], 1)) / 9
