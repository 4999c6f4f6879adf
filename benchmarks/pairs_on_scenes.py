"""Trains `pairs`, with its defaults, and adds the scores that need true latents and masks.

python benchmarks/pairs_on_scenes.py DATA OUT [SEED]

All scores are of the run's test pairs. It writes `OUT/scenes.json`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import occrl
from occrl.objects._evaluation import Observed, observe, pooled
from occrl.objects.objectness._method import ObjectnessMethod

# An object counts as partly hidden if its mask has under this share of the median one's pixels.
HIDDEN = 0.6


def slopes(observed: Observed) -> list[float]:
    """Return the slope of each latent against its true property."""
    columns = zip(pooled(observed.true).T, pooled(observed.predicted).T, strict=True)
    return [float(np.polyfit(true, predicted, 1)[0]) for true, predicted in columns]


def hidden_spread(observed: Observed, masks: np.ndarray, latents: np.ndarray) -> float | None:
    """Return the median spread of partly hidden objects, as a multiple of the others'."""
    areas = masks.sum(axis=(2, 3))
    areas = areas[(areas > 0) | latents.any(axis=2)]
    hidden, spreads = areas < HIDDEN * np.median(areas), pooled(observed.own_spreads).mean(axis=1)
    return float(np.median(spreads[hidden]) / np.median(spreads[~hidden])) if hidden.any() else None


def main(data: str, out: str, seed: str = "0") -> None:
    cpu = time.process_time()
    model = occrl.train("pairs", data=data, out=out, seed=int(seed))
    scores = json.loads(Path(out, "metrics.json").read_bytes())
    scores |= {"cpu_seconds": round(time.process_time() - cpu), "slots": model.module.num_slots}
    source = ObjectnessMethod(model.config).pairs
    pairs, observed = source.data, observe(model, source.test(), ObjectnessMethod.follow)
    scores["slopes"] = slopes(observed)
    if pairs.masks:
        labels = pairs.masks[pairs.test], pairs.latents[pairs.test]
        scores["hidden_spread"] = hidden_spread(observed, *labels)
    Path(out, "scenes.json").write_text(json.dumps(scores, indent=1) + "\n")
    print({key: value for key, value in scores.items() if not isinstance(value, dict)})


if __name__ == "__main__":
    main(*sys.argv[1:])
