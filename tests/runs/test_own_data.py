import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import occrl
from occrl import evaluate
from occrl.cli import app
from occrl.objects import ObjectnessMethod


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def scores(folder):
    return json.loads((folder / "metrics.json").read_text())


def page(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def arrays(own_data):
    with np.load(own_data["pairs"]) as file:
        return dict(file)


@pytest.fixture(scope="module")
def runs(own_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    settings = {
        "pairs": ["train.steps=500", "train.batch_size=8"],
        "groups": ["train.steps=250", "train.batch_size=8", "eval.classifier_steps=30"],
    }
    for preset, each in settings.items():
        options = [word for setting in each for word in ("--set", setting)]
        result = run("train", preset, "--data", own_data[preset], "--out", root / preset, *options)
        assert result.exit_code == 0
    return root


def test_pairs_are_learned_in_their_own_units_on_their_own_background(runs):
    metrics = scores(runs / "pairs")
    assert min(metrics["mcc"], metrics["ld"]) > 0.95
    assert metrics["latent_error"] < 1.5
    assert metrics["mask_iou"] > 0.6
    assert metrics["offset_r2"] > 0.8 > metrics["untrained"]["offset_r2"]
    config = occrl.load(runs / "pairs").config
    assert (config.data.image_size, config.model.slots) == (32, 3)
    assert evaluate(runs / "pairs").items() <= metrics.items()


def test_groups_are_learned_and_their_names_stay_text(runs):
    metrics = scores(runs / "groups")
    assert metrics["transfer_accuracy"] > 0.9
    assert metrics["varying_correlation"] > 0.3
    assert "<td>&lt;b&gt;red</td>" in page(runs / "groups")
    assert "<td>青</td>" in page(runs / "groups")
    assert evaluate(runs / "groups").items() <= metrics.items()


def test_other_data_is_scored_whole_with_the_labels_that_it_has(runs, arrays, own_data, tmp_path):
    other = {name: each[1:200:2] for name, each in arrays.items()}
    by_masks = evaluate(runs / "pairs", data=other)
    del other["masks"]
    by_offsets = evaluate(runs / "pairs", data=other)
    assert (by_masks["pairs"], by_masks["held_out"]) == (100, False)
    assert "mask_iou" not in by_offsets
    assert by_offsets["mcc"] > 0.8
    with pytest.raises(ValueError, match="properties 0, 1, but these offsets have 1"):
        evaluate(
            runs / "pairs", data=other | {k: other[k][..., :1] for k in ("offsets", "latents")}
        )
    fewer = shutil.copytree(own_data["groups"], tmp_path / "fewer", ignore=lambda *_: ["青"])
    assert evaluate(runs / "groups", data=fewer)["test_groups"] == 2


def test_neither_labels_nor_held_out_pairs_nor_units_reach_the_weights(arrays, brief, tmp_path):
    settings = brief["pairs"] | {"train.steps": 3}
    labelled = occrl.train("pairs", data=arrays, out=tmp_path / "a", overrides=settings)
    held_out = np.ones(500, bool)
    held_out[ObjectnessMethod(labelled.config, arrays).pairs.data.train] = False
    before = np.where(held_out[:, None, None, None], 0, arrays["before"])
    offsets = np.where(held_out[:, None, None], 1, arrays["offsets"]) * [2.0**-80, 2.0**20]
    dataset = torch.utils.data.TensorDataset(*map(torch.tensor, (before, arrays["after"], offsets)))
    plain = occrl.train("pairs", data=dataset, out=tmp_path / "b", overrides=settings)
    assert all(map(torch.equal, labelled.module.parameters(), plain.module.parameters()))
    assert "mcc" not in scores(tmp_path / "b")
    assert scores(tmp_path / "b")["losses"].keys() >= {"reconstruction", "latent", "foreground"}
    assert "Held-out latent loss" in page(tmp_path / "b")
    assert "have not found the objects" in page(tmp_path / "b")
    with pytest.raises(ValueError, match="needs --data, or data="):
        occrl.train("pairs", out=tmp_path / "b", resume=True)
    with pytest.raises(ValueError, match="the data is not what it was started with"):
        occrl.train("pairs", data=arrays, out=tmp_path / "b", resume=True)


def test_a_file_finds_its_data_and_resumes_though_it_leaves_blanks(own_data, brief, tmp_path):
    shutil.copytree(own_data["groups"], tmp_path / "photos")
    (tmp_path / "mine.toml").write_text('Preset = "Groups"\n[DATA]\nPath = "photos"\n')
    for steps in (1, 2):
        settings = brief["groups"] | {"train.steps": steps}
        occrl.train(tmp_path / "mine.toml", out=tmp_path / "run", overrides=settings, resume=True)
    assert scores(tmp_path / "run")["steps"] == 2


def test_padding_is_not_scored(runs, arrays):
    other = {name: each[:99].copy() for name, each in arrays.items()}
    other["masks"][::3, 1] = other["latents"][::3, 1] = 0
    found = evaluate(runs / "pairs", data=other)
    assert found["mcc"] > 0.95
    assert "mcc_flattened" not in found


def test_a_run_knows_its_own_data_and_may_lie_in_it(own_data, brief, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(own_data["groups"], tmp_path / "photos"))
    monkeypatch.setenv("SLURM_NTASKS", "4")
    occrl.train("groups", data=".", overrides=brief["groups"] | {"train.steps": 1})
    assert evaluate("runs/groups").items() <= scores(Path("runs/groups")).items()
    Path("青").rename("蓝")
    with pytest.raises(ValueError, match="has changed"):
        evaluate("runs/groups")
    with pytest.raises(ValueError, match="not what it was started with"):
        occrl.train("groups", resume=True)


def test_encode_writes_slots(runs, arrays, own_data, tmp_path):
    (tmp_path / "in/deeper").mkdir(parents=True)
    names = ["=cmd.png", "deeper/é, b.PNG"]
    for name, image in zip(names, arrays["before"], strict=False):
        Image.fromarray(image).resize((48, 40)).save(tmp_path / "in" / name)
    expected = occrl.load(runs / "pairs").encode([tmp_path / "in" / name for name in names])
    for name in ("slots.npz", "slots.csv"):
        assert (
            run("encode", runs / "pairs", tmp_path / "in", "--out", tmp_path / name).exit_code == 0
        )
    with np.load(tmp_path / "slots.npz") as found:
        assert found["names"].tolist() == names
        for name, values in expected.arrays().items():
            np.testing.assert_array_equal(found[name], values, strict=True)
    rows = rows_of(tmp_path / "slots.csv")
    assert [row["image"] for row in rows[::3]] == ["./=cmd.png", names[1]]
    assert [int(row["is_object"]) for row in rows] == list(expected.is_object.flat)
    assert [np.float32(row["latent_1"]) for row in rows] == list(expected.latents[..., 1].flat)
    run("encode", runs / "pairs", own_data["pairs"], "--no-masks", "--out", tmp_path / "slots.npz")
    with np.load(tmp_path / "slots.npz") as found:
        assert (found["latents"].shape, "masks" in found) == ((500, 3, 2), False)


def test_encode_writes_features(runs, own_data, tmp_path):
    files = sorted(own_data["groups"].rglob("*.png"))
    expected = occrl.load(runs / "groups").encode(files)
    for name in ("features.npz", "features.csv"):
        run("encode", runs / "groups", own_data["groups"], "--out", tmp_path / name)
    with np.load(tmp_path / "features.npz") as found:
        np.testing.assert_array_equal(found["varying"], expected.varying)
    rows = rows_of(tmp_path / "features.csv")
    assert [np.float32(row["common_63"]) for row in rows] == list(expected.common[:, 63])
    assert [own_data["groups"] / row["image"] for row in rows] == files
    assert not any(row["image"].startswith("=") for row in rows)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train pairs", "needs --data"),
        ("train pairs --data gone.npz", "gone.npz does not exist"),
        ("train pairs --data groups", "is not an .npz with before, after and offsets, or a CSV"),
        ("train pairs --data nan.npz", "nan.npz, row 4: offsets holds NaN"),
        ("train pairs --data short.npz", "after has 19"),
        ("train pairs --data few.npz --set model.slots=2", "set model.slots=3"),
        ("train pairs --data few.npz --set data.imagesize=32", "nearest is 'data.image_size'"),
        ("train pairs --data few.npz --set data.image_size=100000", "less than or equal to 512"),
        ("train pairs --data few.npz --out few.npz", "is a file"),
        ("train groups --data few.npz", "lacks images, groups; it has before"),
        ("train groups --data groups", "cannot read the image {}/groups/青/07.png"),
        ("train groups --data lonely", "the group 'b' has only one image"),
        ("train cars --set train.batch_size=60000 --set data.image_size=999", "over the limit"),
        ("train digits --set data.image_size=1000 --set model.width=500", "over the limit"),
        ("train pairs --data few.npz --set data.properties=x", "must be 2 different names"),
        ("encode RUN groups --out x.csv", "07.png"),
        ("encode RUN few.npz --out few.npz", "also an input"),
        ("encode RUN few.npz --out x.xlsx", "must end in .npz or .csv"),
    ],
)
def test_bad_input_takes_one_line_and_leaves_no_files(
    line, message, runs, arrays, own_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    few = {name: each[:20] for name, each in arrays.items()}
    np.savez("few.npz", **few)
    np.savez("short.npz", **few | {"after": few["after"][1:]})
    offsets = np.where(np.arange(20)[:, None, None] == [4, -1], np.nan, few["offsets"])
    np.savez("nan.npz", **few | {"offsets": offsets})
    shutil.copytree(own_data["groups"], "groups")
    shutil.copytree("groups/青", "lonely/a")
    (tmp_path / "lonely/b").mkdir()
    shutil.copy("groups/青/07.png", "lonely/b")
    (tmp_path / "groups/青/07.png").write_bytes(b"")
    before = sorted(tmp_path.rglob("*"))
    result = run(*(runs / "pairs" if word == "RUN" else word for word in line.split()))
    (printed,) = result.output.splitlines()
    assert result.exit_code == 1
    assert message.format(tmp_path) in printed
    assert sorted(tmp_path.rglob("*")) == before
