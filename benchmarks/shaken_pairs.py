"""The pairs of clutter_pairs.py, from a camera that moves between the two frames.

python benchmarks/shaken_pairs.py CLUTTER.npz OUT.npz

Each second frame is shifted by up to four pixels each way. Its offsets include that shift.
"""

import sys

import numpy as np
from clutter_pairs import CANVAS, SIZE

MOST = 4


def main(clutter: str, out: str) -> None:
    arrays = dict(np.load(clutter))
    shifts = np.random.default_rng(0).integers(-MOST, MOST + 1, (len(arrays["after"]), 2))
    for frame, (x, y) in zip(arrays["after"], shifts, strict=True):
        padded = np.pad(frame, [(MOST, MOST), (MOST, MOST), (0, 0)], mode="edge")
        frame[:] = padded[MOST - y :, MOST - x :][:SIZE, :SIZE]
    arrays["offsets"] += shifts[:, None] * CANVAS / SIZE
    np.savez(out, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
