import math

import pytest
import torch

from occrl.factors import (
    Features,
    MatchingDiscriminator,
    ModelConfig,
    SplitAutoencoder,
    StackedDiscriminator,
    adversarial_loss,
    generator_loss,
    matching_loss,
    swap_loss,
)
from occrl.factors.mathieu._method import prior_divergence


def test_swap_loss_redraws_each_image_with_the_others_common_feature():
    first, second = torch.tensor([[1.0, 5.0]] * 3), torch.tensor([[2.0, 8.0]] * 3)
    features = (Features(each[:, :1], each[:, 1:]) for each in (first, second))
    loss = swap_loss(lambda *parts: torch.cat(parts, dim=1), first, second, *features)
    assert loss == (5 - 8) ** 2 + (8 - 5) ** 2


def test_adversarial_loss_is_equation_7_with_its_epsilon():
    logits = torch.tensor([0.8, 0.3]).logit()
    assert adversarial_loss(logits[:1], logits[1:]) == pytest.approx(math.log(0.8 * 0.7))
    sure = torch.tensor([1e4])
    assert adversarial_loss(-sure, sure) == pytest.approx(2 * math.log(1e-12))


@pytest.mark.parametrize(("non_saturating", "slope"), [(False, 0), (True, -1)])
def test_only_the_non_saturating_loss_pulls_while_the_discriminator_wins(non_saturating, slope):
    logit = torch.tensor([-20.0], requires_grad=True)
    generator_loss(logit, non_saturating=non_saturating).backward()
    assert logit.grad.item() == pytest.approx(slope, abs=1e-6)


def test_matching_loss_accepts_any_image_of_the_same_group():
    embeddings, swapped = 10 * torch.eye(3), 10 * torch.eye(3)[[1, 0, 2]]
    assert matching_loss(embeddings, swapped, torch.tensor([7, 7, 8])) == pytest.approx(0)
    assert matching_loss(embeddings, swapped, torch.tensor([6, 7, 8])) > 10


def test_prior_divergence_is_torchs():
    mean, log_variance = torch.linspace(-1, 2, 12).reshape(2, 2, 3)
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(
        normal(mean, (log_variance / 2).exp()), normal(0, 1)
    )
    assert prior_divergence(mean, log_variance) == pytest.approx(expected.sum(dim=1).mean().item())


@pytest.mark.parametrize("size", [9, 16, 30])
@pytest.mark.parametrize("normalization", ["none", "batch", "instance"])
def test_networks_take_any_size(size, normalization):
    torch.manual_seed(0)
    config = ModelConfig(varying=3, common=5, stages=3, width=4, normalization=normalization)
    network, images = (
        SplitAutoencoder(config, channels=3, image_size=size),
        torch.rand(2, 3, size, size),
    )
    features = network.encode(images)
    assert [each.shape for each in features] == [(2, 3), (2, 5)]
    drawn = network.decode(*features)
    assert drawn.shape == images.shape
    assert 0 <= drawn.min() < drawn.max() <= 1
    for kind in (StackedDiscriminator, MatchingDiscriminator):
        assert kind(config, channels=3, image_size=size)(images, drawn).shape == (2,)


@pytest.mark.parametrize(("target", "moves"), [(1.0, True), (-1.0, False)])
def test_a_clamped_pixel_can_come_back_but_is_pushed_no_further(target, moves):
    network = SplitAutoencoder(ModelConfig(varying=1, common=1), channels=1, image_size=8)
    bias = network.decoder.stages[-1].bias
    torch.nn.init.constant_(bias, -100)
    (network.decode(torch.zeros(1, 1), torch.zeros(1, 1)) - target).square().sum().backward()
    assert bool(bias.grad) == moves
