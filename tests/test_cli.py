import json

import pytest
from typer.testing import CliRunner

from occrl._diagnostics.facts import active_kernels
from occrl.cli import app


@pytest.fixture
def occrl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_train_then_eval(occrl, tmp_path):
    trained = occrl("train balls --seed 3 --set train.steps=2 --set eval.scenes=8")
    assert trained.exit_code == 0
    assert "step 2/2  ETA" in trained.output
    assert "seed = 3" in (tmp_path / "runs/balls/config.toml").read_text()
    scores = json.loads(occrl("eval runs/balls").stdout)
    assert f"{scores['mcc']:.4f}" in trained.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train bals", "neither a preset (balls"),
        ("train balls --set scene.object=4", "nearest is 'scene.objects'"),
        ("train balls --set scene.radius=0.4", "cannot place 3 discs"),
        ("train balls --seed -1", "seed should be greater than or equal to 0"),
        ("train balls --data pairs.npz", "takes no data"),
        ("eval nowhere", "not a run folder"),
    ],
)
def test_a_mistake_takes_one_line_and_leaves_no_files(occrl, tmp_path, line, message):
    result = occrl(line)
    assert result.exit_code == 1
    (printed,) = result.output.splitlines()
    assert message in printed
    assert not list(tmp_path.iterdir())


def test_info_lists_what_is_active(occrl):
    output = occrl("info").output
    for text in ("torch", "gpus", "balls", *active_kernels(), *active_kernels().values()):
        assert text in output
