"""The object-centric method under other matchers, without our additions, and on harder scenes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from occrl.experiments._experiment import Experiment, Results, Run, Trained, markdown_table
from occrl.experiments._object_runs import SCORING, cost, experiment, figure, slots, slots_picture
from occrl.objects import WITHOUT_ADDITIONS

_SCORES = {"mcc": "MCC", "ld": "LD", "foreground_ari": "Foreground ARI"}


def _present(trained: Mapping[str, Trained], text: str, pictured: Mapping[str, str]) -> Results:
    values, rows = {}, []
    for label, run in trained.items():
        scores = {name: run.metrics[name] for name in _SCORES}
        floor = run.metrics["untrained"]["mcc"]
        properties = {name: each["mcc"] for name, each in run.metrics["properties"].items()}
        values[label] = {**scores, "untrained_mcc": floor, "mcc_by_property": properties}
        rows.append([label, *map(figure, [*scores.values(), floor]), f"{run.cpu_seconds:.0f}"])
    parts = [markdown_table(["", *_SCORES.values(), "Untrained MCC", "CPU s"], rows), text]
    for label, each in values.items():
        if len(each["mcc_by_property"]) > 2:
            listed = (f"{name} {figure(mcc)}" for name, mcc in each["mcc_by_property"].items())
            parts.append(f"{label}, MCC by property: {', '.join(listed)}.")
    figures = {name: slots_picture(trained[label]) for name, label in pictured.items()}
    return Results(values, "\n\n".join([*parts, cost(trained)]), figures)


def _list(title: str, plan: Mapping[str, Run], text: str, **pictured: str) -> Experiment:
    return experiment(title, plan, partial(_present, text=text, pictured=pictured))


def _matcher_runs() -> dict[str, Run]:
    identical = {"scene.identical": True, "train.steps": 500, "train.validate_every": 0}
    large = {**identical, "scene.min_offset": 0.2, "scene.max_offset": 0.5}
    scenes: dict[str, Mapping[str, Any]] = {
        "Small moves": identical,
        "Large moves": large,
        "Large moves, no slot cue": {**large, "loss.slot_cue": 0},
    }
    plan = {
        f"{label}, {matcher}": slots({**scene, "loss.matcher": matcher})
        for label, scene in scenes.items()
        for matcher in ("hungarian", "lp", "exact")
    }
    for key, off in WITHOUT_ADDITIONS.items():
        plan[f"Small moves, exact, `{key}={str(off).lower()}`"] = slots({**identical, key: off})
    bare = {**identical, **WITHOUT_ADDITIONS, "loss.matcher": "lp"}
    return plan | {"Small moves, lp, every addition off": slots(bare)}


MATCHERS = _list(
    "Matchers, and each addition switched off",
    _matcher_runs(),
    "Three identical discs. Small moves are 0.05 to 0.2 of the image, and large ones 0.2 to 0.5. "
    "Every run has 500 steps and one seed. The paper gives no such figures.",
)

_SPARSE = {"scene.moved": 1, "loss.matcher": "minimum"}
SPARSE = _list(
    "One sparse perturbation",
    {
        "Offset known": slots(_SPARSE),
        "Only its coordinate and sign known": slots({**_SPARSE, "loss.sign_only": True}),
    },
    "One of three discs moves, and the matching is a minimum over pairs of slots. One seed each. "
    "The paper describes this case and gives no figures for it.",
)

SCENES = _list(
    "Harder scenes",
    {
        "Shapes": Run("shapes", SCORING),
        "The authors' radius, 0.04": slots({"scene.radius": 0.04, "scene.gap": 0.12}),
        "Six objects": slots({"scene.objects": 6}),
        "Occlusion": slots({"scene.objects": 4, "scene.radius": 0.12, "scene.occlusion": True}),
    },
    "Three objects of radius 0.08 unless a row says otherwise. Shapes is the `shapes` preset. "
    "Occlusion has four discs of radius 0.12. One seed each. The paper gives no such figures.",
    shapes="Shapes",
    occlusion="Occlusion",
)
