"""Run folders as the first release wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import occrl
from occrl.experiments import evaluate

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
