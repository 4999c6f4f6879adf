"""What the stacked discriminator is shown, and what it is asked."""

import math

import numpy as np
import pytest
import torch

from occrl.config import override
from occrl.factors import FactorsConfig, FactorsMethod
from occrl.factors._losses import mismatch_loss


def take_step(**loss):
    """Return the batch, the discriminator's calls and its loss, with no weight changed."""
    config = override(FactorsConfig(), {"model.discriminator": "stacked", "loss": loss})
    method, calls = FactorsMethod(config), []
    method.critic.register_forward_hook(lambda _, pair, logits: calls.append((*pair, logits)))
    batch = method.draw(0, np.random.default_rng(0))
    losses = method.step(batch, lambda name, loss: None)
    return batch.tensors, calls, losses["discriminator"].item()


def test_mismatch_loss_leaves_out_pairs_that_share_a_group():
    logits = torch.tensor([0.25, 0.99]).logit()
    assert mismatch_loss(logits, torch.tensor([True, False])) == pytest.approx(-math.log(0.75))
    assert mismatch_loss(logits, torch.tensor([False, False])) == 0


def test_mismatched_real_pairs_are_further_negatives():
    _, _, plain = take_step()
    drawn, ((first, second, logits), _), loss = take_step(mismatched_weight=2)
    assert torch.equal(first.chunk(3)[2], first.chunk(3)[0])
    assert torch.equal(second.chunk(3)[2], second.chunk(3)[0].roll(1, 0))
    differ = drawn["groups"] != drawn["groups"].roll(1)
    assert 0 < differ.sum() < len(differ)
    rejected = (1 - logits.chunk(3)[2][differ].sigmoid()).log().mean().item()
    assert loss == pytest.approx(plain - 2 * rejected, rel=1e-5)


def test_real_and_drawn_images_get_the_same_amount_of_noise_in_both_turns():
    _, clean, _ = take_step()
    _, noisy, _ = take_step(discriminator_noise=0.3)
    first, second = (ours - plain for ours, plain in zip(noisy[0][:2], clean[0][:2], strict=True))
    for noise in (first, *second.chunk(2)):
        assert noise.std().item() == pytest.approx(0.3, rel=0.1)
    assert torch.equal(noisy[1][1], noisy[0][1].chunk(2)[1])
