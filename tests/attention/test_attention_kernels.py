"""Results and every gradient against the float64 oracle, for the C++ and the Triton kernels."""

import copy
from typing import NamedTuple

import pytest
import torch

from occrl.attention import SlotAttention, _plain, slot_attention
from occrl.reference import attention as reference


@pytest.fixture(autouse=True)
def _kernels_only(monkeypatch):
    monkeypatch.delattr(_plain, "attend")


def results_and_gradients(results, leaves):
    """Differentiates the same random projection of the results, whatever their dtype."""
    generator = torch.Generator().manual_seed(1)
    loss = 0
    for result in results.values():
        # Eighths are exact in every dtype.
        weights = torch.randint(-8, 9, result.shape, generator=generator) / 8
        loss = loss + (result.double() * weights.to(result.device)).sum()
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return results | {f"gradient of {name}": g for name, g in zip(leaves, gradients, strict=True)}


def ragged_mask(items, length, device):
    """The first item has no input at all."""
    mask = torch.rand(items, length) < 0.6
    mask[0] = False
    return mask.to(device)


class Step(NamedTuple):
    slots: int
    length: int
    width: int
    value_width: int | None = None  # None: the values are the keys
    masked: bool = False
    maps: bool = False
    scale: float | None = None
    eps: float = 1e-8


STEPS = {
    "ones": Step(1, 1, 1, 1),
    "one slot": Step(1, 40, 8),
    "odd": Step(3, 67, 13, 5, maps=True),
    "wider values": Step(7, 33, 5, 21),
    "shared": Step(5, 130, 52, maps=True),
    "masked": Step(4, 75, 24, 9, masked=True, maps=True),
    "masked and shared": Step(11, 64, 16, masked=True),
    "no eps": Step(2, 31, 7, 7, masked=True, eps=0.0),
    "large eps": Step(6, 50, 12, masked=True, eps=0.25, scale=-0.7),
    "17 slots": Step(17, 35, 33, 65),
    "largest": Step(32, 19, 256, 256, maps=True),
    "long": Step(3, 1100, 6, masked=True, maps=True),
}


def check_step(backend, step):
    leaves = {
        "q": backend.randn(2, step.slots, step.width),
        "k": backend.randn(2, step.length, step.width),
    }
    if step.value_width:
        leaves["v"] = backend.randn(2, step.length, step.value_width)
    mask = ragged_mask(2, step.length, backend.device) if step.masked else None
    if step.masked:
        for name in leaves.keys() - {"q"}:
            leaves[name].data[~mask] = torch.nan

    def run(attend, leaves, **options):
        q, k, v = leaves["q"], leaves["k"], leaves.get("v", leaves["k"])
        found = attend(q, k, v, scale=step.scale, eps=step.eps, mask=mask, **options)
        found = found if isinstance(found, tuple) else (found,)
        names = ["updates", "attention"][: 1 + step.maps]
        return results_and_gradients(dict(zip(names, found, strict=False)), leaves)

    actual = run(slot_attention, leaves, return_attention=step.maps)
    exact = {name: leaf.detach().double().requires_grad_() for name, leaf in leaves.items()}
    backend.assert_close(actual, run(reference.slot_attention, exact))
    assert {tensor.dtype for tensor in actual.values()} == {backend.dtype}
    if step.masked:
        assert not any(tensor[0].any() for tensor in actual.values())
        assert not actual["gradient of k"][~mask].any()


def check_large_logits(backend):
    """Logits reach thousands, and are exact in every dtype. The last slot never wins an input."""
    q, k = torch.randint(-3, 4, (2, 4, 6)).float(), torch.randint(-3, 4, (2, 90, 6)).float()
    k[..., 0], q[..., 0], q[:, -1, 0] = 64, 32, -32
    v = backend.randn(2, 90, 5).detach()

    def run(attend, dtype, **options):
        q_, k_, v_ = (x.to(backend.device, dtype, copy=True).requires_grad_() for x in (q, k, v))
        updates, attention = attend(q_, k_, v_, scale=1.0, **options)
        results = {"updates": updates, "attention": attention}
        return results_and_gradients(results, {"q": q_, "k": k_, "v": v_})

    actual = run(slot_attention, backend.dtype, return_attention=True)
    backend.assert_close(actual, run(reference.slot_attention, torch.float64), slack=4)
    backend.assert_close({"idle": actual["updates"][:, -1]}, {"idle": v.double().mean(dim=1)})


def check_strides(backend):
    """Queries that repeat, keys that are half of each row, and values with channels first."""
    leaves = {"q": backend.randn(3, 6), "k": backend.randn(2, 41, 12), "v": backend.randn(2, 5, 41)}

    def run(attend):
        q, k, v = leaves["q"].expand(2, 3, 6), leaves["k"][..., 6:], leaves["v"].mT
        return results_and_gradients({"attention": attend(q, k, v)[1]}, {"q": q, "k": k}) | {
            "updates": attend(q, k, v)[0]
        }

    actual = run(lambda *operands: slot_attention(*operands, return_attention=True))
    backend.assert_close(actual, run(reference.slot_attention))


def perturbed(module):
    """A fresh layer norm is the identity, which would hide mistakes."""
    for parameter in module.parameters():
        parameter.data += min(0.1, 0.8 * parameter.shape[-1] ** -0.5) * torch.randn_like(parameter)
    return module


def module_results(module, inputs, start, **options):
    slots, attention = module(inputs, slots=start, **options)
    weights = {name: p for name, p in module.named_parameters() if not name.startswith("slots_")}
    leaves = {"start": start} | weights | ({"inputs": inputs} if inputs.requires_grad else {})
    return results_and_gradients({"slots": slots, "attention": attention}, leaves)


def check_module(
    backend, slots, length, dim, frozen, bias=False, hidden=16, by_layers=False, judge=None
):
    """Weights stay in float32 beside half-precision inputs, as they do under autocast."""
    precise = torch.promote_types(backend.dtype, torch.float32)
    module = perturbed(SlotAttention(slots, dim, hidden_dim=hidden, bias=bias))
    if (judge or backend).dtype.itemsize < 4:
        # Near a ReLU's corner, rounding decides whether a whole term of the gradient is there.
        module.mlp[1].bias.data.copy_(5 * (-1) ** torch.arange(hidden))
    if by_layers:
        module.gru.register_forward_hook(lambda *_: None)
    module.to(backend.device, precise)
    textbook = reference.TextbookSlotAttention(dim, hidden_dim=hidden, bias=bias)
    textbook.to(backend.device, torch.float64)
    textbook.load_state_dict(module.state_dict())
    # The offset would ruin a variance that was taken from the mean of the squares.
    inputs = (backend.randn(2, length, dim) + 30).detach().requires_grad_(not frozen)
    start = torch.randn(2, slots, dim).to(backend.device, precise).requires_grad_()
    (judge or backend).assert_close(
        module_results(module, inputs, start, return_attention=True),
        module_results(textbook, inputs.double(), start.double()),
        slack=4,
    )


def check_flat_rows(backend, spread):
    """The oracle sees the same rows without their offset, which it would itself round."""
    precise = torch.promote_types(backend.dtype, torch.float32)
    module = perturbed(SlotAttention(3, 13, iters=1)).to(backend.device, precise)
    textbook = reference.TextbookSlotAttention(13, iters=1).to(backend.device).double()
    textbook.load_state_dict(module.state_dict())
    inputs = (spread * backend.randn(1, 20, 13) + 12345.678).detach().requires_grad_()
    near_zero = (inputs.double() - inputs[0, 0, 0].item()).detach().requires_grad_()
    start = torch.randn(1, 3, 13).to(backend.device, precise)
    actual = {"slots": module(inputs, slots=start)}
    exact = {"slots": textbook(near_zero, start.double())[0]}
    backend.assert_close(
        results_and_gradients(actual, {"inputs": inputs, "gain": module.norm_inputs.weight}),
        results_and_gradients(exact, {"inputs": near_zero, "gain": textbook.norm_inputs.weight}),
    )


class WithPositions(SlotAttention):
    """Appends three channels, which bypass `to_k` and the scale."""

    def __init__(self):
        super().__init__(4, 10, iters=2, hidden_dim=8)
        self.to_v, self.prior = torch.nn.Linear(13, 10, bias=False), torch.nn.Linear(10, 3)

    def _features(self, inputs):
        return torch.cat([inputs, 2 * inputs[..., :3]], dim=-1)

    def _queries(self, slots):
        return torch.cat([super()._queries(slots), self.prior(slots)], dim=-1)


def check_padding_and_extra_channels(backend, monkeypatch):
    precise = torch.promote_types(backend.dtype, torch.float32)
    module = perturbed(WithPositions()).to(backend.device, precise)
    mask = ragged_mask(3, 70, backend.device)
    inputs = backend.randn(3, 70, 10)
    inputs.data[~mask] = torch.nan
    start = torch.randn(3, 4, 10).to(backend.device, precise).requires_grad_()
    actual = module_results(module, inputs, start, mask=mask, return_attention=True)

    def oracle(q, k, v, mask, scale, eps, logit_bias=None):
        assert logit_bias is None
        return reference.slot_attention(q, k, v, scale=scale, eps=eps, mask=mask)

    monkeypatch.setattr(_plain, "attend", oracle, raising=False)
    unfused = copy.deepcopy(module).double()
    unfused.fused = False
    exact = module_results(
        unfused, inputs.double(), start.double(), mask=mask, return_attention=True
    )
    backend.assert_close(actual, exact, slack=4)


def check_padding(backend, implicit):
    """The oracle sees each item's own inputs. The first item has none, and so no values' bias."""
    precise = torch.promote_types(backend.dtype, torch.float32)
    module = perturbed(SlotAttention(3, 10, iters=2, hidden_dim=8, bias=True, implicit=implicit))
    mask = ragged_mask(2, 40, backend.device)
    inputs = backend.randn(2, 40, 10)
    inputs.data[~mask] = torch.nan
    start = torch.randn(2, 3, 10).to(backend.device, precise).requires_grad_()
    textbook = reference.TextbookSlotAttention(10, iters=1, hidden_dim=8, bias=True).double()
    textbook.to(backend.device).load_state_dict(module.to(backend.device, precise).state_dict())

    def one_round(slots):
        items = zip(exact_inputs, mask, slots, strict=True)
        return torch.cat([textbook(x[present][None], own[None])[0] for x, present, own in items])

    def gradients(slots, model, x):
        weights = {name: p for name, p in model.named_parameters() if not name.startswith("slots_")}
        return results_and_gradients({"slots": slots}, {"inputs": x, "start": start} | weights)

    exact_inputs = inputs.double()
    settled = one_round(start.double())
    if implicit:
        settled = settled.detach() + (start - start.detach())
    backend.assert_close(
        gradients(module(inputs, slots=start, mask=mask), module, inputs),
        gradients(one_round(settled), textbook, exact_inputs),
        slack=4,
    )


MODULES = pytest.mark.parametrize(
    "case",
    [
        {"slots": 3, "length": 70, "dim": 13, "frozen": False, "bias": True},
        {"slots": 3, "length": 70, "dim": 13, "frozen": False, "bias": True, "by_layers": True},
        {"slots": 9, "length": 33, "dim": 64, "frozen": False, "hidden": 130},
        {"slots": 2, "length": 40, "dim": 8, "frozen": True},
        {"slots": 2, "length": 40, "dim": 8, "frozen": True, "by_layers": True},
    ],
    ids=lambda case: "-".join(map(str, case.values())),
)
WIDTHS = pytest.mark.parametrize("dim", [32, 128, 192, 256])

FLAT_ROWS = pytest.mark.parametrize("spread", [0, 0.01])


class TestCpp:
    @pytest.mark.parametrize("name", STEPS)
    def test_step(self, cpp, name):
        check_step(cpp, STEPS[name])

    def test_every_size_of_register_block(self, cpp):
        for slots in range(2, 15):
            check_step(cpp, Step(slots, 30 + slots, 5 * slots - 3, maps=True))

    def test_more_slots_and_channels_than_triton_takes(self, cpp):
        check_step(cpp, Step(40, 50, 300, 270))

    def test_large_logits(self, cpp):
        check_large_logits(cpp)

    def test_strides(self, cpp):
        check_strides(cpp)

    @MODULES
    def test_module_matches_the_textbook(self, cpp, case):
        check_module(cpp, **case)

    @WIDTHS
    def test_module_at_each_width(self, cpp, dim):
        check_module(cpp, 11, 20, dim, frozen=False, hidden=128)

    @pytest.mark.parametrize("implicit", [False, True])
    def test_padding(self, cpp, implicit):
        check_padding(cpp, implicit)

    @FLAT_ROWS
    def test_flat_rows_far_from_zero(self, cpp, spread):
        check_flat_rows(cpp, spread)

    def test_module_with_biases(self, cpp):
        check_module(cpp, 5, 1100, 13, frozen=False, bias=True)

    def test_module_on_long_inputs(self, cpp):
        check_module(cpp, 5, 2500, 20, frozen=False)

    def test_padding_and_extra_channels(self, cpp, monkeypatch):
        check_padding_and_extra_channels(cpp, monkeypatch)

    def test_nan_in_a_present_input_spoils_only_its_item(self, cpp):
        q, k = cpp.randn(2, 3, 4), cpp.randn(2, 40, 4).detach()
        k[0, 37, 1] = torch.nan
        updates = slot_attention(q, k, cpp.randn(2, 40, 4))
        assert updates[0].isnan().all()
        assert updates[1].isfinite().all()


class TestTriton:
    @pytest.mark.parametrize("name", STEPS)
    def test_step(self, triton, name):
        check_step(triton, STEPS[name])

    def test_programs_that_take_several_tiles(self, triton, monkeypatch):
        monkeypatch.setattr("occrl.attention._triton._PROGRAMS", 4)
        check_step(triton, Step(3, 300, 20, 6, masked=True, maps=True))

    def test_large_logits(self, triton):
        check_large_logits(triton)

    def test_strides(self, triton):
        check_strides(triton)

    @MODULES
    def test_module_matches_the_textbook(self, triton, case):
        check_module(triton, **case)

    @WIDTHS
    @pytest.mark.parametrize("triton", ["float32", "bfloat16"], indirect=True)
    def test_module_at_each_width(self, triton, dim):
        check_module(triton, 7, 20, dim, frozen=False, hidden=128)

    @pytest.mark.parametrize("implicit", [False, True])
    def test_padding(self, triton, implicit):
        check_padding(triton, implicit)

    @pytest.mark.parametrize("triton", ["float16", "bfloat16"], indirect=True)
    @pytest.mark.parametrize("by_layers", [False, True])
    def test_autocast_rounds_float32_inputs_once(self, triton, by_layers, monkeypatch):
        from occrl.attention import _triton

        launch, read = _triton._launch, set()

        def record(kernel, *where, **arguments):
            if "span" in arguments:
                read.add(arguments["keys"].dtype)
            launch(kernel, *where, **arguments)

        monkeypatch.setattr(_triton, "_launch", record)
        with torch.autocast(triton.device, triton.dtype):
            rough = triton._replace(dtype=torch.float32)
            check_module(rough, 3, 70, 13, frozen=False, by_layers=by_layers, judge=triton)
        assert read == {triton.dtype}

    @FLAT_ROWS
    def test_flat_rows_far_from_zero(self, triton, spread):
        check_flat_rows(triton, spread)

    def test_padding_and_extra_channels(self, triton, monkeypatch):
        check_padding_and_extra_channels(triton, monkeypatch)

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
    def test_module_at_the_benchmark_length(self, triton):
        check_module(triton, 7, 16384, 64, frozen=False)
