"""Vector encoders against set encoders: figure 1 of Mansouri et al., and their d offsets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from occrl.data import Mechanisms, SceneConfig
from occrl.experiments._experiment import Results, Run, Trained, markdown_table
from occrl.experiments._object_runs import convnet, cost, experiment, figure, slots
from occrl.objects import OBJECTS, published
from occrl.report import BLUE, GREY, panels, to_png
from occrl.training import Stream, stream

_NAMES = ("ld", "mcc")
_STYLES = ((BLUE, "o"), ("#2a9d6f", "s"), ("#d1620f", "^"), ("#9b3fa8", "v"))

Curves = Mapping[str, Mapping[int, Mapping[str, float]]]
"""Scores by the curve's label and the position along it."""


def _curves(trained: Mapping[Any, Trained]) -> Curves:
    curves: dict[str, dict[int, dict[str, float]]] = {}
    for (label, position), run in trained.items():
        curves.setdefault(label, {})[position] = {name: run.metrics[name] for name in _NAMES}
    return curves


def _plot(curves: Curves, axis: str, guides: Mapping[str, tuple[str, Sequence[float]]]) -> bytes:
    """Draw a panel for each score. A guide is a label, and a height at each position."""
    positions = sorted({position for curve in curves.values() for position in curve})
    picture, axes = panels(1, len(_NAMES), 3.8)
    for panel, name in zip(axes.flat, _NAMES, strict=True):
        for index, (label, curve) in enumerate(curves.items()):
            colour, marker = _STYLES[index]
            heights = [scores[name] for scores in curve.values()]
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


def _present_ceiling(trained: Mapping[Any, Trained]) -> Results:
    curves, counts = _curves(trained), np.array(OBJECTS)
    guides = {"ld": ("1/k", list(1 / counts)), "mcc": ("1/√k", list(counts**-0.5))}
    rows = [
        [label]
        + [
            f"{figure(curves[label][k][name])} ({published(kind, k, identical)[name]:.2f})"
            for name in _NAMES
            for k in OBJECTS
        ]
        for label, (kind, identical) in _CEILING.items()
    ]
    rows.append(
        ["Ceiling: 1/k and 1/√k", *(figure(each) for name in _NAMES for each in guides[name][1])]
    )
    best = np.array([_correlation_with_mean(k) for k in OBJECTS])
    rows.append(["The objects' mean, on these scenes", *map(figure, [*best**2, *best])])
    header = ["Score, objects", *(f"{name.upper()}, {k}" for name in _NAMES for k in OBJECTS)]
    text = (
        "The paper's figures are in brackets. If an image does not tell which object is which, the "
        "best guess at each of k independent objects is their mean, which has an R² of 1/k and a "
        "correlation of 1/√k. Objects that may not overlap are not independent, which lowers "
        "both. One seed each."
    )
    markdown = "\n\n".join([markdown_table(header, rows), text, cost(trained)])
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


def _present_offsets(trained: Mapping[Any, Trained]) -> Results:
    curves = _curves(trained)
    rows = [
        [label, size, *(figure(scores[name]) for name in _NAMES)]
        for label, curve in curves.items()
        for size, scores in curve.items()
    ]
    text = (
        "Three objects with two properties each, so d = 2 and k·d = 6. In each pair one object "
        "changes, by an offset of 0.15 to 0.2 from a fixed pool. In injective scenes each offset "
        "belongs to one object: with two, only the red disc ever moves, yet all three are scored. "
        "The paper argues this claim and gives no figures for it. One seed each."
    )
    table = markdown_table(["Encoder and scenes", "Offsets", "LD", "MCC"], rows)
    markdown = "\n\n".join([table, text, cost(trained)])
    return Results(curves, markdown, {"scores": _plot(curves, "offsets in the pool", {})})


OFFSETS = experiment("How many offsets are needed", _offset_runs(), _present_offsets)
