"""A new method is one recipe. This one learns the mean colour of images that it makes up."""

import csv
import dataclasses
import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import occrl
from occrl.cli import app
from occrl.experiments import evaluate
from occrl.report import Headline, Report
from occrl.runs import _registry, register
from occrl.training import Batch, Export, Recipe, Stream, TrainConfig, seeded_weights, stream

SIDE = 2
TRAIN = TrainConfig(
    steps=60, learning_rate=0.1, warmup_steps=0, decay_fraction=0, accelerator="cpu"
)


@dataclasses.dataclass(frozen=True)
class TintConfig:
    seed: int = 0
    train: TrainConfig = TRAIN


class TintModel:
    def __init__(self, config):
        with seeded_weights(config.seed):
            self.module, self.config = torch.nn.Linear(3 * SIDE**2, 3), config

    def encode(self, pixels):
        return self.module(torch.from_numpy(pixels).flatten(1) / 255).detach().numpy()

    def export(self):
        return Export(SIDE, lambda pixels, *_: {"tint": self.encode(pixels)})


def images(rng):
    return rng.integers(256, size=(32, SIDE, SIDE, 3), dtype=np.uint8)


class TintMethod:
    notes = ()

    def __init__(self, config):
        self.config, self.model = config, TintModel(config)
        self.module = self.model.module

    def optimizers(self):
        return {
            "model": torch.optim.Adam(self.module.parameters(), self.config.train.learning_rate)
        }

    def draw(self, index, rng):
        return Batch({"pixels": torch.from_numpy(images(rng))})

    def graph_obstacle(self, device):
        return ""

    def step(self, batch, update):
        pixels = batch.tensors["pixels"] / 255
        loss = (self.module(pixels.flatten(1)) - pixels.mean(dim=(1, 2))).square().mean()
        update("model", loss)
        return {"tint": loss}

    def validate(self):
        pixels = images(stream(Stream.TEST))
        return {
            "error": float(abs(self.model.encode(pixels) - pixels.mean(axis=(1, 2)) / 255).mean())
        }


def review(method):
    scores = method.validate()
    return scores, Report("A toy.", [Headline("Error", f"{scores['error']:.2f}", "")], [], [])


@pytest.fixture(autouse=True)
def _tint():
    register(
        Recipe(
            TintConfig, {"tint": TintConfig()}, TintMethod, TintModel, TintMethod.validate, review
        )
    )
    yield
    del _registry.RECIPES[TintConfig], _registry.PRESETS["tint"]


def test_it_trains_resumes_evaluates_loads_and_exports(tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    occrl.train(TintConfig(), out=whole)
    occrl.train("tint", out=parts, overrides={"train.steps": 20})
    occrl.train("tint", out=parts, overrides={"train.steps": 60}, resume=True)
    assert (whole / "model.safetensors").read_bytes() == (parts / "model.safetensors").read_bytes()

    error = evaluate(parts)["error"]
    assert error == json.loads((parts / "metrics.json").read_text())["error"]
    assert error < TintMethod(TintConfig()).validate()["error"] / 5
    assert "A toy." in (parts / "report.html").read_text(encoding="utf-8")

    pixels, table = images(np.random.default_rng(0)), tmp_path / "tints.csv"
    np.save(tmp_path / "images.npy", pixels)
    command = ["encode", str(parts), str(tmp_path / "images.npy"), "--out", str(table)]
    assert CliRunner().invoke(app, command).exit_code == 0
    greens = [float(row["tint_1"]) for row in csv.DictReader(table.read_text().splitlines())]
    np.testing.assert_allclose(greens, occrl.load(parts).encode(pixels)[:, 1], atol=1e-6)
