import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from occrl.objects import ModelConfig, ObjectModel, ObjectNetwork, ObjectsConfig, Target
from occrl.objects.slots._broadcast import one_for_each_object
from occrl.runs import PRESETS

SIDE, WIDTH = 16, 8
SEEDED = dataclasses.asdict(PRESETS["balls-seeded"].model) | {"width": WIDTH}
SWITCHES = {
    "default": {},
    "softmax": {"encoder": "patches", "decoder": "mlp", "sinkhorn": False, "implicit": False},
    "seeded": SEEDED,
    "fitted": SEEDED | {"fit_background": True, "centred_decoder": True},
    "paper": {"encoder": "pixels", "decoder": "convolutional", "head": "separate"},
}


def build(parts=lambda config: {}, **switches):
    torch.manual_seed(0)
    config = ModelConfig(**switches | {"width": WIDTH})
    return ObjectNetwork(config, objects=2, properties=2, image_size=SIDE, **parts(config))


@pytest.fixture(params=SWITCHES)
def network(request):
    return build(**SWITCHES[request.param])


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tags, self.names = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__)
        # Indexing has the tag of a changing shape, which is true only of a boolean index.
        if operation is torch.ops.aten.index.Tensor:
            assert all(each is None or each.dtype == torch.int64 for each in args[1])
        else:
            self.tags.update(operation.tags)
        return operation(*args, **(kwargs or {}))


def test_a_pass_neither_reads_values_nor_draws_nor_copies_from_the_host(network):
    images, noise = torch.rand(2, 3, SIDE, SIDE), torch.randn(2, 3, WIDTH)
    rows = torch.arange(1, SIDE, 4)
    with Operations() as seen:
        slots = network(images, noise)
        drawn, _ = network.decode(slots.vectors, rows, rows)
        network.target.contrast(network.level(images))
        (drawn.sum() + slots.latents.sum()).backward()
    assert {"convolution", "convolution_backward"} <= seen.names
    assert not seen.names & {"lift_fresh", "nonzero", "masked_select"}
    tag = torch.Tag
    assert not seen.tags & {
        tag.data_dependent_output,
        tag.dynamic_output_shape,
        tag.nondeterministic_seeded,
    }


def test_decode_takes_indices_as_well_as_slices(network):
    vectors = torch.randn(2, 3, WIDTH)
    rows, columns = slice(1, None, 4), slice(0, None, 2)
    every = torch.arange(SIDE)
    expected = network.decode(vectors, rows, columns)
    assert expected[0].shape == (2, 3, 4, 8)
    for indices in [(every[rows], every[columns]), (rows, every[columns]), (every[rows], columns)]:
        torch.testing.assert_close(network.decode(vectors, *indices), expected, rtol=0, atol=0)


class LearnedSlots(nn.Module):
    def __init__(self):
        super().__init__()
        self.slots = nn.Parameter(torch.randn(3, WIDTH))

    def forward(self, cues):
        return self.slots.expand_as(cues.noise)


class LinearDecoder(nn.Linear):
    def forward(self, slots, pixels, places):
        return (super().forward(slots).unflatten(2, (-1, 4)) @ pixels.basis).movedim(2, 0)


class FeatureTarget(Target):
    """Five frozen features at half the resolution."""

    def __init__(self):
        super().__init__(5, SIDE // 2)
        self.backbone = nn.Conv2d(3, 5, 2, stride=2).requires_grad_(False)

    def forward(self, images):
        return self.backbone(images)

    def calibrate(self, images):
        self.background.copy_(self(images).mean(dim=0))


TOYS = {
    "encoder": lambda config: nn.Conv2d(3, WIDTH, *[config.token_size] * 2),
    "initialiser": lambda _: LearnedSlots(),
    "decoder": lambda _: LinearDecoder(WIDTH, 4 * 4),
    "target": lambda _: FeatureTarget(),
}


@pytest.mark.parametrize("switches", SWITCHES.values(), ids=SWITCHES)
@pytest.mark.parametrize("part", TOYS)
def test_a_part_can_be_replaced_with_no_other_change(part, switches):
    network = build(lambda config: {part: TOYS[part](config)}, **switches)
    images, noise = torch.rand(2, 3, SIDE, SIDE), torch.randn(2, 3, WIDTH)
    network.calibrate(images, torch.ones(2, 1, 2))

    def error():
        drawn, _ = network.decode(network(images, noise).vectors)
        assert drawn.shape == ((2, 5, 8, 8) if part == "target" else images.shape)
        return nn.functional.mse_loss(drawn, network.level(images))

    before = error()
    before.backward()
    trained = network.encoder if part == "target" else getattr(network, part)
    assert all(each.grad.any() for each in trained.parameters())
    torch.optim.SGD(network.parameters(), 1e-3).step()
    assert error() < before

    network.load_state_dict(network.state_dict())
    found = ObjectModel(network, ObjectsConfig()).encode(np.zeros((1, SIDE, SIDE, 3), np.uint8))
    assert found.masks.shape == (1, 3, SIDE, SIDE)


def test_the_settings_of_objectness_do_not_build_slot_attention():
    with pytest.raises(TypeError, match="ObjectnessNetwork"):
        ObjectNetwork(PRESETS["pairs"].model, objects=2, properties=2, image_size=SIDE)


def test_the_full_size_networks_layers_pass_the_signal_on():
    network = build(**SWITCHES["paper"])
    maps = torch.randn(4, 3, SIDE, SIDE)
    assert network.encoder(maps).square().mean() > 0.1
    assert network.decoder.layers[:-1](torch.randn(4, WIDTH, 8, 8)).square().mean() > 0.1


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
        ModelConfig(locality=True)


def test_the_fused_error_is_that_of_the_decoded_images(network):
    images, rows = torch.rand(2, 3, SIDE, SIDE), torch.arange(1, SIDE, 4)
    network.calibrate(images, torch.ones(2, 1, 2))
    network.gain.fill_(1.7)
    vectors = torch.randn(2, 3, WIDTH, requires_grad=True)
    differences = network.decode(vectors, rows)[0] - network.level(images)[:, :, rows]
    errors = (
        network.reconstruction_error(vectors, images, rows),
        (1.7 * differences).square().mean(),
    )
    torch.testing.assert_close(*[(x, *torch.autograd.grad(x, vectors)) for x in errors])


@pytest.mark.parametrize("background", [0.0, 0.3, 1.0])
def test_at_first_edges_outweigh_a_flat_image_of_any_colour(background):
    torch.manual_seed(0)
    network = ObjectNetwork(ModelConfig(), objects=2, properties=2, image_size=64)
    images = torch.full((1, 3, 64, 64), background)
    assert network.encoder(images).abs().max() < 1e-4
    images[..., 10:19, 10:19] = torch.tensor([0.9, 0.5, 0.1])[:, None, None]
    _, attention = network.attention(
        network.encoder(images).flatten(2).mT + network.embed_position(network.token_basis[:, :2]),
        return_attention=True,
    )
    shares = attention.mean(dim=1).view(16, 16)
    assert shares[2:5, 2:5].mean() > 1.5 * shares[8:, 8:].mean()


def test_slots_that_draw_one_object_share_a_mask_and_the_emptiest_takes_the_background():
    masks = torch.tensor(
        [
            [0.3, 0.4, 0.0, 0.0, 0.0],
            [0.0, 0.0, 0.9, 0.1, 0.0],
            [0.7, 0.6, 0.0, 0.0, 0.0],
            [0.0, 0.0, 0.1, 0.9, 1.0],
        ]
    )
    expected = torch.stack([masks[3], masks[1], masks[0] + masks[2]])
    torch.testing.assert_close(one_for_each_object(masks[None])[0], expected)


@torch.no_grad()
def test_each_image_keeps_the_start_that_reconstructs_it_best():
    network, images = build(starts=3), torch.rand(12, 3, SIDE, SIDE)
    noise = torch.randn(12, 3, WIDTH)

    def errors(slots):
        return (network.decode(slots.vectors)[0] - images).square().sum(dim=(1, 2, 3))

    each = torch.stack([errors(network(images, noise.roll(turn, dims=2))) for turn in range(3)])
    assert len(each.argmin(dim=0).unique()) > 1
    assert errors(network.find(images, noise).slots).equal(each.amin(dim=0))
