import copy

import pytest
import torch

from occrl.attention import SlotAttention, _plain
from occrl.attention._sinkhorn import transport_plan
from occrl.reference.attention import TextbookSlotAttention


def test_the_plan_shares_each_token_out_and_fills_the_slots_equally():
    torch.manual_seed(0)
    logits, weights = 2 * torch.randn(3, 4, 50), torch.randn(3, 1, 50).softmax(dim=2)
    torch.testing.assert_close(transport_plan(logits, weights).sum(1, keepdim=True), weights)
    plan = transport_plan(logits, weights, scalings=100)
    torch.testing.assert_close(plan.sum(dim=2), torch.full((3, 4), 0.25))
    # The best plan is the logits' exponential, scaled by rows and by columns.
    scaling = plan.log() - logits
    scaling = scaling - scaling[:, :1] - scaling[..., :1] + scaling[:, :1, :1]
    assert scaling.abs().median() < 1e-3


def test_a_slot_that_loses_every_token_is_given_those_that_it_likes_best():
    logits = torch.tensor([[[9.0, 9, 9, 9], [0, 0, 5, 5]]])
    assert logits.softmax(dim=1)[0, 1].max() < 0.02
    plan = transport_plan(logits, torch.full((1, 1, 4), 0.25))
    assert plan[0].argmax(dim=0).tolist() == [0, 0, 1, 1]


def test_extreme_logits_and_weights_have_finite_gradients():
    logits = torch.tensor([[[1e4, 1e4, 1e4], [-1e4, -1e4, -1e4]]], requires_grad=True)
    weights = torch.tensor([[[1.0, 0, 0]]], requires_grad=True)
    transport_plan(logits, weights).square().sum().backward()
    assert logits.grad.isfinite().all()
    assert weights.grad.isfinite().all()


def build(backend, slots, dim, **options):
    module = SlotAttention(slots, dim, 2, hidden_dim=6, sinkhorn=True, **options)
    for weight in module.parameters():
        weight.detach().add_(0.3 * weight.shape[-1] ** -0.5 * torch.randn_like(weight))
    # Near the ReLU's corner, rounding would change a gradient by far more than itself.
    module.mlp[1].bias.detach().copy_(torch.tensor([-3, 3]).repeat(3))
    return module.to(backend.device, backend.dtype)


def run(backend, module, inputs, start, **options):
    if isinstance(module, SlotAttention):
        options["return_attention"] = True
    results = dict(zip(("slots", "attention"), module(inputs, slots=start, **options), strict=True))
    weights = {name: x for name, x in module.named_parameters() if not name.startswith("slots_")}
    results = backend.with_gradients(results, {"inputs": inputs, "start": start, **weights})
    if "d to_k.bias" in results:
        # The scalings undo nearly all of a slot's bias, so alone its gradient is mostly rounding.
        both = [results.pop("d to_k.weight"), results.pop("d to_k.bias")[:, None]]
        results["d to_k"] = torch.cat(both, dim=1)
    return results


def exact(*tensors):
    return (x.detach().cpu().double().requires_grad_() for x in tensors)


def check_against_the_textbook(backend, slots, length, dim, bias, monkeypatch):
    monkeypatch.delattr(_plain, "attend")
    module = build(backend, slots, dim, bias=bias)
    textbook = TextbookSlotAttention(dim, 2, hidden_dim=6, bias=bias, sinkhorn=True).double()
    textbook.load_state_dict(module.state_dict())
    inputs, start = backend.randn(2, dim + 1, length)[:, 1:].mT, backend.randn(2, slots, dim)
    expected = run(backend, textbook, *exact(inputs, start))
    backend.assert_close(run(backend, module, inputs, start), expected, slack=4)


@pytest.mark.parametrize(
    ("slots", "length", "dim", "bias"),
    [(4, 256, 32, False), (3, 45, 13, True), (17, 1100, 70, False), (2, 5, 3, True)],
)
def test_cpp_is_the_textbook(cpp, slots, length, dim, bias, monkeypatch):
    check_against_the_textbook(cpp, slots, length, dim, bias, monkeypatch)


@pytest.mark.parametrize(
    ("slots", "length", "dim", "bias"), [(4, 270, 16, False), (3, 45, 70, True)]
)
def test_triton_is_the_textbook(triton, slots, length, dim, bias, monkeypatch):
    check_against_the_textbook(triton, slots, length, dim, bias, monkeypatch)


def check_masks(backend, implicit):
    module = build(backend, 3, 8, bias=True, implicit=implicit)
    twin = copy.deepcopy(module).cpu().double()
    twin.fused = False
    inputs, start = backend.randn(3, 80, 8), backend.randn(3, 3, 8)
    mask = torch.rand(3, 80) < torch.tensor([[0.7], [0], [1]])
    mask[2, :64] = False
    inputs.detach()[~mask] = torch.nan
    expected = run(backend, twin, *exact(inputs, start), mask=mask)
    actual = run(backend, module, inputs, start, mask=mask.to(backend.device))
    backend.assert_close(actual, expected, slack=4)
    present = inputs.detach().cpu().double()[:1, mask[0]]
    alone = twin(present, slots=start[:1].cpu().double())
    torch.testing.assert_close(expected["slots"][:1], alone)
    assert not actual["attention"][1].any()


@pytest.mark.parametrize("implicit", [False, True])
def test_cpp_ignores_absent_inputs(cpp, implicit):
    check_masks(cpp, implicit)


def test_triton_ignores_absent_inputs(triton):
    check_masks(triton, implicit=True)


def test_sharp_attention_stays_close(cpp):
    module = build(cpp, 4, 8, bias=True)
    module.to_q.weight.detach().mul_(30)
    module.weigh.weight.detach().mul_(30)
    twin = copy.deepcopy(module).double()
    twin.fused = False
    inputs, start = cpp.randn(3, 50, 8), cpp.randn(3, 4, 8)
    expected = run(cpp, twin, *exact(inputs, start))
    cpp.assert_close(run(cpp, module, inputs, start), expected, slack=300)


def test_a_nan_stays_in_its_item(wide_isa):
    inputs = torch.randn(3, 40, 8)
    inputs[1, 7, 2] = torch.nan
    slots = SlotAttention(3, 8, sinkhorn=True)(inputs)
    assert slots.isnan().all(dim=(1, 2)).tolist() == [False, True, False]


def test_results_do_not_depend_on_the_thread_count(cpp, on_threads):
    module = build(cpp, 3, 8)
    inputs, start = cpp.randn(7, 700, 8), cpp.randn(7, 3, 8)
    one, three = (on_threads(n, lambda: run(cpp, module, inputs, start)) for n in (1, 3))
    assert all(map(torch.equal, one.values(), three.values()))


@pytest.mark.parametrize("layer", ["weigh", "to_k", "gru"])
def test_a_hooked_layer_is_called(layer):
    module, inputs = SlotAttention(3, 8, sinkhorn=True), torch.randn(2, 20, 8)
    start, calls = torch.randn(2, 3, 8), []
    fused = module(inputs, slots=start)
    getattr(module, layer).register_forward_hook(lambda *_: calls.append(layer))
    torch.testing.assert_close(module(inputs, slots=start), fused)
    assert calls


def test_saved_weights_tell_that_it_is_sinkhorns():
    module, inputs = SlotAttention(3, 8, sinkhorn=True), torch.randn(2, 20, 8)
    loaded, start = SlotAttention.from_state_dict(module.state_dict(), 3), torch.randn(2, 3, 8)
    assert loaded(inputs, slots=start).equal(module(inputs, slots=start))


@pytest.mark.parametrize("shape", [(0, 5, 8), (2, 0, 8)])
def test_empty_dimensions(shape):
    assert SlotAttention(3, 8, sinkhorn=True)(torch.randn(shape)).isfinite().all()


@pytest.mark.filterwarnings("ignore:::torch")
def test_it_compiles_to_one_graph(device):
    module = SlotAttention(3, 8, sinkhorn=True, implicit=True).to(device)
    inputs = torch.randn(2, 20, 8, device=device)
    start = torch.randn(2, 3, 8, device=device)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    ours, theirs = (
        torch.autograd.grad(call(inputs, slots=start).square().sum(), module.weigh.weight)
        for call in (module, compiled)
    )
    torch.testing.assert_close(ours, theirs)
