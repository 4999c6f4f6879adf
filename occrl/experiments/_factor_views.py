"""Cars and chairs from all around: figures 3, 4 and 6 and table 1 of Szabó et al."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occrl.data import generated_kind, load_splits
from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.experiments._factor_runs import (
    ALONE,
    OURS,
    PAPER,
    WITHOUT_GAN,
    quick,
    saved_figure,
    seconds,
    side_by_side,
    table_of,
    target_scores,
    transfer_grids,
)
from occrl.factors import draw_embedding, sample_grid
from occrl.report import panels, to_png
from occrl.runs import load

_SHORT = {"train.steps": 4000}
# The softmax slows the shortcut by itself, so the widths are compared without it.
_UNBOUNDED = _SHORT | {"model.softmax_sum": 0.0}
_OBJECTIVES: dict[str, Mapping[str, Any]] = {
    ALONE: _UNBOUNDED | WITHOUT_GAN,
    PAPER: _UNBOUNDED | {"loss.adversarial_weight": 0.7},
}
_WIDTHS = (2, 16, 128)
# Table 1: mAP of the varying feature for viewpoint, and of the common one for identity.
_PUBLISHED = {"none": (0.47, 0.13), "batch": (0.50, 0.08), "instance": (0.50, 0.20)}


def _maps(run: Trained) -> dict[str, float]:
    table = run.metrics["map"]
    return {"View mAP": table["view"]["varying"], "Identity mAP": table["group"]["common"]}


def _scores(run: Trained) -> dict[str, float]:
    shown = {"Shortcut": "shortcut", "Transfer accuracy": "transfer_accuracy"}
    own = {title: run.metrics[key] for title, key in shown.items()}
    return own | target_scores(run) | _maps(run) | seconds(run)


def _chance(run: Trained) -> str:
    table = run.metrics["map"]
    return (
        f"There are {run.metrics['test_groups']} test identities, at "
        f"{run.config.data.image_size} pixels. By chance, view mAP is "
        f"{table['view']['chance']:.3f} and identity mAP is {table['group']['chance']:.3f}."
    )


def _plan_shortcut(data: Path | None) -> dict[tuple[str, int], Run]:
    return {
        (name, width): Run("cars-plain", {**_OBJECTIVES[name], "model.varying": width}, data=data)
        for name in _OBJECTIVES
        for width in _WIDTHS
    }


def _present_shortcut(runs: Mapping[tuple[str, int], Trained]) -> Results:
    rows = [
        {"Objective": name, "Varying width": width, **_scores(run)}
        for (name, width), run in runs.items()
    ]
    models = {f"{name}, width {width}": load(run.folder) for (name, width), run in runs.items()}
    test = load_splits(next(iter(models.values())).config.data)[1].test
    embeddings, axes = panels(len(_OBJECTIVES), len(_WIDTHS), 5.5)
    for panel, (title, model) in zip(axes.flat, models.items(), strict=True):
        draw_embedding(panel, model, test, "varying")
        panel.set_title(title, fontsize=10)
    grids = {title: sample_grid(model, test, rows=3) for title, model in models.items()}
    figures = {
        "grids": side_by_side(grids, len(_WIDTHS)),
        "embeddings": to_png(embeddings),
        "curves": _curves(rows),
    }
    text = f"{table_of(rows)}\n\n{_chance(runs[PAPER, _WIDTHS[0]])}"
    return Results({"rows": rows}, text, figures)


def _curves(rows: list[dict[str, Any]]) -> bytes:
    figure, axes = panels(1, 2, 3)
    for panel, column in zip(axes.flat, ("View mAP", "Shortcut"), strict=True):
        for name in _OBJECTIVES:
            values = [row[column] for row in rows if row["Objective"] == name]
            panel.plot(list(map(str, _WIDTHS)), values, marker="o", label=name)
        panel.set(xlabel="width of the varying feature", ylabel=column, ylim=(-0.03, 1.03))
    axes[0, 1].legend(frameon=False)
    return to_png(figure)


def _plan_normalization(data: Path | None) -> dict[str, Run]:
    return {
        kind: Run("cars-plain", {**_SHORT, "model.normalization": kind}, data=data)
        for kind in _PUBLISHED
    }


def _present_normalization(runs: Mapping[str, Trained]) -> Results:
    rows = [
        {
            "Normalisation": kind,
            **_maps(run),
            "Paper's view mAP": f"{_PUBLISHED[kind][0]:.2f}",
            "Paper's identity mAP": f"{_PUBLISHED[kind][1]:.2f}",
            **target_scores(run),
            **seconds(run),
        }
        for kind, run in runs.items()
    ]
    note = "The paper's figures are for 300 ShapeNet cars at 128 pixels, and its own mAP."
    return Results({"rows": rows}, f"{table_of(rows)}\n\n{_chance(runs['instance'])} {note}")


def _plan_ambiguity(data: Path | None) -> dict[tuple[str, str], Run]:
    objectives = {PAPER: ("-plain", {}), ALONE: ("-plain", WITHOUT_GAN), OURS: ("", {})}
    return {
        (kind, name): Run(kind + suffix, overrides, data=data)
        for name, (suffix, overrides) in objectives.items()
        for kind in ("cars", "chairs")
    }


def _frames(run: Trained) -> dict[str, Any]:
    """Count the offenders, and if the meshes are generated, say of which kinds they are."""
    found, data = run.metrics["ambiguity"], load(run.folder).config.data
    offenders = found["offenders"]
    mirrored = sum(frame["mirrored"] for frame in offenders)
    row = {"Rotated": len(offenders) - mirrored, "Mirrored": mirrored}
    row["Views that agree"] = found["agreement"]
    if not data.path:
        kinds = Counter(generated_kind(data.category, frame["name"]) for frame in offenders)
        row["Kinds"] = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())
    return row


def _present_ambiguity(runs: Mapping[tuple[str, str], Trained]) -> Results:
    rows, frames = (
        [{"Data": kind, "Objective": name, **own(run)} for (kind, name), run in runs.items()]
        for own in (_scores, _frames)
    )
    figures = {"grids": transfer_grids({", ".join(key): run for key, run in runs.items()})}
    for kind in ("cars", "chairs"):
        figures[kind] = saved_figure(runs[kind, PAPER], "ambiguity")
    count = runs["cars", PAPER].metrics["ambiguity"]["identities"]
    parts = [table_of(rows), f"Offenders are counted among {count} test cars.", table_of(frames)]
    return Results({"rows": rows, "frames": frames}, "\n\n".join(parts), figures)


SHORTCUT = Experiment(
    "The shortcut problem (Szabó et al., figures 3 and 4)", _plan_shortcut, _present_shortcut, quick
)
NORMALIZATION = Experiment(
    "Normalisation (Szabó et al., table 1)", _plan_normalization, _present_normalization, quick
)
AMBIGUITY = Experiment(
    "The reference ambiguity (Szabó et al., figure 6)", _plan_ambiguity, _present_ambiguity, quick
)
