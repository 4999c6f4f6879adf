"""Attribute transfer on MNIST and Sprites: figure 5 of Szabó et al."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.experiments._factor_runs import (
    ALONE,
    WITHOUT_GAN,
    mnist_and_sprites,
    quick,
    seconds,
    table_of,
    transfer_grids,
)
from occrl.factors import BASELINES, PAPER_OBJECTIVE

_PAPER, _OURS, _MATHIEU = "paper's GAN", "matching GAN", "Mathieu"
_UNMATCHED = "no counterparts"
_OBJECTIVES: dict[str, Mapping[str, Any]] = {
    ALONE: WITHOUT_GAN,
    _PAPER: PAPER_OBJECTIVE,
    _OURS: {},
    _UNMATCHED: {"loss.counterparts": 0},
    _MATHIEU: {},
}
_MNIST_SEEDS = (0, 1, 2)
_STYLE = {"Slant r": "slant_correlation", "Thickness r": "thickness_correlation"}


def _rows(runs: Mapping[tuple[str, int], Trained], own: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return a row for each objective and seed, which ends in the scores `own`."""
    shown = {"Transfer accuracy": "transfer_accuracy", "Shortcut": "shortcut", **own}
    return [
        {"Objective": name, "Seed": seed}
        | {title: run.metrics[key] for title, key in shown.items()}
        | seconds(run)
        for (name, seed), run in runs.items()
    ]


def _plan_transfer(data: Path | None) -> dict[tuple[str, str, int], Run]:
    folders = dict(zip(("mnist", "sprites"), mnist_and_sprites(data), strict=True))
    keys = [
        *(("mnist", _OURS, seed) for seed in _MNIST_SEEDS),
        *(("mnist", name, 0) for name in (ALONE, _PAPER, _MATHIEU)),
        *(("sprites", name, 0) for name in (_OURS, _UNMATCHED, _MATHIEU)),
    ]
    return {
        (preset, name, seed): Run(
            preset + "-mathieu" * (name == _MATHIEU), _OBJECTIVES[name], seed, folders[preset]
        )
        for preset, name, seed in keys
    }


def _present_transfer(runs: Mapping[tuple[str, str, int], Trained]) -> Results:
    columns = {"mnist": _STYLE, "sprites": {"Target error": "target_error"}}
    values, figures = {}, {}
    for preset, own in columns.items():
        chosen = {key[1:]: run for key, run in runs.items() if key[0] == preset}
        values[preset] = _rows(chosen, own)
        figures[preset] = transfer_grids(
            {name: run for (name, seed), run in chosen.items() if seed == 0}
        )
    mnist, sprites = (runs[preset, _OURS, 0].metrics for preset in columns)
    baselines = (
        {"Baseline": BASELINES[name], "Target error": error}
        for name, error in sprites["baseline_errors"].items()
    )
    parts = [
        f"## MNIST\n\nThe classifier is right on {mnist['real_accuracy']:.1%} of real images.",
        table_of(values["mnist"]),
        f"## Sprites\n\nThe classifier is right on {sprites['real_accuracy']:.1%} of real images.",
        table_of(values["sprites"]),
        table_of(baselines),
    ]
    return Results(values, "\n\n".join(parts), figures)


_PLAIN_RUNS: dict[tuple[str, int], Mapping[str, Any]] = {
    **{("mnist-plain", seed): {} for seed in _MNIST_SEEDS},
    ("λ = 0", 0): {"loss.adversarial_weight": 0},
    ("λ = 1 against a summed error", 0): {"loss.scale": 1},
    ("no steadying", 0): PAPER_OBJECTIVE
    | {"loss.discriminator_noise": 0, "loss.mismatched_weight": 0},
}


def _plan_plain(data: Path | None) -> dict[tuple[str, int], Run]:
    return {key: Run("mnist-plain", each, key[1], data) for key, each in _PLAIN_RUNS.items()}


def _present_plain(runs: Mapping[tuple[str, int], Trained]) -> Results:
    rows = _rows(runs, _STYLE)
    figures = {"grids": transfer_grids({key[0]: run for key, run in runs.items() if key[1] == 0})}
    return Results({"rows": rows}, table_of(rows), figures)


TRANSFER = Experiment(
    "Attribute transfer (Szabó et al., figure 5)", _plan_transfer, _present_transfer, quick
)
PLAIN = Experiment(
    "Equation 8 on MNIST (Szabó et al., figure 5b)", _plan_plain, _present_plain, quick
)
