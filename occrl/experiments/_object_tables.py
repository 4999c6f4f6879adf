"""Tables 1 and 2 of Mansouri et al."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import Any

from occrl.experiments._experiment import Experiment, Results, Run, Trained, markdown_table
from occrl.experiments._object_runs import convnet, cost, experiment, figure, slots
from occrl.objects import OBJECTS, published

_SEEDS = (0, 1, 2)
_COLUMNS = [(name, objects) for name in ("ld", "mcc") for objects in OBJECTS]
_LEGEND = (
    "The paper's figures are in brackets. Scores are pooled over objects, with slots aligned by "
    "their masks, unless a row says otherwise; the ConvNet's are flattened. The method has three "
    "seeds and each baseline one."
)

Scores = Callable[[str, int], float]
"""A row: from "ld" or "mcc" and the number of objects to a score."""


def _plan(identical: bool) -> dict[tuple[str, int, int], Run]:
    scenes = {count: {"scene.objects": count, "scene.identical": identical} for count in OBJECTS}
    runs = {("ours", k, seed): slots(scenes[k], seed) for seed in _SEEDS for k in OBJECTS}
    for objects, scene in scenes.items():
        runs["reconstruction", objects, 0] = slots({**scene, "loss.latent_weight": 0})
        runs["non-injective", objects, 0] = convnet(scene, injective=False)
        if not identical:
            runs["injective", objects, 0] = convnet(scene, injective=True)
    return runs


def _rows(trained: Mapping[Any, Trained], identical: bool) -> Iterator[tuple[str, str, Scores]]:
    """Yield each row's label, the paper's row to set beside it, if any, and its scores."""

    def read(kind: str, *path: str, suffix: str = "", over: Any = fmean) -> Scores:
        def scores(name: str, objects: int) -> float:
            found = [run.metrics for key, run in trained.items() if key[:2] == (kind, objects)]
            for key in (*path, name + suffix):
                found = [each[key] for each in found]
            return over(found)

        return scores

    yield "**Object-centric**, mean", "ours", read("ours")
    yield "Object-centric, worst seed", "", read("ours", over=min)
    yield "Object-centric, flattened", "", read("ours", suffix="_flattened")
    yield "Object-centric, aligned by double matching", "", read("ours", "double_matching")
    yield "Floor: untrained", "", read("ours", "untrained")
    yield "Floor: latent loss off", "", read("reconstruction")
    for name in ("rp", "pc", "lr"):
        scores = read("reconstruction", "projections", "aligned", name)
        yield f"Slot attention + {name.upper()}", "", scores
    for name in ("rp", "pc", "lr"):
        scores = read("reconstruction", "projections", "unaligned", name, suffix="_flattened")
        yield f"Slot attention + {name.upper()}, unaligned and flattened", name, scores
    for kind in ("non-injective",) if identical else ("injective", "non-injective"):
        yield f"ConvNet, {kind}", kind, read(kind)


def _present(trained: Mapping[Any, Trained], identical: bool) -> Results:
    values: dict[str, dict[str, Any]] = {}
    rows = []
    for label, counterpart, scores in _rows(trained, identical):
        cells, row = [label], values.setdefault(label.replace("*", ""), {})
        for name, objects in _COLUMNS:
            ours = scores(name, objects)
            paper = published(counterpart, objects, identical).get(name)
            row[f"{name}_{objects}"] = {"measured": ours, "published": paper}
            cells.append(figure(ours) + ("" if paper is None else f" ({paper:.2f})"))
        rows.append(cells)
    header = ["Score, objects", *(f"{name.upper()}, {objects}" for name, objects in _COLUMNS)]
    return Results(values, "\n\n".join([markdown_table(header, rows), _LEGEND, cost(trained)]))


def _table(title: str, identical: bool) -> Experiment:
    return experiment(title, _plan(identical), partial(_present, identical=identical))


TABLE_1 = _table("Table 1: objects of different colours", identical=False)
TABLE_2 = _table("Table 2: identical objects", identical=True)
