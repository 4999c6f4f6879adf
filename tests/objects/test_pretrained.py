"""`model.encoder` of the preset `pairs`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import occrl
from occrl.config import read_toml
from occrl.objects import ObjectnessConfig, ObjectnessNetwork
from occrl.objects.objectness._pretrained import FrozenEncoder
from occrl.runs._settings import for_new_run

PAIRS = Path(__file__).parents[1] / "runs/format-1/pairs.npz"
BRIEF = {"train.steps": 2, "train.batch_size": 2, "train.validate_every": 0}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCCRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/features"


def saved(folder, config=None):
    config = config or transformers.Dinov2Config(**SIZES)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def test_a_run_caches_its_features_resumes_and_knows_its_weights(tmp_path, cache, monkeypatch):
    encoder, run = tmp_path / "encoder", tmp_path / "run"
    settings, images = BRIEF | {"model.encoder": saved(encoder)}, np.load(PAIRS)["before"]
    model = occrl.train("pairs", data=PAIRS, out=run, overrides=settings)
    revision = read_toml(run / "config.toml")["model.encoder_revision"]
    assert str(tmp_path) not in (run / "report.html").read_text("utf-8")
    weights = safetensors.torch.load_file(run / "model.safetensors")
    plain = ObjectnessNetwork(ObjectnessConfig().model, properties=2, image_size=16).state_dict()
    assert weights.keys() - plain.keys() == {"encoder.adapt.weight", "encoder.adapt.bias"}
    assert model.module.encoder.adapt.weight.grad.any()

    cached, kept = model.encode(images[:3]).latents, sorted(cache.glob(f"{revision}/*"))
    model.encode(255 - images[:3])
    assert sorted(cache.glob("*/*")) == kept
    computed, compute = [], FrozenEncoder._compute
    monkeypatch.setattr(FrozenEncoder, "_compute", lambda x, y: computed.append(y) or compute(x, y))
    shutil.copytree(run, tmp_path / "copy")
    moved = {"train.steps": 3, "model.encoder": str(shutil.copytree(encoder, tmp_path / "moved"))}
    occrl.train("pairs", data=PAIRS, out=tmp_path / "copy", overrides=moved, resume=True)
    assert "offset_r2" in occrl.evaluate(run)
    assert {each.shape[-1] for each in computed} == {4}
    shutil.rmtree(cache)
    np.testing.assert_array_equal(occrl.load(run).encode(images[:3]).latents, cached)

    with pytest.raises(ValueError, match="cannot resume"):
        occrl.train("pairs", data=PAIRS, out=run, overrides={"model.encoder": ""}, resume=True)
    other = {"model.encoder": saved(tmp_path / "other")}
    assert for_new_run(model.config, other).model.encoder_revision == ""
    saved(encoder)
    with pytest.raises(ValueError, match="the weights that it was trained with"):
        occrl.load(run)


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        (transformers.Dinov2WithRegistersConfig(**SIZES), (8, 4, 4)),
        (transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]), (8, 56, 56)),
    ],
)
def test_features_are_a_grid_whatever_the_architecture(config, shape, tmp_path):
    assert FrozenEncoder(saved(tmp_path, config))(torch.rand(2, 3, 9, 9)).shape == (2, *shape)


def test_what_is_no_encoder_of_images_is_refused(tmp_path):
    text = transformers.BertConfig(vocab_size=4, intermediate_size=4, **SIZES)
    for folder in (str(tmp_path), saved(tmp_path / "text", text)):
        with pytest.raises(ValueError, match="must be an encoder of images"):
            FrozenEncoder(folder)
    with pytest.raises(ValueError, match="must not hide or shuffle"):
        FrozenEncoder(saved(tmp_path / "mae", transformers.ViTMAEConfig(**SIZES)))


def test_without_the_weights_or_the_extra_the_error_says_what_to_get(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"is no folder.*hf download"):
        occrl.train("pairs", data=PAIRS, overrides={"model.encoder": str(tmp_path / "absent")})
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModuleNotFoundError, match=r"occrl\[pretrained\]"):
        occrl.train("pairs", data=PAIRS, overrides={"model.encoder": "facebook/dinov2-small"})


def test_dinov2_from_the_hub_places_a_square():
    try:
        frozen = FrozenEncoder("facebook/dinov2-small")
    except ValueError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip("the hub cannot be reached")
    image = torch.full((1, 3, 64, 64), 0.5)
    image[0, 0, 8:24, 40:56] = 1
    features = frozen(image)[0].float()
    likeness = torch.einsum("c,chw->hw", features[:, 4, 12], features)
    assert likeness[2:6, 10:14].mean() > likeness[10:14, 2:6].mean() + 0.2
    assert (len(frozen.revision), frozen.shape) == (40, (384, 16, 16))
