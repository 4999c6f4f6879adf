"""Run folders as the releases of format 1 wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import occrl
from occrl.config import override, read_toml, settings_of, to_toml
from occrl.runs import PRESETS, _runs, resolve
from occrl.training import RunFolder

FIXTURES = Path(__file__).with_name("format-1")
# The preset that each is now a run of, and its data.
RUNS = {
    "balls": ("balls", None),
    "balls-plain": ("balls-plain", None),
    "balls-paper": ("balls-paper", None),
    "convnet": ("convnet", None),
    "pairs": ("pairs-slots", "pairs.npz"),
    "pairs-full-size": ("pairs-slots", "pairs.npz"),
    "pairs-arrays": ("pairs", "pairs.npz"),
    "pairs-video": ("pairs", "film.mkv"),
    "digits": ("digits", None),
    "groups": ("groups", "groups.npz"),
    "mnist-plain": ("mnist-plain", "strokes.npz"),
    "mathieu": ("digits-mathieu", None),
}


def arrays(name):
    with np.load(FIXTURES / name) as file:
        return dict(file)


def encoded(run):
    found = occrl.load(run).encode(arrays("pairs.npz")["before"][:3])
    return getattr(found, "latents", getattr(found, "varying", found))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", RUNS)
def test_an_old_run_encodes_scores_and_resumes_as_it_did(name, tmp_path):
    run, (preset, data) = shutil.copytree(FIXTURES / name, tmp_path / name), RUNS[name]
    data, moved = data and FIXTURES / data, {}
    if name == "pairs-video":
        moved = {"data.tracks": FIXTURES / "tracks.csv"}
    expected = arrays("encoded.npz") | arrays("encoded-digits.npz") | arrays("encoded-f055a65.npz")
    before = contents(run)
    assert resolve(run / "config.toml")[0] == preset
    np.testing.assert_allclose(encoded(run), expected[name], atol=1e-4)

    assert not getattr(occrl.load(run).module, "drops_strays", False)

    recorded = json.loads((run / "metrics.json").read_text())
    table = {"tracks": moved["data.tracks"], "overrides": {"data.first_frame": 0}} if moved else {}
    scores = occrl.evaluate(run, data, **table)
    score = next(key for key in ("swap_error", "latent_error", "offset_r2") if key in recorded)
    assert scores[score] == pytest.approx(recorded[score], rel=0.01)
    assert contents(run) == before

    # By the name that it was started under.
    started_as = read_toml(run / "config.toml")["preset"]
    occrl.train(started_as, data=data, out=run, overrides={"train.steps": 4, **moved}, resume=True)
    assert read_toml(run / "config.toml")["format"] == 2
    moved_by = abs(expected[f"{name} resumed"] - expected[name]).max()
    if preset == "pairs":
        # It goes on from its own weights and optimiser's state, but down a mended loss.
        states = RunFolder(run).load_checkpoint()["optimizers"]["model"]["state"]
        assert {each["step"].item() for each in states.values()} == {4}
        assert 0 < abs(encoded(run) - expected[name]).max() < 2 * moved_by
    else:
        assert abs(encoded(run) - expected[f"{name} resumed"]).max() < 0.05 * moved_by


def test_a_run_that_stops_just_after_its_upgrade_still_opens(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "balls", tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(_runs, "fit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            occrl.train(run / "config.toml", resume=True)
    assert read_toml(run / "config.toml")["format"] == 2
    np.testing.assert_allclose(encoded(run), arrays("encoded.npz")["balls"], atol=1e-4)
    occrl.train(run / "config.toml", overrides={"train.steps": 3}, resume=True)


@pytest.mark.parametrize("name", RUNS)
def test_no_change_to_a_preset_reaches_an_old_run(name, monkeypatch):
    preset, config = resolve(FIXTURES / name / "config.toml")
    for key, value in settings_of(PRESETS[preset]).items():
        other = {bool: not value, str: "1,2"}.get(type(value)) or type(value)(value == 0)
        try:
            monkeypatch.setitem(PRESETS, preset, override(PRESETS[preset], {key: other}))
        except ValueError:
            continue
    assert resolve(FIXTURES / name / "config.toml") == (preset, config)


def test_a_run_from_before_a_setting_existed_behaves_as_it_did(tmp_path):
    lines = to_toml("balls", PRESETS["balls"]).splitlines()
    (tmp_path / "old.toml").write_text("\n".join(x for x in lines if "head_gain" not in x))
    assert resolve(tmp_path / "old.toml")[1].model.head_gain == 1


def test_a_file_with_a_few_settings_takes_the_rest_from_todays_preset(tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\npreset = "balls-plain"\nseed = 3')
    assert resolve(tmp_path / "mine.toml")[1].model.sinkhorn


@pytest.mark.parametrize(
    ("preset", "removed", "replacement"),
    [
        ("pairs", {"model.architecture": "small"}, "preset pairs-slots"),
        ("balls", {"model": {"architecture": "paper"}}, "model.encoder=pixels"),
        ("mnist", {"model.discriminator": "labels"}, "mnist-mathieu"),
        ("mnist", {"loss.kl_weight": 2}, "mnist-mathieu"),
        ("pairs", {"model.patch": 2}, "presets with it are pairs-slots"),
    ],
)
def test_a_removed_setting_names_what_replaces_it(preset, removed, replacement):
    with pytest.raises(ValueError, match=replacement):
        occrl.train(preset, overrides=removed)


def test_what_a_run_recorded_of_its_data_is_not_applied_to_other_data(tmp_path):
    shutil.copy(FIXTURES / "film.mkv", tmp_path)
    source, table = FIXTURES / "pairs-video/config.toml", {"data.tracks": FIXTURES / "tracks.csv"}
    with pytest.raises(ValueError, match="could count from 0 or from 1"):
        occrl.train(source, data=tmp_path / "film.mkv", out=tmp_path / "run", overrides=table)
