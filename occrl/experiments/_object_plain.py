"""Slots that bind by learning, beside the paper and our additions."""

from collections.abc import Mapping

from occrl.experiments._experiment import Results, Run, Trained, markdown_table
from occrl.experiments._object_runs import cost, experiment, figure, slots_picture
from occrl.objects import published

_SCORES = {"mcc": "MCC", "ld": "LD", "foreground_ari": "Foreground ARI"}
_DISTINCT, _IDENTICAL = "Three distinct", "Four identical"
_FOUR = {"scene.objects": 4, "scene.identical": True}
_PAPER = {_DISTINCT: published("ours", 3, False), _IDENTICAL: published("ours", 4, True)}

_Key = tuple[str, str, int]
"""The objects, the model and the seed."""

_RUNS: dict[_Key, Run] = {
    **{(_DISTINCT, "`balls-plain`", seed): Run("balls-plain", seed=seed) for seed in range(3)},
    (_DISTINCT, "`balls-plain`, no Sinkhorn", 0): Run("balls-plain", {"model.sinkhorn": False}),
    **{(_DISTINCT, "`balls`", seed): Run("balls", seed=seed) for seed in range(3)},
    (_IDENTICAL, "`balls-plain`", 0): Run("balls-plain", _FOUR),
    (_IDENTICAL, "`balls`", 0): Run("balls", _FOUR),
    ("Three distinct, radius 0.04", "`balls-plain`", 0): Run(
        "balls-plain", {"scene.radius": 0.04, "scene.gap": 0.12}
    ),
}


def _present(trained: Mapping[_Key, Trained]) -> Results:
    values, rows, unshown = [], [], dict(_PAPER)
    for (objects, model, seed), run in trained.items():
        if paper := unshown.pop(objects, None):
            rows.append([objects, "The paper", "", *(f"{paper[key]:.2f}" for key in ("mcc", "ld"))])
            rows[-1] += [""] * 3
        scores = {name: run.metrics[name] for name in _SCORES}
        scores["untrained_mcc"] = run.metrics["untrained"]["mcc"]
        values.append({"objects": objects, "model": model, "seed": seed, **scores})
        cells = *map(figure, scores.values()), f"{run.cpu_seconds:.0f}"
        rows.append([objects, model, str(seed), *cells])
    header = ["Objects", "Model", "Seed", *_SCORES.values(), "Untrained MCC", "CPU s"]
    text = f"{markdown_table(header, rows)}\n\n{cost(trained)}"
    return Results({"rows": values}, text, {"slots": slots_picture(trained[next(iter(_RUNS))])})


PLAIN = experiment("Slots that bind by learning", _RUNS, _present)
