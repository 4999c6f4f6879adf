import json

import pytest

import occrl
from occrl.experiments import reproduce
from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._presets import PRESETS
from occrl.experiments._reproduce import folder_name
from occrl.objects._config import WITHOUT_ADDITIONS
from occrl.training._config import settings_of


def folders(name):
    return {folder_name(run) for run in EXPERIMENTS[name].plan(None).values()}


def test_the_full_size_preset_has_no_additions_and_takes_two_steps(tmp_path):
    assert WITHOUT_ADDITIONS.items() <= settings_of(PRESETS["balls-paper"]).items()
    overrides = {
        "scene.objects": 1,
        "loss.latent_start": 1,
        "train": {"steps": 2, "batch_size": 1, "validate_every": 0, "accelerator": "cpu"},
        "eval.scenes": 8,
    }
    model = occrl.train("balls-paper", out=tmp_path, overrides=overrides)
    assert len(model.module.token_basis) == 64 * 64
    assert json.loads((tmp_path / "metrics.json").read_text())["steps"] == 2


def test_figure_1_needs_no_runs_beyond_the_tables():
    assert folders("figure1") < folders("table1") | folders("table2")


def test_quick_mode_runs_a_whole_experiment(tmp_path):
    page = reproduce("sparse", tmp_path, quick=True).read_text(encoding="utf-8")
    saved = json.loads((tmp_path / "sparse-quick.json").read_text())
    assert [run["metrics"]["steps"] for run in saved["runs"].values()] == [2, 2]
    assert f"| Offset known | {saved['results']['Offset known']['mcc']:.3f} |" in page
    with pytest.raises(ValueError, match="takes no data"):
        reproduce("sparse", tmp_path, data=tmp_path)
