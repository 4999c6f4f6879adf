import json
import signal

import pytest
from typer.testing import CliRunner

from occrl.cli import app
from occrl.experiments import _reproduce, reproduce
from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._experiment import Experiment, Results, Run, markdown_table
from occrl.training import TrainingInterrupted
from occrl.training._run import RunFolder


def present(trained):
    scores = {key: run.metrics["score"] for key, run in trained.items()}
    return Results(scores, markdown_table(["run", "score"], scores.items()), {"plot": b"png"})


@pytest.fixture
def define(monkeypatch):
    def add(name, **runs):
        experiment = Experiment("Title", lambda data: runs, present, lambda run: {"train.steps": 1})
        monkeypatch.setitem(EXPERIMENTS, name, experiment)

    return add


@pytest.fixture
def started(monkeypatch):
    """Stands in for training, and lists its seeds. Seed 9 is interrupted the first time."""
    seeds = []

    def train(preset, *, data, out, seed, overrides, resume):
        assert resume
        seeds.append(seed)
        folder = RunFolder(out)
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.config.touch()
        if seed == 9 and seeds.count(9) == 1:
            raise TrainingInterrupted("saved", signal.SIGINT)
        folder.save_metrics({"score": 10 * seed})
        folder.report.touch()

    monkeypatch.setattr(_reproduce, "train", train)
    return seeds


def test_runs_with_the_same_configuration_are_shared(define, started, tmp_path):
    define("first", a=Run("balls", seed=1), b=Run("balls", seed=2))
    define("second", same=Run("balls", {"scene.objects": 3}, 1), c=Run("balls", {}, 1, tmp_path))
    page = reproduce("first", tmp_path)
    reproduce("second", tmp_path)
    assert started == [1, 2, 1]
    assert "| b | 20 |\n\n![plot](first-plot.png)" in page.read_text()
    assert (tmp_path / "first-plot.png").read_bytes() == b"png"
    saved = json.loads((tmp_path / "first.json").read_text())
    assert saved["results"] == {"a": 10, "b": 20}
    assert [run["seed"] for run in saved["runs"].values()] == [1, 2]


def test_the_same_command_resumes(define, started, tmp_path):
    define("first", a=Run("balls", seed=1), b=Run("balls", seed=9))
    command = ["reproduce", "first", "--out", str(tmp_path)]
    stopped = CliRunner().invoke(app, command)
    assert stopped.exit_code == 130
    assert "run the same command" in stopped.output
    assert "| b | 90 |" in CliRunner().invoke(app, command).stdout
    assert started == [1, 9, 9]


def test_quick_mode_leaves_full_results_alone(define, started, tmp_path):
    define("first", a=Run("balls", {"train": {"steps": 7}}))
    full, quick = reproduce("first", tmp_path), reproduce("first", tmp_path, quick=True)
    assert len(started) == 2
    assert "Quick mode" in quick.read_text()
    assert "Quick mode" not in full.read_text()


def test_mistakes_are_found_before_anything_is_trained(define, started, tmp_path):
    define("first", a=Run("balls"), b=Run("balls", {"scene.object": 2}))
    with pytest.raises(ValueError, match="unknown key"):
        reproduce("first", tmp_path)
    with pytest.raises(ValueError, match=r"not an experiment; choose from .*first"):
        reproduce("frist", tmp_path)
    assert not started
