"""Every operator against PyTorch: outputs, gradients, and both exports."""

from functools import cache
from unittest.mock import patch

import jax
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from support import torch_cases
from support.exported import Compiled, onnx_session, run_onnx
from support.torch_agents import assert_close, states
from support.torch_cases import Case, of
from torch import nn
from torch.nn import functional as F

import trimtab as tt
from trimtab.export import ExportError, export_policy
from trimtab.graphs.evaluation import Evaluation
from trimtab.graphs.graph import OPERATORS
from trimtab.maths.random import Random
from trimtab.nets.imported import imported_in
from trimtab.pytorch import tracing


def unseen_writes(x):
    """Autograd takes no notice of these, and cosine similarity makes one."""
    hidden, through_data, changed, z = x * 2, x * 3, x * 4, torch.complex(x, x.flip(1))
    with torch.no_grad():
        hidden[:, 1:].clamp_(-1, 1)
        z.mul_(2)
        F.dropout(changed, training=False)
    through_data.data.round_()
    earlier, filled = changed.detach(), (x * 5).detach()
    changed.add_(1)
    filled[:, 0] = x[:, 1]
    similarity = F.cosine_similarity(x, x.flip(2))
    return hidden**2, through_data**2, earlier * changed, filled * x, z * z, similarity


def at_zero(x):
    zero, masked = x - x.detach(), x.masked_fill(x.detach().abs() < 9, -torch.inf)
    powers = zero**0, zero[..., None] ** torch.arange(3)
    return *powers, zero.norm(3, 1), masked.detach().logsumexp(1).exp()


CASES = torch_cases.CASES | {"unseen writes": of(unseen_writes), "at zero": of(at_zero)}
USED = set()
DRAWS = {  # With the mean and the deviation of each.
    "rand": (lambda x: torch.rand(x.shape), 0.5, 12**-0.5),
    "rand_like": (torch.rand_like, 0.5, 12**-0.5),
    "uniform": (lambda x: torch.empty_like(x).uniform_(1, 3), 2, 3**-0.5),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "randn_like": (torch.randn_like, 0, 1),
    "normal_": (lambda x: torch.empty_like(x).normal_(2, 0.5), 2, 0.5),
    "bernoulli": (lambda x: torch.full_like(x, 0.2).bernoulli(), 0.2, 0.4),
    "dropout": (lambda x: torch.dropout(x * 0 + 1, 0.2, True), 1, 0.5),
    "feature_dropout": (lambda x: torch.feature_dropout(x * 0 + 1, 0.5, True), 1, 1),
}


class Noting(dict):
    def get(self, name):
        USED.update({name} & self.keys())
        return super().get(name)


def agent_around(module):
    """Its action is the module's output."""
    width = module.eval()(torch.zeros(2, *module.shape)).shape[1]
    spaces = Box(-2, 2, module.shape), Box(-np.inf, np.inf, (width,))
    with patch.object(tracing, "RULES", Noting(tracing.RULES)):
        agent = tt.Agent(tt.A2C(actor=module.train(), hidden=()), *spaces, seed=0)
    return agent, imported_in(agent._core.model.nets())[0]


@cache
def case(name):
    torch.manual_seed(0)
    module = CASES[name]()
    return module, *agent_around(module)


def as_reals(tensor):
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).numpy()


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_are_pytorchs(name):
    module, _, imported = case(name)
    x = torch.tensor(states(5, module.shape), requires_grad=True)
    expected = module.eval()(x)
    expected.backward(slope := torch.randn_like(expected))

    def run(weights, x):
        return Evaluation(imported.captured.acting, imported.values | weights).outputs([x], 5)

    @jax.jit
    def both(weights, x, slope):
        outputs, back = jax.vjp(run, weights, x)
        return outputs, back(slope)

    outputs, (by_weight, by_input) = both(imported.weights, x.detach().numpy(), slope.numpy())
    assert_close(outputs, expected.detach(), 1e-4)
    assert_close(by_input, x.grad, 1e-4)
    theirs = {key: weight.grad for key, weight in module.named_parameters()}
    assert by_weight.keys() == theirs.keys()
    for key, gradient in theirs.items():
        assert_close(by_weight[key], as_reals(gradient), 1e-4)


class Noisy(Case):
    def forward(self, x):
        draws = [draw(x) if self.training else x for draw, *_ in DRAWS.values()]
        return super().forward(x) * torch.cat(draws, 1)


@cache
def noisy():
    return agent_around(Noisy(lambda x: [x * 0 + 1] * len(DRAWS), (2,)))[1]


def test_draws_in_training_have_their_distributions():
    imported, count = noisy(), 4000
    run = Evaluation(imported.captured.training, imported.values, random=Random(np.array([1, 2])))
    drawn = np.reshape(run.outputs([states(count, (2,))], count), (count, len(DRAWS), 2))
    _, means, deviations = zip(*DRAWS.values(), strict=True)
    assert_close(drawn.mean(axis=(0, 2)), means, 0.04)
    assert_close(drawn.std(axis=(0, 2)), deviations, 0.04)
    correlations = np.corrcoef(drawn.reshape(count, -1).T) - np.eye(2 * len(DRAWS))
    assert np.abs(correlations).max() < 0.07


def test_those_cases_reach_every_operator():
    graphs = [noisy().captured.training, *(case(name)[2].captured.acting for name in CASES)]
    graphs.append(case("norms")[2].captured.training)
    assert tracing.RULES.keys() == USED
    assert {node.operator for graph in graphs for node in graph.nodes} == OPERATORS.keys()


@pytest.mark.parametrize("name", CASES)
def test_onnx_gives_the_same(name, tmp_path):
    module, agent, _ = case(name)
    x = states(3, module.shape)
    [ours] = run_onnx(onnx_session(agent, tmp_path), [x])
    assert_close(ours, module.eval()(torch.tensor(x)).detach(), 1e-4)


@pytest.mark.native
@pytest.mark.parametrize("name", CASES)
def test_c_gives_the_same_or_names_what_it_lacks(name, tmp_path):
    module, agent, imported = case(name)
    if imported.captured.acting.has("convolution", "fft"):
        with pytest.raises(ExportError, match=r"actor has a (convolution|Fourier transform)"):
            export_policy(agent.policy(), tmp_path / "policy.c")
        return
    x = states(3, module.shape)
    [ours] = Compiled(agent, tmp_path, "-O0")([x])
    assert_close(ours, module.eval()(torch.tensor(x)).detach(), 1e-4)


def test_an_index_out_of_range_is_an_error_and_no_guess():
    module = of(
        lambda x, table: table((x / x * 9).long() * (x > 1)), (1,), lambda: nn.Embedding(2, 1)
    )()
    with patch("trimtab.nets.imported.sample_of", lambda _, rows, __: np.full((*rows, 1), 0.1)):
        agent = tt.Agent(tt.A2C(actor=module), Box(-9, 9, (1,)), Box(-9, 9, (1,)))
    assert np.isfinite(agent.predict([0.1])).all()
    with pytest.raises(tt.TrimtabError, match="non-finite"):
        agent.predict([8.0])
