"""Spoils pairs in several ways, and checks that `pairs` warns if it fails, and only then.

python benchmarks/spoiled_pairs.py PAIRS.npz OUT

PAIRS has masks and latents, as those of wedge_pairs.py do. Training is given neither, so its
warning rests on no label. The labels of unseen pairs then say whether it failed. Runs are of 800
steps. It writes `OUT/spoiled.json`.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

import occrl

TRAINED, SCORED, STEPS = 1500, 200, 800
Arrays = dict[str, np.ndarray]


def spoiled(pairs: Arrays) -> Iterator[tuple[str, Arrays, int]]:
    """Yield each case's name, the arrays that it replaces, and its number of steps."""
    rng, offsets, after = np.random.default_rng(0), pairs["offsets"], pairs["after"]
    yield "nothing", {}, STEPS
    yield "too few steps", {}, 100
    yield "offsets of other pairs", {"offsets": rng.permutation(offsets)}, STEPS
    some = rng.random((len(offsets), 1, 1)) < 0.03
    yield "3% of offsets wrong", {"offsets": np.where(some, offsets[::-1], offsets)}, STEPS
    unseen = {
        x: np.dstack([pairs[x], rng.normal(size=offsets.shape[:2])]) for x in ("offsets", "latents")
    }
    yield "a property that no image shows", unseen, STEPS
    yield "an object with no offset", {"offsets": offsets * (np.arange(3) > 0)[:, None]}, STEPS
    yield "second frames of other pairs", {"after": rng.permutation(after)}, STEPS
    waves = ndimage.gaussian_filter(rng.standard_normal(after.shape[:3], np.float32), (0, 3, 3))
    waves[:, :, after.shape[2] // 3 :] = 0
    rippled = (after + 700 * waves[..., None]).clip(0, 255).astype(np.uint8)
    yield "a third of the image ripples", {"after": rippled}, STEPS


def has_failed(scores: dict) -> bool:
    wrong = (
        each["correlation"] < 0.95 or abs(each["slope"] - 1) > 0.15
        for each in scores["properties"].values()
    )
    return any(wrong) or scores["box_iou"] < 0.5 or scores["count_accuracy"] < 0.8


def main(data: str, out: str) -> None:
    pairs, results = {name: x[: TRAINED + SCORED] for name, x in np.load(data).items()}, {}
    for number, (name, changes, steps) in enumerate(spoiled(pairs)):
        arrays, run = pairs | changes, Path(out, str(number))
        given = {key: arrays[key][:TRAINED] for key in ("before", "after", "offsets")}
        with warnings.catch_warnings(action="ignore"):
            occrl.train("pairs", data=given, out=run, overrides={"train.steps": steps})
        scores = occrl.evaluate(run, {key: each[TRAINED:] for key, each in arrays.items()})
        results[name] = {
            "failed": has_failed(scores),
            "warnings": json.loads((run / "metrics.json").read_bytes())["warnings"],
            **{key: scores[key] for key in ("properties", "box_iou", "count_accuracy")},
        }
        print(name, results[name])
    Path(out, "spoiled.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
