"""Trains `groups`, with its defaults, on a turntable's views as plain folders, and scores it.

python benchmarks/groups_on_views.py VIEWS OUT

VIEWS is `car` or `chair` for the generated ones, or a folder with a folder of views for each
object. Training is told only the folders. The scoring takes the files' order for the viewpoint,
and so knows the image that each transfer should be. It writes `OUT/views.json`.
"""

import dataclasses
import json
import sys
import time
from pathlib import Path

import numpy as np

import occrl
from occrl.data import load_splits
from occrl.data.meshes._generated import MAKERS, generated_views
from occrl.factors import FactorModel
from occrl.factors._evaluation import ambiguity, sample_transfers, target_errors
from occrl.training import Stream, stream

GENERATED, SIZE = 3333, 64


def score(model: FactorModel) -> dict[str, object]:
    """Compare transfers between the held-out objects with their true targets."""
    test = load_splits(model.config.data)[1].test
    if len({len(rows) for rows in test.members}) > 1:
        raise SystemExit("every folder must hold the same views, under names in the same order")
    views = np.empty_like(test.groups)
    for rows in test.members:
        views[rows] = range(len(rows))
    test = dataclasses.replace(test, views=views)
    transfers = sample_transfers(model, test, model.config.eval.pairs, stream(Stream.TEST))
    errors = target_errors(transfers, test)
    return errors | {
        "ratio": errors["target_error"] / min(errors["baseline_errors"].values()),
        "agreement": ambiguity(model, test).agreement,
        "test_groups": len(test.names),
    }


def main(source: str, out: str) -> None:
    folder = Path(source)
    if source in MAKERS:
        folder = next(iter(generated_views(source, GENERATED, SIZE).values())).parent
    wall, cpu = time.perf_counter(), time.process_time()
    model = occrl.train("groups", data=folder, out=out)
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    text = json.dumps(score(model) | {key: round(each) for key, each in times.items()}, indent=1)
    (Path(out) / "views.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
