import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from occrl.config import override
from occrl.data import SceneConfig, SceneGenerator
from occrl.objects import ModelConfig, ObjectNetwork, ObjectsConfig, SlotMethod
from occrl.objects.networks._geometry import position_basis
from occrl.objects.slots._initialisers import farthest_tokens
from occrl.runs import PRESETS

FULL_SIZE = {
    "model": {"encoder": "pixels", "decoder": "convolutional", "head": "separate", "width": 8},
    "scene.image_size": 16,
}


def total_loss(overrides, preset="balls"):
    method = SlotMethod(override(PRESETS[preset], {"train.batch_size": 4} | overrides))
    return method, sum(method.losses(method.draw(0, np.random.default_rng(0)).tensors).values())


@pytest.mark.parametrize(
    ("preset", "overrides"), [("balls", {}), ("balls-seeded", {}), ("balls-seeded", FULL_SIZE)]
)
@pytest.mark.parametrize("autocast", [False, True])
def test_every_weight_gets_a_finite_gradient(preset, overrides, autocast):
    with torch.autocast("cpu", enabled=autocast):
        method, loss = total_loss(overrides | {"model.decoder_layers": 2}, preset)
    loss.backward()
    for name, parameter in method.module.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("sign_only", [False, True])
def test_the_sign_mode_is_blind_to_an_offsets_length(sign_only):
    sparse = {"scene.moved": 1, "loss.matcher": "minimum", "loss.sign_only": sign_only}
    method, _ = total_loss(sparse)
    batch = method.draw(0, np.random.default_rng(0)).tensors
    true, longer, reversed_ = (
        method.losses(batch | {"offsets": factor * batch["offsets"]}) for factor in (1, 3, -1)
    )
    assert (true["latent"] == longer["latent"]) == sign_only
    assert true["latent"] != reversed_["latent"]


def test_the_minimum_refuses_scenes_with_several_offsets():
    with pytest.raises(ValueError, match=r"set scene\.moved=1"):
        total_loss({"loss.matcher": "minimum"})


def test_the_head_learns_nothing_until_the_latent_loss_starts():
    method, _ = total_loss({"loss.latent_start": 5, "train.batch_size": 2})
    for index in (4, 5):
        batch = method.draw(index, np.random.default_rng(0))
        method.step(batch, lambda name, loss: loss.backward())
        assert (method.module.head[0].weight.grad is None) == (index == 4)


def test_seeds_land_on_separate_blobs():
    contrast = torch.zeros(1, 8, 8)
    contrast[0, :2, :2], contrast[0, 6, 1], contrast[0, 3, 7] = 1, 0.5, 0.5
    picks = farthest_tokens(contrast.flatten(1), position_basis(8)[:2].flatten(1).T, 3)
    assert sorted(picks[0].tolist()) == [0, 3 * 8 + 7, 6 * 8 + 1]


def test_calibration_finds_the_background_and_each_propertys_unit():
    encoder = nn.Conv2d(3, 32, 4, stride=4)
    network = ObjectNetwork(ModelConfig(), objects=2, properties=3, image_size=16, encoder=encoder)
    images = torch.tensor([0.25, 0.5, 0.75]).view(1, 3, 1, 1).repeat(2, 1, 16, 16)
    images[:, :, :4] = 1
    network.calibrate(images, torch.tensor([[[30.0, 0, 0], [0, -0.5, 0]]]))
    assert torch.equal(
        network.background, torch.tensor([0.25, 0.5, 0.75])[:, None, None].expand(3, 16, 16)
    )
    assert network.offset_unit.tolist() == [30, 0.5, 1]
    assert network(images).latents.shape == (2, 3, 3)


def test_encoding_is_independent_of_batching_and_follows_the_images_size():
    method = SlotMethod(ObjectsConfig())
    model, images = (
        method.model,
        SceneGenerator(SceneConfig()).labelled(11, np.random.default_rng(0)).images,
    )
    together = model.encode(images)
    for whole, part in zip(
        together.arrays().values(), model.encode(images[5:6]).arrays().values(), strict=True
    ):
        np.testing.assert_array_equal(whole[5:6], part)
    assert not np.array_equal(model.encode(images, seed=1).latents, together.latents)
    masks = model.encode([Image.fromarray(images[0]).resize((90, 50))]).masks
    assert masks.shape == (1, 4, 50, 90)
    np.testing.assert_allclose(masks.sum(axis=1), 1, atol=1e-5)
    assert model.encode([]).latents.shape == (0, 4, 2)
