import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import occrl
from occrl import evaluate
from occrl.cli import app
from occrl.config import override, settings_of
from occrl.experiments import reproduce
from occrl.factors import FactorsMethod
from occrl.factors.szabo._presets import FACTOR_PRESETS, PAPER_OBJECTIVE

BRIEF = {"train.steps": 2, "eval.pairs": 16, "eval.images": 24, "eval.classifier_steps": 1}
DIGITS = (load_digits().images[:20] * 15).astype(np.uint8)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def scores(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Noise in the form of each data set."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in ("mnist", "sprites"):
        (root / name).mkdir()
    images, labels = rng.integers(256, size=(40, 28, 28), dtype=np.uint8), np.arange(40) % 2
    np.savez(root / "mnist/mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    np.savez(
        root / "sprites/sprites.npz",
        index=rng.integers(4, size=(3, 12, 60, 60)),
        palette=rng.integers(256, size=(4, 4), dtype=np.uint8),
        **dict(zip(("train", "val", "test"), np.arange(12).reshape(3, 4), strict=True)),
    )
    for category in ("car", "chair"):
        for mesh, view in np.ndindex(8, 4):
            path = root / "views" / category / str(mesh) / f"view_{view:03}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    return root


@pytest.fixture
def no_plots(monkeypatch):
    """A run's own plots take longer than a brief run does, and `trained` draws them."""
    monkeypatch.setattr("occrl.factors._report.draw_embedding", lambda *arguments: None)
    monkeypatch.setattr("occrl.factors._report.to_png", lambda figure: b"png")
    monkeypatch.setattr("occrl.runs._runs.curves", lambda history: b"png")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits")
    overrides = {"train.steps": 300, "eval": {"pairs": 300, "images": 100, "classifier_steps": 200}}
    occrl.train("digits", out=out, overrides=overrides)
    return out


def test_the_digit_transfers_and_keeps_its_slant(trained):
    metrics = scores(trained)
    assert metrics["transfer_accuracy"] > 0.6
    assert metrics["shortcut"] < 0.25
    assert metrics["slant_correlation"] > 0.3
    assert 'class="warning"' not in (trained / "report.html").read_text()


def test_the_autoencoder_alone_takes_the_shortcut_and_the_report_says_so(tmp_path, no_plots):
    alone = {"train.steps": 200, "loss.adversarial_weight": 0, "eval.pairs": 200}
    occrl.train(
        "digits",
        out=tmp_path,
        overrides=BRIEF | alone | {"loss.varying_noise": 0, "loss.varying_penalty": 0},
    )
    assert scores(tmp_path)["shortcut"] > 0.8
    assert '"warning">Shortcut' in (tmp_path / "report.html").read_text()


def test_results_do_not_depend_on_batching(trained):
    model = occrl.load(trained)
    assert np.array_equal(model.encode(DIGITS).common[17:], model.encode(DIGITS[17:]).common)
    repeated = model.transfer(DIGITS, np.repeat(DIGITS[:1], 20, axis=0))
    assert np.array_equal(model.transfer(DIGITS, DIGITS[:1]), repeated)
    assert np.array_equal(model.transfer(DIGITS[3:4], DIGITS)[0], repeated[3])
    assert model.transfer(DIGITS[:0], DIGITS[:1]).shape == (0, 8, 8)
    with pytest.raises(ValueError, match="has 20 images and common_from has 2"):
        model.transfer(DIGITS, DIGITS[:2])


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (12, 20, 3), (16, 16, 4)])
def test_transfers_have_the_inputs_size_and_layout(trained, shape):
    images = np.full((2, *shape), 255, np.uint8)
    drawn = occrl.load(trained).transfer(images, images)
    assert (drawn.shape, drawn.dtype) == (images.shape, np.uint8)


def test_transfer_command(trained, tmp_path):
    (tmp_path / "left").mkdir()
    (tmp_path / "left/notes.txt").touch()
    for index, image in enumerate(DIGITS[:3]):
        Image.fromarray(image).save(tmp_path / f"left/{index}.png")
    np.save(tmp_path / "top.npy", DIGITS[5:6])
    line = ["transfer", trained, "--varying", tmp_path / "left", "--common", tmp_path / "top.npy"]
    for name in ("pairs.npy", "grid.png"):
        assert run(*line, "--out", tmp_path / name).exit_code == 0
    expected = occrl.load(trained).transfer(DIGITS[:3], DIGITS[5:6])
    assert np.array_equal(np.load(tmp_path / "pairs.npy"), expected)
    with Image.open(tmp_path / "grid.png") as grid:
        assert grid.height == 2 * grid.width
        assert np.array_equal(np.asarray(grid)[-66:-2:8, -66:-2:8, 0], expected[2])
    assert "also an input" in run(*line, "--out", tmp_path / "top.npy").output
    assert "must end in" in run(*line, "--out", tmp_path / "grid.doc").output


def test_a_run_resumes_exactly_and_loads_without_its_data(data, tmp_path, no_plots):
    copy = shutil.copy(data / "mnist/mnist.npz", tmp_path)
    settings = BRIEF | {"train.decay_fraction": 0}
    whole = occrl.train(
        "mnist-mathieu", data=copy, out=tmp_path / "a", overrides=settings | {"train.steps": 4}
    )
    occrl.train("mnist-mathieu", data=copy, out=tmp_path / "b", overrides=settings)
    occrl.train("mnist-mathieu", out=tmp_path / "b", overrides={"train.steps": 4}, resume=True)
    (tmp_path / "mnist.npz").unlink()
    assert np.array_equal(occrl.load(tmp_path / "b").encode(DIGITS), whole.encode(DIGITS))
    with pytest.raises(FileNotFoundError, match="--data"):
        evaluate(tmp_path / "b")
    assert evaluate(tmp_path / "b", data=data / "mnist").items() <= scores(tmp_path / "b").items()
    with pytest.raises(ValueError, match="another method"):
        occrl.train("balls", out=tmp_path / "b", resume=True)


@pytest.mark.parametrize("preset", [name for name in FACTOR_PRESETS if name.endswith("-paper")])
def test_every_paper_preset_takes_two_steps(preset, data):
    config = FACTOR_PRESETS[preset]
    differing = {key for key, _ in PAPER_OBJECTIVE.items() - settings_of(config).items()}
    assert differing <= {"loss.non_saturating", "loss.adversarial_weight"}
    path = str(data / config.data.kind)
    method = FactorsMethod(override(config, {"data.path": path, "train.batch_size": 2}))
    assert method.config.loss.scale * config.loss.adversarial_weight > 1
    optimizers = method.optimizers()
    before = {name: next(method.module[name].parameters()).clone() for name in optimizers}

    def update(name, loss):
        optimizers[name].zero_grad()
        loss.backward(inputs=list(method.module[name].parameters()))
        optimizers[name].step()

    for index in range(2):
        losses = method.step(method.draw(index, np.random.default_rng(index)), update)
        assert all(loss.isfinite() for loss in losses.values())
    for name, weight in before.items():
        assert not torch.equal(next(method.module[name].parameters()), weight)


@pytest.mark.parametrize(
    ("name", "runs", "figures"),
    [
        ("mnist-plain", 6, 1),
        ("shortcut", 6, 3),
        ("normalization", 3, 0),
        ("transfer", 17, 2),
        ("ambiguity", 6, 3),
        ("reduced", 7, 1),
    ],
)
def test_each_experiment_runs_in_quick_mode(name, runs, figures, data, no_plots, monkeypatch):
    monkeypatch.setenv("OCCRL_CACHE", str(data / "cache"))
    source = {"transfer": data, "reduced": data, "mnist-plain": data / "mnist"}.get(
        name, data / "views"
    )
    page = reproduce(name, data / "out", quick=True, data=source)
    assert len(json.loads(page.with_suffix(".json").read_text())["runs"]) == runs
    assert page.read_text().count("![") == figures


def test_the_experiment_on_sprites_needs_data(tmp_path):
    with pytest.raises(ValueError, match="needs --data"):
        reproduce("transfer", tmp_path)


def test_without_data_the_chairs_are_generated(tmp_path, monkeypatch, no_plots):
    monkeypatch.setenv("OCCRL_CACHE", str(tmp_path / "cache"))
    small = {"data": {"generated": 7, "image_size": 16}}
    occrl.train("chairs", out=tmp_path / "run", overrides=BRIEF | small)
    assert len(list(tmp_path.glob("cache/views-16/chair/*/view_023.png"))) == 7
    assert scores(tmp_path / "run")["training_ambiguity"]["identities"] == 3


@pytest.mark.parametrize("data_set", ["mnist", "sprites", "cars", "chairs"])
def test_a_plain_preset_puts_no_price_on_the_features(data_set):
    config = FACTOR_PRESETS[f"{data_set}-plain"]
    differing = {key for key, _ in PAPER_OBJECTIVE.items() - settings_of(config).items()}
    assert differing <= {"loss.non_saturating", "loss.adversarial_weight", "model.discriminator"}
    assert config.loss.adversarial_weight > 0
    assert config.model.discriminator != "matching"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sprites", "say where they are with --data"),
        ("digits --data .", "takes no data"),
        ("cars --data .", "occrl render"),
        ("sprites --data .", "neither sprites.npz"),
        ("mnist --data .", "neither one npz"),
        ("digits --set model.stages=3", "fewer stages"),
        ("digits --set train.batch_size=1", "at least 2"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_files(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("train", *line.split())
    assert result.exit_code == 1
    assert message in result.output
    assert not list(tmp_path.iterdir())
