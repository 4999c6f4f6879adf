"""Cars and chairs from all around: figures 3, 4 and 6 and table 1 of Szabó et al."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occrl.data import load_splits
from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.experiments._factor_runs import (
    ALONE,
    WITHOUT_GAN,
    error_ratio,
    quick,
    saved_figure,
    seconds,
    side_by_side,
    table_of,
    transfer_grids,
)
from occrl.factors import EQUATION_8_ON_RENDERINGS, draw_embedding, sample_grid
from occrl.report import panels, to_png
from occrl.runs import load

_PAPER, _OURS = "equation 8", "our additions"
_SHORT = {"train.steps": 4000}
_NETWORKS = {"model.normalization": "instance", "train.learning_rate": 1e-3}
_OBJECTIVES: dict[str, Mapping[str, Any]] = {
    ALONE: {**WITHOUT_GAN, **_NETWORKS, **_SHORT},
    _PAPER: {**EQUATION_8_ON_RENDERINGS, "model.discriminator_width": 16, **_NETWORKS, **_SHORT},
    _OURS: _SHORT,
}
_WIDTHS = (2, 16, 128)
_EQUATION_8 = {**_OBJECTIVES[_PAPER], "model.varying": _WIDTHS[-1]}
# Table 1: mAP of the varying feature for viewpoint, and of the common one for identity.
_PUBLISHED = {"none": (0.47, 0.13), "batch": (0.50, 0.08), "instance": (0.50, 0.20)}


def _maps(run: Trained) -> dict[str, float]:
    table = run.metrics["map"]
    return {"View mAP": table["view"]["varying"], "Identity mAP": table["group"]["common"]}


def _errors(run: Trained) -> dict[str, float]:
    return {"Target error": run.metrics["target_error"], "Error ratio": error_ratio(run)}


def _chance(run: Trained) -> str:
    table = run.metrics["map"]
    return (
        f"There are {run.metrics['test_groups']} test identities, at "
        f"{run.config.data.image_size} pixels. By chance, view mAP is "
        f"{table['view']['chance']:.3f} and identity mAP is {table['group']['chance']:.3f}."
    )


def _plan_shortcut(data: Path | None) -> dict[tuple[str, int], Run]:
    return {
        (name, width): Run("cars", {**_OBJECTIVES[name], "model.varying": width}, data=data)
        for name in _OBJECTIVES
        for width in _WIDTHS
    }


def _present_shortcut(runs: Mapping[tuple[str, int], Trained]) -> Results:
    rows = [
        {
            "Objective": name,
            "Varying width": width,
            "Shortcut": run.metrics["shortcut"],
            "Transfer accuracy": run.metrics["transfer_accuracy"],
            **_errors(run),
            **_maps(run),
            **seconds(run),
        }
        for (name, width), run in runs.items()
    ]
    models = {f"{name}, width {width}": load(run.folder) for (name, width), run in runs.items()}
    test = load_splits(next(iter(models.values())).config.data)[1].test
    embeddings, axes = panels(len(_OBJECTIVES), len(_WIDTHS), 8)
    for panel, (title, model) in zip(axes.flat, models.items(), strict=True):
        draw_embedding(panel, model, test, "varying")
        panel.set_title(title, fontsize=10)
    grids = {title: sample_grid(model, test, rows=3) for title, model in models.items()}
    figures = {
        "grids": side_by_side(grids, len(_WIDTHS)),
        "embeddings": to_png(embeddings),
        "curves": _curves(rows),
    }
    text = f"{table_of(rows)}\n\n{_chance(runs[_OURS, _WIDTHS[0]])}"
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
        kind: Run("cars", {**_EQUATION_8, "model.normalization": kind}, data=data)
        for kind in _PUBLISHED
    }


def _present_normalization(runs: Mapping[str, Trained]) -> Results:
    rows = [
        {
            "Normalisation": kind,
            **_maps(run),
            "Paper's view mAP": f"{_PUBLISHED[kind][0]:.2f}",
            "Paper's identity mAP": f"{_PUBLISHED[kind][1]:.2f}",
            **seconds(run),
        }
        for kind, run in runs.items()
    ]
    note = "The paper's figures are for 300 ShapeNet cars at 128 pixels, and its own mAP."
    return Results({"rows": rows}, f"{table_of(rows)}\n\n{_chance(runs['instance'])} {note}")


def _plan_ambiguity(data: Path | None) -> dict[tuple[str, str], Run]:
    return {
        (preset, name): Run(preset, overrides, data=data)
        for name, overrides in ((_PAPER, _EQUATION_8), (_OURS, {}))
        for preset in ("cars", "chairs")
    }


def _present_ambiguity(runs: Mapping[tuple[str, str], Trained]) -> Results:
    rows = []
    for (preset, name), run in runs.items():
        found = run.metrics["ambiguity"]
        mirrored = sum(frame["mirrored"] for frame in found["offenders"])
        rows.append(
            {"Data": preset, "Objective": name, "Steps": run.config.train.steps}
            | {"Shortcut": run.metrics["shortcut"], **_errors(run)}
            | {"Rotated": len(found["offenders"]) - mirrored, "Mirrored": mirrored}
            | {"Views that agree": found["agreement"], **seconds(run)}
        )
    figures = {"grids": transfer_grids({", ".join(key): run for key, run in runs.items()})}
    for preset in ("cars", "chairs"):
        figures[preset] = saved_figure(runs[preset, _OURS], "ambiguity")
    note = f"Offenders are counted among {found['identities']} test identities."
    return Results({"rows": rows}, f"{table_of(rows)}\n\n{note}", figures)


SHORTCUT = Experiment(
    "The shortcut problem (Szabó et al., figures 3 and 4)", _plan_shortcut, _present_shortcut, quick
)
NORMALIZATION = Experiment(
    "Normalisation (Szabó et al., table 1)", _plan_normalization, _present_normalization, quick
)
AMBIGUITY = Experiment(
    "The reference ambiguity (Szabó et al., figure 6)", _plan_ambiguity, _present_ambiguity, quick
)
