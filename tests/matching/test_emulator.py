"""Runs edited copies of the kernels' source, chiefly to show that the emulator catches bugs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from occrl import hungarian, relaxed_double_matching

BUGS = {
    "index": (
        "col < cost_.cols && partners_",
        "col <= cost_.cols && partners_",
        r"index \d+ is outside an array",
    ),
    "barrier": ("group_.barrier();  // The path is flipped.", "", "race: "),
    "divergence": (
        "group_.barrier();  // The path is flipped.",
        "if (group_.lane() > 0) group_.barrier(); else group_.any(true);",
        "divergence: ",
    ),
}


@pytest.fixture
def emulate_edited(compile_emulator, emulate, tmp_path):
    def use(name, replacements):
        csrc = shutil.copytree(Path(__file__).parents[2] / "csrc", tmp_path / "csrc")
        text = (csrc / "cuda" / name).read_text()
        for old, new in replacements.items():
            assert text.count(old) == 1
            text = text.replace(old, new)
        (csrc / "cuda" / name).write_text(text)
        emulate(compile_emulator(csrc, "-O0"))

    return use


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_in_every_group(bug, emulate_edited):
    right, wrong, report = BUGS[bug]
    emulate_edited("shortest_paths.h", {right: wrong})
    for cols in (5, 20, 100, 300, 3000):
        with pytest.raises(RuntimeError, match=report):
            hungarian(torch.rand(2, 4, cols, generator=torch.Generator().manual_seed(0)))


def test_the_simplex_recovers_from_ties_and_drift(emulate_edited):
    """Both remedies are so seldom needed that only lower thresholds reach all their lines."""
    eager = {"patience = constraints": "patience = 1", "kMaxResidual = 2e-12": "kMaxResidual = -1"}
    emulate_edited("dual_simplex.h", eager)
    for shape in [(12, 8, 8, 8), (1, 13, 13, 13)]:
        costs = np.random.default_rng(0).integers(0, 40, shape)
        totals = relaxed_double_matching(torch.from_numpy(costs)).cost
        np.testing.assert_allclose(totals, relaxed_double_matching(costs).cost, rtol=1e-12)
