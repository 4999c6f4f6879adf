import json
from pathlib import Path

import pytest

import occrl
from occrl.config import settings_of
from occrl.experiments import reproduce
from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._experiment import Trained
from occrl.experiments._reproduce import folder_name
from occrl.objects import WITHOUT_ADDITIONS
from occrl.runs._registry import PRESETS

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results" / "objects"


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


def test_the_plain_preset_keeps_only_additions_that_do_not_help_slots_to_bind():
    kept = {
        key for key, _ in WITHOUT_ADDITIONS.items() - settings_of(PRESETS["balls-plain"]).items()
    }
    assert kept == {"loss.pixel_stride", "loss.still_slots", "loss.robust_scale"}


@pytest.mark.parametrize(
    "name", ["balls-plain", "table1", "table2", "figure1", "offsets", "matchers", "sparse"]
)
def test_the_published_pages_follow_from_their_runs_metrics(name, monkeypatch):
    monkeypatch.setattr("occrl.experiments._object_plain.slots_picture", lambda run: b"png")
    experiment = EXPERIMENTS[name]
    records = json.loads((RESULTS / f"{name}.json").read_bytes())["runs"]
    trained = {}
    for key, run in experiment.plan(None).items():
        ((folder, record),) = (
            (folder, each)
            for folder, each in records.items()
            if (each["preset"], each["overrides"], each["seed"])
            == (run.preset, run.overrides, run.seed)
        )
        times = record["seconds"], record["cpu_seconds"]
        trained[key] = Trained(Path(folder), None, record["metrics"], *times)
    results = experiment.present(trained)
    assert results.markdown in (RESULTS / f"{name}.md").read_text(encoding="utf-8")
    table = results.markdown.partition("\n\n")[0]
    assert table in (ROOT / "docs" / "objects-results.md").read_text(encoding="utf-8")
    assert all((RESULTS / f"{name}-{each}.png").exists() for each in results.figures)


def test_quick_mode_runs_a_whole_experiment(tmp_path):
    page = reproduce("sparse", tmp_path, quick=True).read_text(encoding="utf-8")
    saved = json.loads((tmp_path / "sparse-quick.json").read_text())
    assert [run["metrics"]["steps"] for run in saved["runs"].values()] == [2, 2]
    assert f"| Offset known | {saved['results']['Offset known']['mcc']:.4f} |" in page
    with pytest.raises(ValueError, match="takes no data"):
        reproduce("sparse", tmp_path, data=tmp_path)
