"""Trains `pairs` on the start of a clip that has a mask of its one object, and scores the rest.

python benchmarks/pairs_on_clip.py FRAMES MASKS OUT [SEED [ENCODER]]

FRAMES and MASKS are folders, as those of DAVIS are. Training is given a table of the masks'
centroids in the first 70% of the frames. It writes `OUT/clip.json`, beside the run folder.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import occrl
from occrl.metrics import mcc
from occrl.objects._evaluation import align_slots, box_iou, select, true_places

TRAINED = 0.7


def main(frames: str, masks: str, out: str, seed: str = "0", encoder: str = "") -> None:
    true = np.stack([np.asarray(Image.open(x))[None] > 0 for x in sorted(Path(masks).iterdir())])
    (centres, boxes), start = true_places(true), round(TRAINED * len(true))
    Path(out).mkdir(parents=True, exist_ok=True)
    rows = (f"{frame},0,{x},{y}\n" for frame, (x, y) in enumerate(centres[:start, 0]))
    (table := Path(out, "early.csv")).write_text("frame,id,x,y\n" + "".join(rows))
    settings, cpu = {"data.tracks": str(table), "model.encoder": encoder}, time.process_time()
    model = occrl.train(
        "pairs", data=frames, out=Path(out, "run"), seed=int(seed), overrides=settings
    )
    cpu = time.process_time() - cpu
    found = model.encode(sorted(Path(frames).iterdir())[start:])
    slots, _ = align_slots(found.masks * found.is_object[..., None, None], true[start:])
    iou = align_slots(found.masks, true[start:])[1]
    seen = select(found.is_object, slots)
    errors = (select(found.latents, slots) - centres[start:])[:, 0]
    misses = np.linalg.norm(errors - np.median(errors, axis=0), axis=1)
    still = centres[start:, 0] - np.median(centres[start:, 0], axis=0)
    scores = {
        "frames": len(true) - start,
        "found": float(seen.mean()),
        "mcc": mcc(select(found.latents, slots)[:, 0], centres[start:, 0]),
        "median_error": float(np.median(np.where(seen[:, 0], misses, np.inf))),
        "error_of_a_constant": float(np.median(np.linalg.norm(still, axis=1))),
        "mask_iou": float((iou * seen).mean()),
        "box_iou": float((box_iou(select(found.boxes, slots), boxes[start:]) * seen).mean()),
        "warnings": json.loads(Path(out, "run/metrics.json").read_bytes())["warnings"],
        "cpu_seconds": round(cpu),
    }
    Path(out, "clip.json").write_text(json.dumps(scores, indent=1) + "\n")
    print(scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
