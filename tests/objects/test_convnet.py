import json

import numpy as np
import pytest
import torch

import occrl
from occrl.data import SceneGenerator
from occrl.objects import offset_loss
from occrl.objects.convnet._network import resnet18


def test_the_full_width_has_the_published_number_of_weights():
    with torch.device("meta"):
        assert sum(each.numel() for each in resnet18(64, 1000).parameters()) == 11_689_512


def test_equation_1_needs_the_offsets_in_the_outputs_order():
    before, offsets = torch.zeros(1, 2, 1), torch.tensor([[[2.0], [0.0]]])
    assert offset_loss(before, offsets, offsets) == 0
    assert offset_loss(before, offsets.flip(1), offsets) == 4


def test_the_baseline_learns_one_object_and_loads_again(tmp_path):
    overrides = {
        "scene": {"objects": 1, "image_size": 32, "radius": 0.2},
        "model": {"width": 4},
        "train": {"steps": 150, "warmup_steps": 10, "validate_every": 0, "accelerator": "cpu"},
        "eval": {"scenes": 48},
    }
    model = occrl.train("convnet", out=tmp_path, overrides=overrides)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["mcc"] > 0.9
    assert metrics["latent_error"] < metrics["untrained"]["latent_error"] / 2
    images = SceneGenerator(model.config.scene).labelled(50, np.random.default_rng(0)).images
    latents = occrl.load(tmp_path).encode(images)
    assert latents.shape == (50, 1, 2)
    np.testing.assert_array_equal(latents[-3:], model.encode(images[-3:]))
    with pytest.raises(ValueError, match="another method"):
        occrl.train("balls", out=tmp_path, resume=True)
