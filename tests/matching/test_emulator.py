"""Plants bugs in a copy of the kernels' source, to show that the emulator catches them."""

import shutil
from pathlib import Path

import pytest
import torch

from occrl import hungarian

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


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_in_every_group(bug, compile_emulator, emulate, tmp_path):
    right, wrong, report = BUGS[bug]
    csrc = shutil.copytree(Path(__file__).parents[2] / "csrc", tmp_path / "csrc")
    header = csrc / "cuda" / "shortest_paths.h"
    assert header.read_text().count(right) == 1
    header.write_text(header.read_text().replace(right, wrong))
    emulate(compile_emulator(csrc, "-O0"))
    for cols in (5, 20, 100, 300, 3000):
        with pytest.raises(RuntimeError, match=report):
            hungarian(torch.rand(2, 4, cols, generator=torch.Generator().manual_seed(0)))
