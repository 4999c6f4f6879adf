import pytest
import torch

from occrl.objects import ModelConfig, ObjectNetwork
from occrl.objects.slots._sinkhorn import SinkhornSlotAttention, transport_plan


def test_the_plan_shares_each_token_out_and_fills_the_slots_equally():
    torch.manual_seed(0)
    logits, weights = 2 * torch.randn(3, 4, 50), torch.randn(3, 1, 50).softmax(dim=2)
    torch.testing.assert_close(transport_plan(logits, weights).sum(1, keepdim=True), weights)
    plan = transport_plan(logits, weights, rounds=100)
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


def test_a_round_is_the_textbooks_with_the_plan_for_its_attention():
    torch.manual_seed(0)
    module = SinkhornSlotAttention(3, 8, 1)
    inputs, start = torch.randn(2, 20, 8), torch.randn(2, 3, 8)
    tokens = module.norm_inputs(inputs)
    logits = module.to_q(module.norm_slots(start)) @ module.to_k(tokens).mT / 8**0.5
    plan = transport_plan(logits, module.weigh(tokens).softmax(dim=1).mT)
    updates = plan / plan.sum(dim=2, keepdim=True) @ module.to_v(tokens)
    slots = module.gru(updates.flatten(0, 1), start.flatten(0, 1)).view_as(start)
    torch.testing.assert_close(module(inputs, slots=start), slots + module.mlp(slots))


@pytest.mark.parametrize("sinkhorn", [False, True])
def test_implicit_differentiation_changes_the_gradient_and_not_the_slots(sinkhorn):
    def run(implicit):
        torch.manual_seed(0)
        config = ModelConfig(locality=False, sinkhorn=sinkhorn, implicit=implicit)
        network = ObjectNetwork(config, objects=2, properties=2, image_size=16)
        vectors = network(torch.rand(2, 3, 16, 16)).vectors
        return vectors, *torch.autograd.grad(vectors.square().sum(), network.attention.to_v.weight)

    (slots, gradient), (same, other) = run(False), run(True)
    torch.testing.assert_close(slots, same)
    assert not torch.allclose(gradient, other, rtol=0.1)


def test_sinkhorn_and_locality_exclude_each_other():
    with pytest.raises(ValueError, match=r"cannot be combined with model\.locality"):
        ModelConfig(sinkhorn=True)
