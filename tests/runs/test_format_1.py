"""Run folders as the first release wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import occrl
from occrl.config import read_toml, settings_of
from occrl.experiments import evaluate
from occrl.runs._registry import PRESETS, recipe_of, resolve

FIXTURES = Path(__file__).with_name("format-1")


def arrays(name):
    with np.load(FIXTURES / f"{name}.npz") as file:
        return dict(file)


@pytest.mark.parametrize("preset", ["balls", "convnet", "digits", "pairs", "groups"])
def test_an_old_run_encodes_scores_and_resumes_as_it_did(preset, tmp_path):
    run = shutil.copytree(FIXTURES / preset, tmp_path / preset)
    data = arrays(preset) if preset in ("pairs", "groups") else None
    expected = arrays("encoded") | arrays("encoded-digits")

    def encoded():
        found = occrl.load(run).encode(arrays("pairs")["before"][:3])
        return found if preset == "convnet" else found[0]

    np.testing.assert_allclose(encoded(), expected[preset], atol=1e-4)
    recorded = json.loads((run / "metrics.json").read_text())
    score = "swap_error" if preset in ("digits", "groups") else "latent_error"
    assert evaluate(run, data=data)[score] == pytest.approx(recorded[score], rel=0.01)
    occrl.train(run / "config.toml", data=data, overrides={"train.steps": 4}, resume=True)
    assert json.loads((run / "metrics.json").read_text())["steps"] == 4
    assert abs(encoded() - expected[preset]).max() > 1e-4


@pytest.mark.parametrize("preset", PRESETS)
def test_no_preset_of_today_changes_an_old_runs_settings(preset, tmp_path):
    kind = type(PRESETS[preset])
    old = next(each for each in FIXTURES.glob("*/config.toml") if type(resolve(each)[1]) is kind)
    renamed = tmp_path / "config.toml"
    renamed.write_text(old.read_text().replace(f'"{old.parent.name}"', f'"{preset}"', 1))
    assert resolve(renamed) == (preset, resolve(old)[1])
    # The classes' defaults are those of the release, and the settings that it lacked have theirs.
    found, stated = settings_of(resolve(renamed)[1]), read_toml(old)
    later = {key: value for key, value in found.items() if key not in stated}
    assert later == recipe_of(PRESETS[preset]).later_settings
    assert later.items() <= settings_of(kind()).items()


def test_a_file_with_a_few_settings_takes_the_rest_from_todays_preset(tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\npreset = "balls-plain"\nseed = 3')
    assert resolve(tmp_path / "mine.toml")[1].model.sinkhorn
