import pytest
import torch

from occrl.attention import SlotAttention, slot_attention


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_slots_compete_for_inputs_and_average_their_share():
    q = torch.tensor([[[50.0], [-50.0]]])
    k = torch.tensor([[[1.0], [1.0], [-1.0]]])
    v = torch.tensor([[[2.0], [4.0], [10.0]]])
    updates, attention = slot_attention(q, k, v, return_attention=True)
    torch.testing.assert_close(updates, torch.tensor([[[3.0], [10.0]]]))
    torch.testing.assert_close(attention, torch.tensor([[[1.0, 1, 0], [0, 0, 1]]]))


def test_masked_inputs_are_ignored_even_when_nan():
    q, k, v = torch.randn(2, 3, 4), torch.randn(2, 6, 4), torch.randn(2, 6, 5)
    mask = torch.tensor([[True] * 4 + [False] * 2, [False] * 6])
    k[~mask] = v[~mask] = torch.nan
    updates, attention = slot_attention(q, k, v, mask=mask, return_attention=True)
    torch.testing.assert_close(updates[:1], slot_attention(q[:1], k[:1, :4], v[:1, :4]))
    assert not updates[1].any()
    assert not attention.mT[~mask].any()


def test_module_equals_the_unfolded_algorithm():
    module = SlotAttention(3, 8).double()
    inputs, start = torch.randn(2, 10, 8).double(), torch.randn(2, 3, 8).double()
    k, v = module.to_k(module.norm_inputs(inputs)), module.to_v(module.norm_inputs(inputs))
    slots = start
    for _ in range(3):
        weights = (module.to_q(module.norm_slots(slots)) @ k.mT / 8**0.5).softmax(1) + 1e-8
        updates = weights / weights.sum(2, keepdim=True) @ v
        slots = module.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view(2, 3, 8)
        slots = slots + module.mlp(slots)
    torch.testing.assert_close(module(inputs, slots=start), slots)


def test_every_parameter_gets_a_finite_gradient_under_autocast_and_padding():
    module = SlotAttention(3, 8)
    inputs = torch.randn(2, 10, 8)
    inputs[:, 7:] = torch.nan
    with torch.autocast("cpu"):
        slots = module(inputs, num_slots=5, mask=inputs.isfinite().all(-1))
    assert slots.shape == (2, 5, 8)
    slots.square().sum().backward()
    for name, parameter in module.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any(), name


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"\[2, 3, 4\], \[2, 6, 5\]"):
        slot_attention(torch.zeros(2, 3, 4), torch.zeros(2, 6, 5), torch.zeros(2, 6, 5))
