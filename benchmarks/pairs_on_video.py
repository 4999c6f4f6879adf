"""Trains `pairs` on the first 80% of a tracked video, and scores its tracks on the rest.

python benchmarks/pairs_on_video.py VIDEO TRACKS.csv X,Y OUT [SEED]

X and Y name two columns of the table, which hold a position in the video's pixels. The boxes are
scored if the table has `head_x`, `head_y`, and the same of `thorax` and `abdomen`. It writes
`OUT/video.json`, beside the run folder `OUT/run`.
"""

import csv
import json
import sys
import time
from pathlib import Path

import numpy as np

import occrl
from occrl.metrics import identity_scores
from occrl.objects import ObjectEncoding

TRAINED, TOLERANCE = 0.8, 16
# For IDF1 and switches, a centre may be this far from the table's position: about half a fly.
REACH = 2 * TOLERANCE
PARTS = [f"{part}_{axis}" for part in ("head", "thorax", "abdomen") for axis in "xy"]


def positions(rows: list[dict[str, str]], columns: list[str]) -> np.ndarray:
    """Return `[frames, objects, columns]`, with NaN where the table has none."""
    ids = sorted({row["id"] for row in rows})
    true = np.full((max(int(row["frame"]) for row in rows) + 1, len(ids), len(columns)), np.nan)
    for row in rows:
        true[int(row["frame"]), ids.index(row["id"])] = [float(row[name]) for name in columns]
    return true


def box_fit(boxes: np.ndarray, parts: np.ndarray) -> dict[str, float]:
    """Compare each fly's box `[R, 4]`, NaN if it is missed, with its body parts `[R, 3, 2]`."""
    known = np.isfinite(parts).all(axis=(1, 2))
    lows, highs, parts = boxes[known, None, :2], boxes[known, None, 2:], parts[known]
    diagonals = np.linalg.norm(highs - lows, axis=2)[:, 0]
    lengths = np.linalg.norm(parts[:, 0] - parts[:, 2], axis=1)
    return {
        "boxes_with_all_parts": float(((lows <= parts) & (parts <= highs)).all(axis=(1, 2)).mean()),
        "diagonal_over_length": float(np.nanmedian(diagonals / lengths)),
    }


def score(
    found: ObjectEncoding, ids: np.ndarray, true: np.ndarray, parts: np.ndarray | None, start: int
) -> dict[str, object]:
    """Give each object the nearest slot that is marked as one. A missed object counts as wrong."""
    known = np.isfinite(true).all(axis=2)
    distances = np.linalg.norm(np.nan_to_num(true)[:, :, None] - found.centres[:, None], axis=3)
    cost = np.where(known[..., None] & found.is_object[:, None], distances, np.inf)
    slots = occrl.hungarian(cost, cost_limit=4 * TOLERANCE)
    frames = np.arange(len(true))[:, None]
    identity = identity_scores(
        (np.flatnonzero(rows), own[own >= 0], 1 - apart[rows][:, own >= 0] / (2 * REACH))
        for rows, own, apart in zip(known, ids, distances, strict=True)
    )
    boxes = np.where((slots >= 0)[..., None], found.boxes[frames, slots], np.nan)[start:]
    fit = {} if parts is None else box_fit(boxes.reshape(-1, 4), parts[start:].reshape(-1, 3, 2))
    errors = np.where((slots >= 0)[..., None], found.latents[frames, slots] - true, np.nan)
    errors = errors[start:][known[start:]]
    misses = np.linalg.norm(errors - np.nanmedian(errors, axis=0), axis=1)
    return {
        "frames": len(true),
        "objects": true.shape[1],
        "tracks": int(ids.max() + 1),
        "idf1": identity.idf1,
        "switches": identity.switches,
        "missed": float((slots < 0)[known].mean()),
        "within_tolerance": float((misses <= TOLERANCE).mean()),
        "median_error": float(np.median(np.nan_to_num(misses, nan=np.inf))),
        **fit,
    }


def main(video: str, table: str, columns: str, out: str, seed: str = "0") -> None:
    with Path(table).open(newline="") as file:
        rows = list(csv.DictReader(file))
    true = positions(rows, columns.split(","))
    start, early = round(TRAINED * len(true)), Path(out, "early.csv")
    early.parent.mkdir(parents=True, exist_ok=True)
    with early.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row for row in rows if int(row["frame"]) < start)
    settings, cpu = {"data.tracks": str(early), "data.properties": columns}, time.process_time()
    model = occrl.train(
        "pairs", data=video, out=Path(out, "run"), seed=int(seed), overrides=settings
    )
    cpu = time.process_time() - cpu
    found = model.encode(video, masks=False)
    parts = positions(rows, PARTS) if rows[0].keys() >= set(PARTS) else None
    scores = score(found, model.track(found), true, parts, start) | {"cpu_seconds": round(cpu)}
    Path(out, "video.json").write_text(json.dumps(scores, indent=1) + "\n")
    print(scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
