"""The figures and the table of Szabó et al."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from occrl.data import load_splits
from occrl.experiments._experiment import Experiment, Results, Run, Trained, markdown_table
from occrl.factors import (
    BASELINES,
    PAPER_OBJECTIVE,
    draw_embedding,
    picture_png,
    sample_grid,
)
from occrl.report import panels, to_png
from occrl.runs import load
from occrl.training import RunFolder

_ALONE, _PAPER, _OURS, _MATHIEU = "autoencoder alone", "paper's GAN", "matching GAN", "Mathieu"
_UNMATCHED = "no counterparts"
_OBJECTIVES: dict[str, Mapping[str, Any]] = {
    _ALONE: PAPER_OBJECTIVE | {"loss.adversarial_weight": 0.0},
    _PAPER: PAPER_OBJECTIVE,
    _OURS: {},
    _UNMATCHED: {"loss.counterparts": 0},
    _MATHIEU: {"model.discriminator": "labels"},
}
_COMPARED = (_ALONE, _PAPER, _OURS)
_WIDTHS = (2, 16, 128)
# Table 1: mAP of the varying feature for viewpoint, and of the common one for identity.
_PUBLISHED = {"none": (0.47, 0.13), "batch": (0.50, 0.08), "instance": (0.50, 0.20)}
_MNIST_SEEDS = (0, 1, 2)


def _quick(run: Run) -> dict[str, int]:
    return {
        "train.steps": 2,
        "train.batch_size": 2,
        "train.validate_every": 0,
        "eval.pairs": 16,
        "eval.images": 40,
        "eval.classifier_steps": 2,
    }


def _views(data: Path | None) -> Path:
    if data is None:
        raise ValueError("this experiment needs --data, a folder that `occrl render` wrote")
    return data


def _figure(run: Trained, name: str) -> bytes:
    return (RunFolder(run.folder).figures / f"{name}.png").read_bytes()


def _side_by_side(pictures: Mapping[str, np.ndarray], columns: int) -> bytes:
    rows = -(-len(pictures) // columns)
    height, width, _ = next(iter(pictures.values())).shape
    figure, axes = panels(rows, columns, rows * (10 / columns * height / width + 0.35))
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, (title, picture) in zip(axes.flat, pictures.items(), strict=False):
        panel.imshow(picture)
        panel.set_title(title, fontsize=10)
    return picture_png(np.asarray(Image.open(io.BytesIO(to_png(figure))).convert("RGB")))


def _grids(runs: Mapping[str, Trained]) -> bytes:
    pictures = {
        name: Image.open(io.BytesIO(_figure(run, "transfer"))) for name, run in runs.items()
    }
    return _side_by_side({name: np.asarray(each) for name, each in pictures.items()}, 2)


def _table(rows: Iterable[Mapping[str, Any]]) -> str:
    """The keys of the first row head the columns."""
    rows = list(rows)
    cells = ([f"{x:.3g}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    return markdown_table(list(rows[0]), cells)


def _seconds(run: Trained) -> dict[str, int]:
    return {"CPU s": round(run.cpu_seconds), "Wall s": round(run.seconds)}


def _maps(run: Trained) -> dict[str, float]:
    table = run.metrics["map"]
    return {"View mAP": table["view"]["varying"], "Identity mAP": table["group"]["common"]}


def _chance(run: Trained) -> str:
    table = run.metrics["map"]
    return (
        f"There are {run.metrics['test_groups']} test identities, at "
        f"{run.config.data.image_size} pixels. By chance, view mAP is "
        f"{table['view']['chance']:.3f} and identity mAP is {table['group']['chance']:.3f}."
    )


def _plan_shortcut(data: Path | None) -> dict[tuple[str, int], Run]:
    return {
        (name, width): Run("cars", {**_OBJECTIVES[name], "model.varying": width}, data=_views(data))
        for name in _COMPARED
        for width in _WIDTHS
    }


def _present_shortcut(runs: Mapping[tuple[str, int], Trained]) -> Results:
    rows = [
        {
            "Objective": name,
            "Varying width": width,
            "Shortcut": run.metrics["shortcut"],
            "Transfer accuracy": run.metrics["transfer_accuracy"],
            "Target error": run.metrics["target_error"],
            **_maps(run),
            **_seconds(run),
        }
        for (name, width), run in runs.items()
    ]
    models = {f"{name}, width {width}": load(run.folder) for (name, width), run in runs.items()}
    test = load_splits(next(iter(models.values())).config.data)[1].test
    embeddings, axes = panels(len(_COMPARED), len(_WIDTHS), 8)
    for panel, (title, model) in zip(axes.flat, models.items(), strict=True):
        draw_embedding(panel, model, test, "varying")
        panel.set_title(title, fontsize=10)
    grids = {title: sample_grid(model, test, rows=3) for title, model in models.items()}
    figures = {
        "grids": _side_by_side(grids, len(_WIDTHS)),
        "embeddings": to_png(embeddings),
        "curves": _curves(rows),
    }
    text = f"{_table(rows)}\n\n{_chance(runs[_OURS, _WIDTHS[0]])}"
    return Results({"rows": rows}, text, figures)


def _curves(rows: list[dict[str, Any]]) -> bytes:
    figure, axes = panels(1, 2, 3)
    for panel, column in zip(axes.flat, ("View mAP", "Shortcut"), strict=True):
        for name in _COMPARED:
            values = [row[column] for row in rows if row["Objective"] == name]
            panel.plot(list(map(str, _WIDTHS)), values, marker="o", label=name)
        panel.set(xlabel="width of the varying feature", ylabel=column, ylim=(-0.03, 1.03))
    axes[0, 1].legend(frameon=False)
    return to_png(figure)


def _plan_normalization(data: Path | None) -> dict[str, Run]:
    return {
        kind: Run("cars", {"model.normalization": kind}, data=_views(data)) for kind in _PUBLISHED
    }


def _present_normalization(runs: Mapping[str, Trained]) -> Results:
    rows = [
        {
            "Normalisation": kind,
            **_maps(run),
            "Paper's view mAP": f"{_PUBLISHED[kind][0]:.2f}",
            "Paper's identity mAP": f"{_PUBLISHED[kind][1]:.2f}",
            **_seconds(run),
        }
        for kind, run in runs.items()
    ]
    note = "The paper's figures are for 300 ShapeNet cars at 128 pixels, and its own mAP."
    return Results({"rows": rows}, f"{_table(rows)}\n\n{_chance(runs['instance'])} {note}")


def _plan_transfer(data: Path | None) -> dict[tuple[str, str, int], Run]:
    if data is None or not (data / "sprites").is_dir():
        raise ValueError(
            "this experiment needs --data, a folder that holds the folder sprites, and the folder "
            "mnist unless that is to be downloaded"
        )
    folders = {"mnist": data / "mnist" if (data / "mnist").is_dir() else None}
    folders["sprites"] = data / "sprites"
    keys = [
        *(("mnist", _OURS, seed) for seed in _MNIST_SEEDS),
        *(("mnist", name, 0) for name in (_ALONE, _PAPER, _MATHIEU)),
        *(("sprites", name, 0) for name in (_OURS, _UNMATCHED, _MATHIEU)),
    ]
    return {
        (preset, name, seed): Run(preset, _OBJECTIVES[name], seed, folders[preset])
        for preset, name, seed in keys
    }


def _present_transfer(runs: Mapping[tuple[str, str, int], Trained]) -> Results:
    columns = {
        "mnist": {"Slant r": "slant_correlation", "Thickness r": "thickness_correlation"},
        "sprites": {"Target error": "target_error"},
    }
    values, figures = {}, {}
    for preset, own in columns.items():
        chosen = {key[1:]: run for key, run in runs.items() if key[0] == preset}
        shown = {"Transfer accuracy": "transfer_accuracy", "Shortcut": "shortcut", **own}
        values[preset] = [
            {"Objective": name, "Seed": seed}
            | {title: run.metrics[key] for title, key in shown.items()}
            | _seconds(run)
            for (name, seed), run in chosen.items()
        ]
        figures[preset] = _grids({name: run for (name, seed), run in chosen.items() if seed == 0})
    mnist, sprites = (runs[preset, _OURS, 0].metrics for preset in columns)
    baselines = (
        {"Baseline": BASELINES[name], "Target error": error}
        for name, error in sprites["baseline_errors"].items()
    )
    parts = [
        f"## MNIST\n\nThe classifier is right on {mnist['real_accuracy']:.1%} of real images.",
        _table(values["mnist"]),
        f"## Sprites\n\nThe classifier is right on {sprites['real_accuracy']:.1%} of real images.",
        _table(values["sprites"]),
        _table(baselines),
    ]
    return Results(values, "\n\n".join(parts), figures)


def _plan_ambiguity(data: Path | None) -> dict[str, Run]:
    return {preset: Run(preset, data=_views(data)) for preset in ("cars", "chairs")}


def _present_ambiguity(runs: Mapping[str, Trained]) -> Results:
    found = {
        (preset, split): run.metrics[key]
        for preset, run in runs.items()
        for split, key in (("test", "ambiguity"), ("training", "training_ambiguity"))
    }
    rows = [
        {
            "Data": preset,
            "Split": split,
            "Identities": each["identities"],
            "Ambiguity": each["score"],
            "Views that agree": each["agreement"],
        }
        for (preset, split), each in found.items()
    ]
    offenders = [
        {
            "Offender": frame["name"],
            "Data": preset,
            "Split": split,
            "Mirrored": "yes" if frame["mirrored"] else "no",
            "Rotation": f"{frame['rotation']:.0f}°",
            "Views explained": frame["fit"],
        }
        for (preset, split), each in found.items()
        for frame in each["offenders"]
    ]
    text = f"{_table(rows)}\n\n{_table(offenders) if offenders else 'There is no offender.'}"
    figures = {preset: _figure(run, "ambiguity") for preset, run in runs.items()}
    return Results({"rows": rows, "offenders": offenders}, text, {"grids": _grids(runs), **figures})


FACTOR_EXPERIMENTS = {
    "shortcut": Experiment(
        "The shortcut problem (Szabó et al., figures 3 and 4)",
        _plan_shortcut,
        _present_shortcut,
        _quick,
    ),
    "normalization": Experiment(
        "Normalisation (Szabó et al., table 1)", _plan_normalization, _present_normalization, _quick
    ),
    "transfer": Experiment(
        "Attribute transfer (Szabó et al., figure 5)", _plan_transfer, _present_transfer, _quick
    ),
    "ambiguity": Experiment(
        "The reference ambiguity (Szabó et al., figure 6)",
        _plan_ambiguity,
        _present_ambiguity,
        _quick,
    ),
}
