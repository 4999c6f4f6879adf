"""A step of the baseline against equation 1."""

import numpy as np
import pytest
import torch

from occrl.config import override
from occrl.data import SceneGenerator
from occrl.runs import PRESETS, build


@pytest.fixture
def method():
    tiny = {"scene": {"objects": 3, "image_size": 32}, "model.width": 4, "train.batch_size": 4}
    method = build("convnet", override(PRESETS["convnet"], tiny))
    # Each block starts as its strided shortcut, and those together see only the images' corner.
    for layer in method.module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.weight)
    return method


def test_a_step_goes_down_equation_1_in_units_of_the_typical_offset(method):
    batch, network, asked = method.draw(0, np.random.default_rng(0)), method.module, []
    network.train()
    logged = method.step(batch, lambda *update: asked.append(update))
    pairs = method.pairs.show(batch.tensors)
    outputs = network(torch.cat([pairs.before, pairs.after]))
    change = outputs[4:] - outputs[:4]
    assert change.abs().mean() > 0.1
    plain = torch.nn.functional.mse_loss(change, pairs.offsets / network.offset_unit)
    ((name, loss),) = asked
    assert name == "model"
    torch.testing.assert_close([loss, logged["latent"]], [plain, plain])
    torch.testing.assert_close(
        *(torch.autograd.grad(x, network.parameters()) for x in (loss, plain))
    )


def test_each_offset_is_that_of_the_object_in_its_place(method):
    drawn = method.draw(0, np.random.default_rng(0)).tensors
    scenes = SceneGenerator(method.config.scene)
    ordered, shuffled = (
        scenes.pairs(4, np.random.default_rng(0), ordered=each).offsets for each in (True, False)
    )
    assert torch.equal(method.pairs.show(drawn).offsets, ordered)
    assert not torch.equal(ordered, shuffled)


def test_the_model_gives_latents_in_the_offsets_own_units(method):
    images = next(method.pairs.validation()).before[:3]
    outputs = method.module(torch.tensor(images).movedim(-1, 1) / 255).detach()
    latents = outputs * method.module.offset_unit
    np.testing.assert_allclose(method.model.encode(images), latents, atol=1e-6)
