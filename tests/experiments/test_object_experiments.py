import json
from pathlib import Path

import pytest

import occrl
from occrl.config import settings_of
from occrl.experiments import reproduce
from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._experiment import Trained
from occrl.experiments._reproduce import folder_name
from occrl.runs._registry import PRESETS

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results" / "objects"
WITHOUT_ADDITIONS = {
    "model.seeding": False,
    "model.locality": False,
    "model.subtract_background": False,
    "loss.matcher": "lp",
    "loss.slot_cue": 0,
    "loss.total_offset": 0,
    "loss.still_slots": False,
    "loss.foreground_weight": 0,
    "loss.robust_scale": 0,
    "loss.pixel_stride": 1,
}


def folders(name):
    return {folder_name(run) for run in EXPERIMENTS[name].runs().values()}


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


@pytest.mark.parametrize(
    ("preset", "kept"),
    [("balls-plain", set()), ("balls", {"loss.pixel_stride", "loss.robust_scale"})],
)
def test_the_presets_keep_no_addition_that_binds_slots(preset, kept):
    assert {
        key for key, _ in WITHOUT_ADDITIONS.items() - settings_of(PRESETS[preset]).items()
    } == kept


@pytest.mark.parametrize(
    "name", [name for name, experiment in EXPERIMENTS.items() if experiment.seeds]
)
def test_the_published_pages_follow_from_their_runs_metrics(name, monkeypatch):
    monkeypatch.setattr("occrl.experiments._object_variants.slots_picture", lambda run: b"png")
    experiment = EXPERIMENTS[name]
    records = json.loads((RESULTS / f"{name}.json").read_bytes())["runs"]
    trained = {}
    seeds = len({each["seed"] for each in records.values()})
    for key, run in experiment.runs(seeds=seeds).items():
        # The name is a hash of every setting, so a changed preset needs new runs.
        record = records[folder := folder_name(run)]
        times = record["seconds"], record["cpu_seconds"]
        trained[key] = Trained(Path(folder), None, record["metrics"], *times)
    results = experiment.present(trained)
    assert results.markdown in (RESULTS / f"{name}.md").read_text(encoding="utf-8")
    table_and_verdicts = "\n\n".join(results.markdown.split("\n\n")[:2])
    assert table_and_verdicts in (ROOT / "docs" / "objects-results.md").read_text(encoding="utf-8")
    assert all((RESULTS / f"{name}-{each}.png").exists() for each in results.figures)


def test_quick_mode_runs_a_whole_experiment_with_the_seeds_asked_for(tmp_path):
    page = reproduce("sparse", tmp_path, quick=True, seeds=2).read_text(encoding="utf-8")
    saved = json.loads((tmp_path / "sparse-quick.json").read_text())
    runs = [(run["seed"], run["metrics"]["steps"]) for run in saved["runs"].values()]
    assert runs == [(0, 2), (0, 2), (1, 2), (1, 2)]
    low, high = sorted(saved["results"]["Offset known"]["mcc"])
    assert f"| Offset known | {(low + high) / 2:.3f} ({low:.3f} to {high:.3f}) |" in page
    assert "or more. **That does not reproduce.**" in page


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("sparse", {"data": "."}, "takes no data"),
        ("sparse", {"seeds": 0}, "at least 1"),
        ("shortcut", {"seeds": 2}, "chooses its own seeds"),
    ],
)
def test_options_that_an_experiment_cannot_use_are_refused(name, options, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        reproduce(name, tmp_path, **options)
