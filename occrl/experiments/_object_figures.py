"""Vector encoders against set encoders: figure 1 of Mansouri et al., and their d offsets."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from occrl.data import Mechanisms, SceneConfig
from occrl.experiments._experiment import Results, Run, markdown_table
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
from occrl.objects import OBJECTS
from occrl.report import BLUE, GREY, panels, to_png
from occrl.training import Stream, stream

_NAMES = ("ld", "mcc")
_STYLES = ((BLUE, "o"), ("#2a9d6f", "s"), ("#d1620f", "^"), ("#9b3fa8", "v"))

Curves = Mapping[str, Mapping[int, Mapping[str, Sequence[float]]]]
"""Each seed's scores, by the curve's label and the position along it."""


def _curves(seeds: Seeds) -> Curves:
    curves: dict[str, dict[int, dict[str, list[float]]]] = {}
    for (label, position), runs in seeds.items():
        curves.setdefault(label, {})[position] = {name: scores(runs, name) for name in _NAMES}
    return curves


def _plot(curves: Curves, axis: str, guides: Mapping[str, tuple[str, Sequence[float]]]) -> bytes:
    """Draw a panel for each score. A guide is a label, and a height at each position."""
    positions = sorted({position for curve in curves.values() for position in curve})
    picture, axes = panels(1, len(_NAMES), 3.8)
    for panel, name in zip(axes.flat, _NAMES, strict=True):
        for index, (label, curve) in enumerate(curves.items()):
            colour, marker = _STYLES[index]
            each = np.array([found[name] for found in curve.values()])
            heights = each.mean(axis=1)
            panel.vlines(list(curve), each.min(axis=1), each.max(axis=1), color=colour)
            panel.plot(
                list(curve), heights, marker=marker, ms=10 - 2 * index, color=colour, label=label
            )
        if name in guides:
            label, guide = guides[name]
            panel.plot(positions, guide, "--", color=GREY)
            panel.annotate(
                label, (positions[0], guide[0]), (4, 6), textcoords="offset points", color=GREY
            )
        panel.set(xlabel=axis, ylabel=name.upper(), xticks=positions, ylim=(0, 1.05))
        panel.grid(alpha=0.25)
    handles, labels = axes[0, 0].get_legend_handles_labels()
    picture.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return to_png(picture)


# Each curve's row in the paper's tables, and whether its objects are identical.
_CEILING = {
    "Object-centric, identical objects": ("ours", True),
    "ConvNet, injective": ("injective", False),
    "ConvNet, colours in no order": ("non-injective", False),
    "ConvNet, identical objects": ("non-injective", True),
}


def _ceiling_runs() -> dict[tuple[str, int], Run]:
    runs = {}
    for label, (kind, identical) in _CEILING.items():
        for objects in OBJECTS:
            scene = {"scene.objects": objects, "scene.identical": identical}
            runs[label, objects] = (
                slots(scene) if kind == "ours" else convnet(scene, injective=kind == "injective")
            )
    return runs


def _correlation_with_mean(objects: int) -> float:
    """The best that a guess blind to order can do on our scenes, whose objects avoid each other."""
    scenes = Mechanisms(SceneConfig(objects=objects)).sample(5000, stream(Stream.FIGURES))
    positions = scenes.before[..., :2]
    means = np.broadcast_to(positions.mean(axis=1, keepdims=True), positions.shape)
    return float(np.corrcoef(positions.ravel(), means.ravel())[0, 1])


def _present_ceiling(seeds: Seeds) -> Results:
    curves, counts = _curves(seeds), np.array(OBJECTS)
    guides = {"ld": ("1/k", list(1 / counts)), "mcc": ("1/√k", list(counts**-0.5))}
    rows = [
        [label, *(figure(curve[k][name]) for name in _NAMES for k in OBJECTS)]
        for label, curve in curves.items()
    ]
    rows.append(["1/k and 1/√k", *(figure([x]) for name in _NAMES for x in guides[name][1])])
    best = np.array([_correlation_with_mean(k) for k in OBJECTS])
    rows.append(["The objects' mean, on these scenes", *(figure([x]) for x in [*best**2, *best])])
    header = ["Score, objects", *(f"{name.upper()}, {k}" for name in _NAMES for k in OBJECTS)]
    blind = [curves[label] for label, (kind, _) in _CEILING.items() if kind == "non-injective"]
    claims = {
        f"Where objects have no order, a ConvNet's {name.upper()} is at most 1/k.": all(
            fmean(curve[k][name]) <= 1 / k for curve in blind for k in OBJECTS
        )
        for name in _NAMES
    }
    text = (
        "If an image does not tell which object is which, the best guess at each of k independent "
        "objects is their mean, which has an R² of 1/k and a correlation of 1/√k. Objects that may "
        "not overlap are not independent, which lowers both."
    )
    markdown = "\n\n".join([markdown_table(header, rows), verdicts(claims), text])
    return Results(curves, markdown, {"ceiling": _plot(curves, "objects, k", guides)})


FIGURE_1 = experiment("Figure 1: the 1/k ceiling", _ceiling_runs(), _present_ceiling)


def _offset_runs() -> dict[tuple[str, int], Run]:
    def pool(size: int, injective: bool = True) -> dict[str, Any]:
        # In so small a pool, one short offset would leave its property with little signal.
        scene = {"offset_pool": size, "moved": 1, "min_offset": 0.15, "injective": injective}
        return {f"scene.{key}": value for key, value in scene.items()}

    return {
        ("Object-centric, any object", 2): slots(pool(2, injective=False)),
        **{("ConvNet, injective", n): convnet(pool(n), injective=True) for n in (2, 6)},
        ("Object-centric, injective", 2): slots(pool(2)),
    }


def _present_offsets(seeds: Seeds) -> Results:
    curves = _curves(seeds)
    rows = [
        [label, size, *(figure(found[name]) for name in _NAMES)]
        for label, curve in curves.items()
        for size, found in curve.items()
    ]
    learns = {key: fmean(scores(runs, "mcc")) >= SUCCESS for key, runs in seeds.items()}
    claims = {
        f"With d offsets, the method reaches an MCC of {SUCCESS}.": learns[
            "Object-centric, any object", 2
        ],
        "A ConvNet reaches that with k·d offsets, and not with d.": (
            learns["ConvNet, injective", 6] and not learns["ConvNet, injective", 2]
        ),
        "Does the method reach it on the ConvNet's scenes, where two objects never move?": learns[
            "Object-centric, injective", 2
        ],
    }
    text = (
        "Three objects with two properties each, so d = 2 and k·d = 6. In each pair one object "
        "changes, by an offset of 0.15 to 0.2 from a fixed pool. In injective scenes each offset "
        "belongs to one object: with two, only the red disc ever moves, yet all three are scored. "
        "The paper argues this claim and gives no figures for it."
    )
    table = markdown_table(["Encoder and scenes", "Offsets", "LD", "MCC"], rows)
    markdown = "\n\n".join([table, verdicts(claims), text])
    return Results(curves, markdown, {"scores": _plot(curves, "offsets in the pool", {})})


OFFSETS = experiment("How many offsets are needed", _offset_runs(), _present_offsets)
