"""The networks' shapes, and the paths that each feature takes through them."""

import pytest
import torch

from occrl.config import override
from occrl.factors import (
    FactorsConfig,
    MatchingDiscriminator,
    ModelConfig,
    SplitAutoencoder,
    StackedDiscriminator,
)
from occrl.factors._networks import _InstanceNorm

SMALL = {"varying": 3, "common": 5, "width": 4, "discriminator_width": 2, "stages": 3}


@pytest.mark.parametrize("normalization", ["none", "batch", "instance"])
@pytest.mark.parametrize(("channels", "size"), [(1, 17), (3, 30)])
def test_every_weight_of_the_modulated_networks_learns(normalization, channels, size):
    config = ModelConfig(**SMALL, networks="modulated", normalization=normalization)
    network = SplitAutoencoder(config, channels=channels, image_size=size)
    images = torch.rand(4, channels, size, size)
    decoded = network.decode(*network.encode(images))
    assert decoded.shape == images.shape
    (decoded - images).square().sum().backward()
    assert all(x.grad.any() for name, x in network.named_parameters() if "weight" in name)


def test_only_the_common_feature_reads_the_means_and_sets_the_gains():
    network = SplitAutoencoder(
        ModelConfig(**SMALL, networks="modulated"), channels=3, image_size=16
    )
    with torch.no_grad():
        network.encoder.end.weight.zero_()
        network.decoder.start.weight.zero_()
    varying, common = network.encode(torch.rand(2, 3, 16, 16))
    assert torch.allclose(*varying)
    assert not torch.allclose(*common)
    assert torch.allclose(*network.decode(torch.randn(2, 3), common[[0, 0]]))
    assert not torch.allclose(*network.decode(varying, torch.randn(2, 5)))


def test_the_softmax_gives_the_varying_feature_its_sum():
    network = SplitAutoencoder(ModelConfig(**SMALL, softmax_sum=0.25), channels=1, image_size=16)
    varying, common = network.encode(torch.rand(4, 1, 16, 16))
    torch.testing.assert_close(varying.sum(dim=1), torch.full((4,), 0.25))
    assert varying.min() > 0 > common.min()


@pytest.mark.parametrize("kind", [StackedDiscriminator, MatchingDiscriminator])
@pytest.mark.parametrize("size", [16, 30])
def test_a_discriminator_of_halved_images_is_blind_to_a_chequerboard(kind, size):
    first, second = torch.rand(2, 4, 3, size, size)
    signs = (-1) ** torch.arange(size)
    chequered = second + 0.5 * signs * signs[:, None]
    for halvings in (0, 1, 2):
        config = ModelConfig(**SMALL, discriminator_halvings=halvings)
        critic = kind(config, channels=3, image_size=size)
        blind = torch.allclose(critic(first, second), critic(first, chequered), atol=1e-4)
        assert blind == (halvings > 0)


def test_instance_normalisation_is_torchs():
    maps = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(_InstanceNorm(3)(maps), torch.nn.InstanceNorm2d(3)(maps))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"discriminator_halvings": 2}, "no stage left"),
        ({"softmax_sum": 1, "varying": 1}, "at least 2 values"),
    ],
)
def test_networks_that_could_learn_nothing_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        override(FactorsConfig(), {"model": model})
