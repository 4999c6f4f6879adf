"""Runs that meet other runs, closed pipes, odd paths and their own earlier results."""

import contextlib
import io
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import occrl
from occrl.cli import app
from occrl.runs import _folders, _runs
from occrl.training import RunFolder, TrainConfig, TrainingInterrupted, launch
from occrl.training._signals import deferred_signals

TINY = {
    "scene": {"objects": 2, "image_size": 16, "radius": 0.12},
    "train": {"steps": 2, "batch_size": 2, "validate_every": 0, "accelerator": "cpu"},
    "eval": {"scenes": 8},
}


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, own_data, brief):
    """A folder with the run `balls`, and the run `groups` with its `photos`."""
    root = tmp_path_factory.mktemp("finished")
    occrl.train("balls", out=root / "balls", overrides=TINY)
    photos = shutil.copytree(own_data["groups"], root / "photos")
    settings = brief["groups"] | {"train.steps": 1}
    occrl.train("groups", data=photos, out=root / "groups", overrides=settings)
    return root


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Works in an empty folder, and trains without scoring."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        _runs, "_publish", lambda method, _, run, __: _runs.Finished(method.model, run)
    )


def reached(path):
    return RunFolder(path).load_checkpoint()["step"]


def test_a_run_that_starts_while_another_reads_its_data_gets_its_own_folder(here, monkeypatch):
    build = _runs.build

    def overtaken(*arguments):
        monkeypatch.setattr(_runs, "build", build)
        occrl.train("balls", seed=1, overrides=TINY)
        return build(*arguments)

    monkeypatch.setattr(_runs, "build", overtaken)
    occrl.train("balls", seed=2, overrides=TINY)
    assert "seed = 1" in Path("runs/balls/config.toml").read_text()
    assert "seed = 2" in Path("runs/balls-2/config.toml").read_text()


def test_a_folder_that_appears_at_the_last_moment_is_passed_over(here, monkeypatch):
    monkeypatch.setattr(_folders, "_numbers_taken", lambda preset: [])
    assert [_folders.claim_folder("a").name for _ in range(3)] == ["a", "a-2", "a-3"]


def test_the_highest_numbered_run_is_resumed_whatever_the_gaps(here, finished):
    for name in ("balls-2", "balls-10", "balls-paper"):
        shutil.copytree(finished / "balls", f"runs/{name}")
    Path("runs/balls-11").mkdir()
    occrl.train("balls", resume=True, overrides={"train.steps": 3})
    assert (reached("runs/balls-2"), reached("runs/balls-10")) == (2, 3)
    occrl.train("balls", overrides=TINY)
    assert reached("runs/balls-12") == 2
    assert not Path("runs/balls").exists()


def test_a_run_is_resumed_only_as_its_own_preset(here, finished):
    shutil.copytree(finished / "balls", "b")
    refused = run("train", "shapes", "--out", "b", "--resume")
    assert refused.exit_code == 1
    assert "cannot resume b as shapes: it is a run of balls" in refused.output
    shutil.copytree(finished / "groups", "g")
    assert run("train", "--out", "g", "--resume", "--set", "train.steps=2").exit_code == 0
    assert reached("g") == 2


def test_resuming_a_copy_without_its_checkpoint_starts_no_other_run(here, finished):
    shutil.copytree(finished / "balls", "b", ignore=shutil.ignore_patterns(".lock", "*.pt"))
    with pytest.raises(FileNotFoundError, match=r"checkpoint\.pt is gone"):
        occrl.train("b/config.toml", resume=True)


def test_a_run_of_no_steps_can_be_extended(tmp_path):
    occrl.train("balls", out=tmp_path, overrides=TINY | {"train.steps": 0})
    occrl.train("balls", out=tmp_path, overrides={"train.steps": 1}, resume=True)
    assert reached(tmp_path) == 1


def test_weights_from_before_an_unfinished_extension_come_with_a_warning(here, finished):
    shutil.copytree(finished / "balls", "b")
    assert not run("eval", "b").stderr
    occrl.train("balls", out="b", resume=True, overrides={"train.steps": 4})
    warning = "4 steps but has not finished, so its weights may still be those of step 2"
    assert warning in run("eval", "b").stderr
    with pytest.warns(UserWarning, match=warning):
        occrl.load("b")


def test_a_result_never_replaces_a_source_or_a_training_image(here, finished):
    photos = finished / "photos/青"
    shutil.copytree(photos, "new")
    Path("links").mkdir()
    Path("links/00.png").symlink_to(Path("new/01.png").resolve())
    for varying, common, out in [
        ("new", "new/05.png", "new/00.png"),
        ("new/05.png", "links", "new/01.png"),
        ("new/05.png", "new/06.png", photos / "00.png"),
    ]:
        before = Path(out).read_bytes()
        line = "--varying", varying, "--common", common, "--out", out
        assert "another --out" in run("transfer", finished / "groups", *line).output
        assert Path(out).read_bytes() == before
    for _ in range(2):
        out = finished / "photos/latents.csv"
        assert run("encode", finished / "groups", "new/05.png", "--out", out).exit_code == 0


def test_data_whose_path_is_not_utf_8_is_refused_before_it_is_read(here):
    refused = run("train", "pairs", "--data", os.fsdecode(b"caf\xe9.npz"))
    assert refused.exit_code == 1
    assert "is not UTF-8 text" in refused.output
    assert not list(Path().iterdir())


def test_a_run_saves_when_its_output_pipe_is_closed(here):
    reader, writer = os.pipe()
    os.close(reader)
    settings = TINY | {"train.steps": 60, "train.log_every": 1}
    with (
        io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as pipe,
        contextlib.redirect_stderr(pipe),
        pytest.raises(TrainingInterrupted) as stop,
    ):
        occrl.train("balls", out="b", overrides=settings)
    assert stop.value.signal == signal.SIGPIPE
    assert 3 <= reached("b") < 60


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hangup_is_collected_unless_it_was_ignored(nohup):
    handler = signal.SIG_IGN if nohup else lambda *_: None
    previous = signal.signal(signal.SIGHUP, handler)
    with deferred_signals() as received:
        signal.raise_signal(signal.SIGHUP)
    assert signal.signal(signal.SIGHUP, previous) is handler
    assert received == ([] if nohup else [signal.SIGHUP])


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="2 processes needs its own GPU, but torch finds 1"):
        launch(TrainConfig())
