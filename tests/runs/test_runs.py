import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import occrl
from occrl import evaluate
from occrl.data import SceneGenerator
from occrl.objects import SlotMethod
from occrl.training import TrainingDivergedError

SMALL = {
    "scene": {"objects": 2, "image_size": 32, "radius": 0.12},
    "train": {"steps": 1000, "validate_every": 500, "accelerator": "cpu"},
    "loss": {"latent_start": 400, "pixel_stride": 2},
    "eval": {"scenes": 100, "validation_scenes": 8},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "R&D é"
    return occrl.train("balls", out=folder, overrides=SMALL), folder


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained[1], tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_short_run_learns_and_is_scored_the_same_when_loaded(trained):
    metrics = json.loads((trained[1] / "metrics.json").read_text())
    assert metrics["mcc"] > 0.98
    assert metrics["ld"] > 0.96
    assert metrics["mask_iou"] > 0.6
    assert metrics["untrained"]["ld"] < 0.5
    assert evaluate(trained[1]).items() <= metrics.items()


def test_a_loaded_model_finds_the_objects_in_the_offsets_units(trained):
    model, folder = trained
    scenes = SceneGenerator(model.config.scene).labelled(40, np.random.default_rng(0))
    found = occrl.load(folder).encode(scenes.images)
    np.testing.assert_array_equal(found.latents, model.encode(scenes.images).latents)
    assert (found.is_object.sum(axis=1) == 2).all()
    middles = found.latents[found.is_object].reshape(40, 2, 2).mean(axis=1)
    assert (middles - scenes.latents.mean(axis=1)).std(axis=0).max() < 0.02
    assert not model.encode(np.full((1, 32, 32), 255, np.uint8)).is_object.any()


def test_the_report_is_self_contained(trained):
    page = (trained[1] / "report.html").read_text(encoding="utf-8")
    assert "<h1>R&amp;D é</h1>" in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 5
    assert len(list((trained[1] / "figures").glob("*.png"))) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 1}, "seed = 1: it was started with 0"),
        ({"resume": True, "overrides": {"train.steps": 3}}, "at step 1000, past"),
    ],
)
def test_an_existing_run_is_left_alone(copy, arguments, message):
    before = contents(copy)
    with pytest.raises((FileExistsError, ValueError), match=message):
        occrl.train("balls", out=copy, **arguments)
    assert contents(copy) == before


def test_a_crashed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    overrides = SMALL | {"train.steps": 6, "train.checkpoint_every": 2, "eval.scenes": 8}
    state = torch.get_rng_state()
    occrl.train("balls", out=tmp_path / "whole", overrides=overrides)
    assert torch.equal(torch.get_rng_state(), state)
    assert "have not bound" in (tmp_path / "whole/report.html").read_text(encoding="utf-8")
    draw = SlotMethod.draw
    with monkeypatch.context() as patch:
        patch.setattr(SlotMethod, "draw", lambda m, i, rng: draw(m, i, rng) if i < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            occrl.train("balls", out=tmp_path / "broken", overrides=overrides)
    with pytest.raises(FileNotFoundError, match="--resume"):
        occrl.load(tmp_path / "broken")
    occrl.train(tmp_path / "broken/config.toml", resume=True)
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_a_diverging_run_stops(tmp_path):
    with pytest.raises(TrainingDivergedError, match="learning_rate"):
        occrl.train("balls", out=tmp_path, overrides=SMALL | {"train.learning_rate": 1e30})


def test_damaged_files_are_named(copy):
    for name in ("model.safetensors", "checkpoint.pt"):
        (copy / name).write_bytes((copy / name).read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        occrl.load(copy)
    with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged"):
        occrl.train("balls", out=copy, resume=True)


def test_importing_the_package_leaves_torch_alone():
    check = "import occrl, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
