"""The object-centric method with the printed objective, other matchers, and other scenes."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any, TypeAlias

from occrl.experiments._experiment import Experiment, Results, Run, markdown_table
from occrl.experiments._object_runs import (
    SUCCESS,
    Seeds,
    experiment,
    figure,
    scores,
    slots,
    slots_picture,
    verdicts,
)
from occrl.objects import published

_SCORES = {"mcc": "MCC", "ld": "LD", "mask_iou": "Mask IoU"}

_Claims: TypeAlias = Mapping[str, Callable[[Mapping[str, Any]], bool]]
"""Each is judged from the rows' mean scores, by label and then by name."""


def _present(seeds: Seeds, text: str, claims: _Claims, pictured: Mapping[str, str]) -> Results:
    values, rows, more = {}, [], []
    for label, runs in seeds.items():
        found = {name: scores(runs, name) for name in _SCORES}
        found["untrained_mcc"] = scores(runs, "untrained", "mcc")
        seconds = fmean(run.cpu_seconds for run in runs)
        rows.append([label, *map(figure, found.values()), f"{seconds:.0f}"])
        names = runs[0].metrics["properties"]
        values[label] = found | {name: scores(runs, "properties", name, "mcc") for name in names}
        if len(names) > 2:
            listed = ", ".join(f"{name} {figure(values[label][name])}" for name in names)
            more.append(f"By property, the MCC is {listed}.")
    means = {label: {name: fmean(x) for name, x in each.items()} for label, each in values.items()}
    table = markdown_table(["", *_SCORES.values(), "Untrained MCC", "CPU s"], rows)
    judged = verdicts({claim: holds(means) for claim, holds in claims.items()})
    figures = {name: slots_picture(seeds[label][0]) for name, label in pictured.items()}
    return Results(values, "\n\n".join([table, judged, *more, text]), figures)


def _list(
    title: str, plan: Mapping[str, Run], text: str, claims: _Claims, **pictured: str
) -> Experiment:
    return experiment(title, plan, partial(_present, text=text, claims=claims, pictured=pictured))


_PAPER = published("ours", 3, False)
PLAIN = _list(
    "The objective as printed, and with our additions",
    {f"`{preset}`": slots({}, preset) for preset in ("balls-plain", "balls", "balls-seeded")},
    "Three discs of different colours.",
    {
        f"The printed objective reaches MCC {_PAPER['mcc']} and LD {_PAPER['ld']}.": lambda means: (
            all(means["`balls-plain`"][name] >= score for name, score in _PAPER.items())
        )
    },
    slots="`balls`",
)

_LARGE = {"scene.identical": True, "scene.min_offset": 0.2, "scene.max_offset": 0.5}
_MATCHERS = {
    "hungarian": "Hungarian matching",
    "lp": "The relaxed LP",
    "exact": "Its exact solution",
}
MATCHERS = _list(
    "The three matchers, on large moves of identical objects",
    {label: slots({**_LARGE, "loss.matcher": name}) for name, label in _MATCHERS.items()},
    "Three identical discs move by 0.2 to 0.5 of the image. The paper gives no such figures.",
    {
        "Does double matching end over 0.01 of MCC above Hungarian matching?": (
            lambda means: (
                means[_MATCHERS["lp"]]["mcc"] > means[_MATCHERS["hungarian"]]["mcc"] + 0.01
            )
        )
    },
)

_SPARSE = {"scene.moved": 1, "loss.matcher": "minimum"}
_KNOWN, _SIGN = "Offset known", "Only its coordinate and sign known"
SPARSE = _list(
    "One sparse perturbation",
    {_KNOWN: slots(_SPARSE), _SIGN: slots({**_SPARSE, "loss.sign_only": True})},
    "One of three discs moves, and the matching is a minimum over pairs of slots. The paper "
    "describes this case and gives no figures for it.",
    {
        f"One known offset a pair gives an MCC of {SUCCESS} or more.": (
            lambda means: means[_KNOWN]["mcc"] >= SUCCESS
        ),
        "Are its coordinate and sign enough?": lambda means: means[_SIGN]["mcc"] >= SUCCESS,
    },
)

_SHAPES = "x, y, colour and shape"
SCENES = _list(
    "Four properties, and harder scenes",
    {
        _SHAPES: slots({}, "shapes"),
        "The authors' radius, 0.04": slots({"scene.radius": 0.04, "scene.gap": 0.12}),
        "Six objects": slots({"scene.objects": 6}),
        "Occlusion": slots({"scene.objects": 4, "scene.radius": 0.12, "scene.occlusion": True}),
    },
    "The first row is the preset `shapes`. The others have three discs of radius 0.08 unless they "
    "say otherwise, and Occlusion has four of radius 0.12. The paper gives no such figures.",
    {
        f"Each of {_SHAPES} is learned, with a correlation of {SUCCESS} or more.": lambda means: (
            min(means[_SHAPES][name] for name in ("x", "y", "colour", "shape")) >= SUCCESS
        )
    },
    shapes=_SHAPES,
    occlusion="Occlusion",
)
