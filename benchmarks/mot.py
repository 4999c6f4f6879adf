"""Runs the manual's tracker over a MOTChallenge sequence: python benchmarks/mot.py SEQUENCE.txt"""

import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def read_boxes(path: Path) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """Each frame's boxes, as x1, y1, x2, y2, and their true ids (-1 for detections)."""
    table = np.loadtxt(path, delimiter=",", usecols=range(6))
    table[:, 4:] += table[:, 2:4]
    frames = [table[table[:, 0] == frame] for frame in range(1, int(table[:, 0].max()) + 1)]
    return [frame[:, 2:] for frame in frames], [frame[:, 1].astype(int) for frame in frames]


def main(path: Path) -> None:
    manual = (Path(__file__).parents[1] / "docs" / "tracking.md").read_text(encoding="utf-8")
    example: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], example)
    boxes, true_ids = read_boxes(path)
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(frame)) for frame in boxes]
    shuffled = [frame[order] for frame, order in zip(boxes, orders, strict=True)]
    start = time.perf_counter()
    tracks = list(example["track"](shuffled))
    seconds = time.perf_counter() - start
    last: dict[int, int] = {}
    switches = 0
    for ids, order, found in zip(true_ids, orders, tracks, strict=True):
        for person, track in zip(ids[order].tolist(), found.tolist(), strict=True):
            switches += last.get(person, track) != track
            last[person] = track
    print(
        f"{len(boxes):,} frames, {sum(map(len, boxes)):,} boxes, "
        f"{len(set(np.concatenate(tracks)))} tracks, {1e6 * seconds / len(boxes):.0f} µs a frame"
    )
    if -1 not in last:
        print(f"{len(last)} true ids, {switches} switches of id")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
