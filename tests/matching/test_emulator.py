"""Runs an edited copy of the kernels' source, chiefly to show that the emulator catches bugs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from occrl import hungarian, relaxed_double_matching

# One build holds all edits. PLANTED(x) is true while the environment has a variable named x.
EDITS = {
    "emulator.h": {
        "#pragma once": "#pragma once\n#include <cstdlib>\n#define PLANTED(x) !!getenv(#x)",
    },
    "partial_assignment.h": {
        "col < cost_.cols && partners_": "col < cost_.cols + PLANTED(off_by_one) && partners_",
    },
    "shortest_paths.h": {
        "group_.barrier();  // The path is flipped.": """
            if (PLANTED(divergence) && group_.lane() == 0) group_.any(true);
            else if (!PLANTED(no_barrier)) group_.barrier();""",
    },
    "dual_simplex.h": {
        "patience = constraints": "patience = 1",
        "kMaxResidual = 2e-12": "kMaxResidual = -1",
    },
}


@pytest.fixture(autouse=True)
def _edited_kernels(compile_emulator, emulate, tmp_path):
    csrc = shutil.copytree(Path(__file__).parents[2] / "csrc", tmp_path / "csrc")
    for name, replacements in EDITS.items():
        text = (csrc / "cuda" / name).read_text()
        for old, new in replacements.items():
            assert text.count(old) == 1
            text = text.replace(old, new)
        (csrc / "cuda" / name).write_text(text)
    emulate(compile_emulator(csrc, "-O0"))


@pytest.mark.parametrize(
    ("bug", "report"),
    [
        ("off_by_one", r"index \d+ is outside an array"),
        ("no_barrier", "race: "),
        ("divergence", "divergence: "),
    ],
)
@pytest.mark.parametrize("cols", [5, 20, 100, 300, 1100, 3000])
def test_a_planted_bug_is_caught_in_every_group(bug, report, cols, monkeypatch):
    cost = torch.rand(2, 4, cols, generator=torch.Generator().manual_seed(0))
    cost[..., 1] -= 1  # Rows compete for this column, so that there are searches.
    np.testing.assert_array_equal(hungarian(cost), hungarian(cost.numpy()))
    monkeypatch.setenv(bug, "1")
    with pytest.raises(RuntimeError, match=report):
        hungarian(cost)


@pytest.mark.parametrize("shape", [(12, 8, 8, 8), (1, 13, 13, 13)], ids=["warp", "block"])
def test_the_simplex_recovers_from_ties_and_drift(shape):
    """Both remedies are so seldom needed that only the lowered thresholds reach all their lines."""
    costs = np.random.default_rng(0).integers(0, 40, shape)
    totals = relaxed_double_matching(torch.from_numpy(costs)).cost
    np.testing.assert_allclose(totals, relaxed_double_matching(costs).cost, rtol=1e-12)
