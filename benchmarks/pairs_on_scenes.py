"""Trains `pairs`, with its defaults, and adds the scores that need the masks at their own size.

python benchmarks/pairs_on_scenes.py DATA OUT [SEED [KEY=VALUE ...]]

All scores are of the run's test pairs. It writes `OUT/scenes.json`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import occrl
from occrl.objects import ObjectModel
from occrl.objects._evaluation import Observed, box_iou, observe, pooled, select, true_places
from occrl.objects.objectness._method import ObjectnessMethod

# An object counts as partly hidden if its mask has under this share of the median one's pixels.
HIDDEN = 0.6


def hidden_spread(observed: Observed, masks: np.ndarray, latents: np.ndarray) -> float | None:
    """Return the median spread of partly hidden objects, as a multiple of the others'."""
    areas = masks.sum(axis=(2, 3))
    areas = areas[(areas > 0) | latents.any(axis=2)]
    hidden, spreads = areas < HIDDEN * np.median(areas), pooled(observed.own_spreads).mean(axis=1)
    return float(np.median(spreads[hidden]) / np.median(spreads[~hidden])) if hidden.any() else None


def places(model: ObjectModel, images: np.ndarray, masks: np.ndarray) -> dict[str, float]:
    """Score boxes and centres in the images' own pixels. A missed object counts as wrong."""
    if masks.ndim == 3:
        masks = masks[:, None] == np.arange(1, masks.max() + 1)[:, None, None]
    (centres, boxes), found = true_places(masks), model.encode(images, masks=False)
    shown = masks.any(axis=(2, 3))
    overlaps = box_iou(boxes[:, :, None], found.boxes[:, None]) * found.is_object[:, None]
    slots = occrl.hungarian(overlaps * shown[..., None], maximize=True)
    overlaps = np.take_along_axis(overlaps, slots[..., None], axis=2)[..., 0] * (slots >= 0)
    errors = np.linalg.norm(select(found.centres, slots) - centres, axis=2)
    return {
        "full_size_box_iou": float(overlaps[shown].mean()),
        "full_size_centre_error": float(np.median(np.where(overlaps > 0, errors, np.inf)[shown])),
    }


def labelled_scores(model: ObjectModel, data: str) -> dict[str, float | None]:
    source = ObjectnessMethod(model.config).pairs
    pairs, observed = source.data, observe(model, source.test(), ObjectnessMethod.follow)
    if not pairs.masks:
        return {}
    with np.load(data) as arrays:
        scores = places(model, arrays["before"][pairs.test], arrays["masks"][pairs.test])
    labels = pairs.masks[pairs.test], pairs.latents[pairs.test]
    return {**scores, "hidden_spread": hidden_spread(observed, *labels)}


def main(data: str, out: str, seed: str = "0", *settings: str) -> None:
    cpu, overrides = time.process_time(), dict(each.split("=") for each in settings)
    model = occrl.train("pairs", data=data, out=out, seed=int(seed), overrides=overrides)
    scores = json.loads(Path(out, "metrics.json").read_bytes())
    scores |= {"cpu_seconds": round(time.process_time() - cpu), "slots": model.module.num_slots}
    scores |= labelled_scores(model, data)
    Path(out, "scenes.json").write_text(json.dumps(scores, indent=1) + "\n")
    print({key: value for key, value in scores.items() if not isinstance(value, dict)})


if __name__ == "__main__":
    main(*sys.argv[1:])
