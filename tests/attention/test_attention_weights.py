"""Modules built from saved weights: ours, and those of lucidrains' `slot-attention` package."""

import zlib

import pytest
import torch
from torch.nn.utils import prune

from occrl.attention import SlotAttention

load = SlotAttention.from_state_dict


def wave(name, *shape):
    """Irregular numbers that, unlike random ones, are the same in every release of torch."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (steps.square() + zlib.crc32(name.encode())).sin().view(shape)


def theirs():
    """A state dict with the keys of `slot_attention.SlotAttention(2, 4, hidden_dim=5)`."""
    shapes = {"slots_mu": (1, 1, 4), "slots_logsigma": (1, 1, 4)}
    layers = dict.fromkeys(["to_q.{}", "to_k.{}", "to_v.{}"], (4, 4))
    layers |= dict.fromkeys(["gru.{}_ih", "gru.{}_hh"], (12, 4))
    layers |= dict.fromkeys(["norm_input.{}", "norm_slots.{}", "norm_pre_ff.{}"], (4,))
    layers |= {"mlp.0.{}": (5, 4), "mlp.2.{}": (4, 5)}
    for key, shape in layers.items():
        shapes |= {key.format("weight"): shape, key.format("bias"): shape[:1]}
    return {key: wave(key, *shape) for key, shape in shapes.items()}


def without(state, *keys):
    return {key: weight for key, weight in state.items() if key not in keys}


def under(prefix, state):
    return {prefix + key: weight for key, weight in state.items()}


def assert_gives_their_slots(module, device="cpu"):
    """As slot-attention 1.5.2 gave them in float64, with `iters=2` and `eps=0.01`."""
    expected = [
        [-0.831793711, 2.227643241, 3.076541185, -1.661498248],
        [0.429288056, -0.388741245, 1.525005068, 0.092382468],
    ]
    inputs, noise = wave("inputs", 1, 7, 4), wave("noise", 1, 2, 4)
    like = device, module.slots_mu.dtype
    slots = module(inputs.to(*like), slots=module.initial_slots(noise.to(*like)))
    torch.testing.assert_close(slots, torch.tensor([expected], dtype=torch.float64).to(*like))


@pytest.mark.parametrize("fused", [True, False])
def test_their_weights_give_their_slots(device, fused):
    state = {key: weight.to(device) for key, weight in theirs().items()}
    assert_gives_their_slots(load(state, 2, 2, 0.01, fused=fused), device)


@pytest.mark.parametrize("triton", ["float32"], indirect=True)
def test_their_weights_give_their_slots_with_the_triton_kernels(triton):
    module = load(theirs(), 2, 2, 0.01).to(triton.device, triton.dtype)
    assert_gives_their_slots(module, triton.device)


def test_the_same_seed_draws_the_same_slots_as_their_module():
    module, inputs = load(theirs(), 2), wave("inputs", 3, 7, 4)
    torch.manual_seed(1)
    start = module.initial_slots(torch.randn(3, 6, 4, dtype=torch.float64))
    torch.manual_seed(1)
    assert module(inputs, 6).equal(module(inputs, slots=start))


def test_their_early_releases_have_a_signed_scale_and_no_biases():
    state = without(theirs(), "slots_logsigma", "to_q.bias", "to_k.bias", "to_v.bias")
    module = load(state | {"slots_sigma": torch.tensor([[[2, -3, 0, 0.5]]])}, 2)
    assert module.to_k.bias is None
    assert module.slots_log_sigma.isfinite().all()
    torch.testing.assert_close(module.slots_log_sigma.exp().float(), torch.tensor([2, 3, 0, 0.5]))


@pytest.mark.parametrize("bias", [False, True])
def test_our_weights_are_copied_and_no_random_number_is_drawn(bias):
    original = SlotAttention(3, 6, hidden_dim=2, bias=bias).bfloat16()
    seed = torch.get_rng_state()
    module = load(original.state_dict(), 4, implicit=True, fused=False)
    assert torch.get_rng_state().equal(seed)
    assert (module.num_slots, module.implicit, module.fused) == (4, True, False)
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)
    for new, old in zip(module.parameters(), original.parameters(), strict=True):
        assert new.requires_grad
        assert new.data_ptr() != old.data_ptr()


def test_mixed_precisions_take_the_widest():
    state = theirs()
    module = load(state | {"slots_mu": state["slots_mu"].half()}, 2)
    assert module.to_k.weight.equal(state["to_k.weight"])


def test_a_prefix_picks_the_module_out_of_a_model():
    other = under("a.", SlotAttention(2, 3).state_dict()) | {"steps": 7}
    state = other | under("b.slot_attn.", theirs())
    with pytest.raises(ValueError, match=r"pass prefix='a\.' or prefix='b\.slot_attn\.'"):
        load(state, 2)
    with pytest.raises(ValueError, match=r"lacks b\.slot_attn\.mlp\.2\.bias$"):
        load(without(state, "b.slot_attn.mlp.2.bias"), 2, prefix="b.slot_attn.")
    assert_gives_their_slots(load(state, 2, 2, 0.01, prefix="b.slot_attn."))


def pruned(_):
    module = SlotAttention(2, 4)
    prune.identity(module.to_k, "weight")
    return module.state_dict()


def having(key, value):
    return lambda state: state | {key: value}


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda _: "weights.pt", TypeError, r"torch\.load.*got str"),
        (lambda _: SlotAttention(2, 4), TypeError, r"state_dict\(\).*got SlotAttention"),
        (lambda _: {}, ValueError, "no slots_mu: it is empty"),
        (lambda s: {"epoch": 1, "model": s}, ValueError, "pass its entry 'model'"),
        (lambda _: dict.fromkeys(range(9)), ValueError, "it has 0, 1, .* and 3 more"),
        (lambda s: without(s, "to_k.bias"), ValueError, r"lacks to_k\.bias$"),
        (lambda s: without(s, "slots_logsigma"), ValueError, "lacks slots_logsigma$"),
        (lambda s: without(s, "mlp.0.weight"), ValueError, r"lacks mlp\.0\.weight$"),
        (pruned, ValueError, r"lacks to_k\.weight, and has to_k\.weight_orig.*load_state_dict"),
        (having("combine_heads.weight", torch.ones(4, 8)), ValueError, "MultiHeadSlotAttention"),
        (having("inputs_ff.gru.weight_ih", torch.ones(12, 4)), ValueError, "Experimental"),
        (having("to_v.weight", torch.ones(4, 6)), ValueError, r"to_v\.weight.*6\].*\[4, 4\]"),
        (having("slots_mu", torch.ones(1, 2, 4)), ValueError, r"slots_mu.*needs \[1, 1, 4\]"),
        (having("slots_mu", torch.ones(())), ValueError, r"slots_mu has shape \[\]"),
        (having("to_q.bias", [0.0] * 4), TypeError, r"to_q\.bias must be .* got list"),
        (having("to_q.bias", torch.ones(4).char()), TypeError, r"to_q\.bias .* got torch\.int8"),
    ],
)
def test_what_is_wrong_with_a_state_dict_is_named(spoil, error, message):
    with pytest.raises(error, match=message):
        load(spoil(theirs()), 2)
