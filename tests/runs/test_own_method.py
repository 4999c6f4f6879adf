"""The examples of docs/extending.md get all that a built-in method has."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import occrl
from occrl.cli import app
from occrl.objects import ObjectsConfig, SlotMethod
from occrl.runs import resolve
from occrl.training import TrainingWarning

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
BRIEF = {"train.steps": 3, "train.batch_size": 2, "train.validate_every": 0, "eval.scenes": 8}


@pytest.fixture
def registered(tmp_path, monkeypatch, own_presets):
    """Runs the examples up to their first training."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLES:
        exec(example.partition("occrl.train(")[0], names)


def test_each_example_is_short_and_uses_public_names():
    assert max(len(each.splitlines()) for each in EXAMPLES) < 40
    assert not re.search(r"import .*\b_|occrl\S*\._", "".join(EXAMPLES))


def test_a_method_resumes_exactly_and_is_reported_and_exported(registered):
    steady = {"train.decay_fraction": 0, "train.accelerator": "cpu"}
    occrl.train("one-disc", out="whole", overrides=steady | {"train.steps": 60})
    occrl.train("one-disc", out="parts", overrides=steady | {"train.steps": 20})
    occrl.train("one-disc", out="parts", overrides={"train.steps": 60}, resume=True)
    assert (
        Path("whole/model.safetensors").read_bytes() == Path("parts/model.safetensors").read_bytes()
    )
    assert f"{occrl.evaluate('parts')['mcc']:.4g}" in Path("parts/report.html").read_text("utf-8")

    np.save(
        "images.npy", pixels := np.random.default_rng(0).integers(256, size=(60, 9, 9), dtype="u1")
    )
    assert (
        CliRunner().invoke(app, ["encode", "parts", "images.npy", "--out", "a.csv"]).exit_code == 0
    )
    found = [row["latent_1"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())]
    np.testing.assert_array_equal(np.float32(found), occrl.load("parts").encode(pixels)[:, 1])


def test_a_loss_is_minimised_and_logged(registered):
    occrl.register(
        "pushed", SlotMethod, ObjectsConfig(), losses={"up": lambda s, _: -9 * s.latents.mean()}
    )
    images = np.zeros((1, 64, 64), np.uint8)
    plain, pushed = (
        occrl.train(name, out=name, overrides=BRIEF | {"train.warmup_steps": 0})
        .encode(images)
        .latents
        for name in ("balls", "pushed")
    )
    assert (pushed.mean(axis=1) > plain.mean(axis=1) + 0.01).all()
    assert "loss/up" in Path("pushed/logs/history.csv").read_text()


def test_a_built_in_name_is_not_taken_over_and_an_unknown_one_is_explained(registered):
    with pytest.raises(ValueError, match="a name of its own"):
        occrl.register("balls", SlotMethod, ObjectsConfig())
    Path("config.toml").write_text('preset = "mine"')
    with pytest.raises(ValueError, match="register your own first"):
        occrl.load(".")


def test_a_caller_hears_of_a_failed_run(tmp_path):
    with pytest.warns(TrainingWarning, match="The slots have not") as heard:
        occrl.train("balls", out=tmp_path, overrides=BRIEF)
    assert heard[0].filename == __file__
    assert occrl.evaluate(tmp_path)["warnings"] == [str(heard[0].message)]
    assert str(heard[0].message)[:20] in (tmp_path / "metrics.json").read_text()


def test_an_object_never_picks_up_registered_parts(registered):
    occrl.register("near", SlotMethod, config := ObjectsConfig(seed=7), network=print)
    assert resolve(config) == ("balls", config)
    with pytest.raises(TypeError, match="decoder"):
        occrl.register("other", SlotMethod, config, decoder=print)
