"""Tables 1 and 2 of Mansouri et al."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from occrl.experiments._experiment import Experiment, Results, Run, markdown_table
from occrl.experiments._object_runs import (
    SUCCESS,
    Seeds,
    convnet,
    experiment,
    figure,
    scores,
    slots,
    verdicts,
)
from occrl.objects import OBJECTS, published

_COLUMNS = [(name, objects) for name in ("ld", "mcc") for objects in OBJECTS]
_OURS, _REGRESSION = "Object-centric", "Slot attention + LR"
_LEGEND = (
    "Scores are pooled over objects, with slots aligned by their masks, unless a row says "
    "otherwise. The ConvNet's are flattened."
)


def _plan(identical: bool) -> dict[tuple[str, int], Run]:
    runs = {}
    for objects in OBJECTS:
        scene = {"scene.objects": objects, "scene.identical": identical}
        runs["ours", objects] = slots(scene)
        runs["reconstruction", objects] = slots({**scene, "loss.latent_weight": 0})
        runs["non-injective", objects] = convnet(scene, injective=False)
        if not identical:
            runs["injective", objects] = convnet(scene, injective=True)
    return runs


def _rows(seeds: Seeds, identical: bool) -> Iterator[tuple[str, str, list[list[float]]]]:
    """Yield each row's label, the paper's row to set below it, if any, and each column's scores."""

    def read(kind: str, *path: str, suffix: str = "") -> list[list[float]]:
        return [scores(seeds[kind, k], *path, name + suffix) for name, k in _COLUMNS]

    yield _OURS, "ours", read("ours")
    yield f"{_OURS}, aligned by double matching", "", read("ours", "double_matching")
    yield "Floor: untrained", "", read("ours", "untrained")
    for name in ("rp", "pc", "lr"):
        label, path = f"Slot attention + {name.upper()}", ("reconstruction", "projections")
        yield label, "", read(*path, "aligned", name)
        unaligned = read(*path, "unaligned", name, suffix="_flattened")
        yield f"{label}, unaligned and flattened", name, unaligned
    for kind in ("non-injective",) if identical else ("injective", "non-injective"):
        yield f"ConvNet, {kind}", kind, read(kind)


def _claims(means: dict[str, list[float]], identical: bool) -> dict[str, bool]:
    ours, paper = means[_OURS], [published("ours", k, identical)[name] for name, k in _COLUMNS]

    def far_below(label: str) -> bool:
        return all(x < own - 0.1 for x, own in zip(means[label], ours, strict=True))

    claims = {
        "The method reaches the paper's scores in every column of the first row.": all(
            own >= theirs for own, theirs in zip(ours, paper, strict=True)
        ),
        "A regression on the slots (LR) is over 0.1 behind the method.": far_below(_REGRESSION),
        "A ConvNet on scenes that are not injective is over 0.1 behind the method.": far_below(
            "ConvNet, non-injective"
        ),
    }
    if not identical:
        claim = f"A ConvNet on injective scenes scores {SUCCESS} or more."
        claims[claim] = min(means["ConvNet, injective"]) >= SUCCESS
    return claims


def _present(seeds: Seeds, identical: bool) -> Results:
    values, means, rows = {}, {}, []
    for label, counterpart, cells in _rows(seeds, identical):
        values[label] = {f"{name}_{k}": x for (name, k), x in zip(_COLUMNS, cells, strict=True)}
        means[label] = list(map(fmean, cells))
        rows.append([label, *map(figure, cells)])
        if counterpart:
            paper = (published(counterpart, k, identical)[name] for name, k in _COLUMNS)
            rows.append(["*The paper*", *(f"*{each:.2f}*" for each in paper)])
    header = ["Score, objects", *(f"{name.upper()}, {objects}" for name, objects in _COLUMNS)]
    parts = markdown_table(header, rows), verdicts(_claims(means, identical)), _LEGEND
    return Results(values, "\n\n".join(parts))


def _table(title: str, identical: bool) -> Experiment:
    return experiment(title, _plan(identical), partial(_present, identical=identical))


TABLE_1 = _table("Table 1: objects of different colours", identical=False)
TABLE_2 = _table("Table 2: identical objects", identical=True)
