"""Attribute transfer on MNIST and Sprites: figure 5 of Szabó et al."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.experiments._factor_runs import (
    ALONE,
    OURS,
    PAPER,
    WITHOUT_GAN,
    mnist_and_sprites,
    quick,
    seconds,
    table_of,
    target_scores,
    transfer_grids,
)
from occrl.factors import BASELINES, PAPER_OBJECTIVE

_MATHIEU = "Mathieu et al."
_SEEDS = (0, 1, 2)
# What is added to the name of the data's preset, and the overrides.
_OBJECTIVES: dict[str, tuple[str, Mapping[str, Any]]] = {
    PAPER: ("-plain", {}),
    _MATHIEU: ("-mathieu", {}),
    OURS: ("", {}),
    ALONE: ("-plain", WITHOUT_GAN),
}
_RUNS = {
    "mnist": [(name, seed) for name in (PAPER, _MATHIEU, OURS) for seed in _SEEDS],
    "sprites": [(name, seed) for name in (PAPER, _MATHIEU) for seed in _SEEDS]
    + [(OURS, 0), (ALONE, 0)],
}


def _rows(runs: Mapping[tuple[str, int], Trained]) -> list[dict[str, Any]]:
    """Return a row for each objective and seed."""
    rows = []
    for (name, seed), run in runs.items():
        scores = run.metrics
        row = {"Objective": name, "Seed": seed, "Transfer accuracy": scores["transfer_accuracy"]}
        row["Shortcut"] = scores["shortcut"]
        if "target_error" in scores:
            row |= {"Strict accuracy": scores["strict_transfer_accuracy"], **target_scores(run)}
        else:
            row |= {f"{x.title()} r": scores[f"{x}_correlation"] for x in ("slant", "thickness")}
        rows.append(row | seconds(run))
    return rows


def _first_seeds(runs: Mapping[tuple[str, int], Trained]) -> bytes:
    return transfer_grids({name: run for (name, seed), run in runs.items() if seed == 0})


def _plan_transfer(data: Path | None) -> dict[tuple[str, str, int], Run]:
    plan = {}
    for (kind, runs), folder in zip(_RUNS.items(), mnist_and_sprites(data), strict=True):
        for name, seed in runs:
            suffix, overrides = _OBJECTIVES[name]
            plan[kind, name, seed] = Run(kind + suffix, overrides, seed, folder)
    return plan


def _present_transfer(runs: Mapping[tuple[str, str, int], Trained]) -> Results:
    values, figures, parts = {}, {}, []
    for kind, title in (("mnist", "MNIST"), ("sprites", "Sprites")):
        chosen = {key[1:]: run for key, run in runs.items() if key[0] == kind}
        values[kind], figures[kind] = _rows(chosen), _first_seeds(chosen)
        real = chosen[PAPER, 0].metrics["real_accuracy"]
        note = f"The classifier is right on {real:.1%} of real images."
        parts += [f"## {title}", note, table_of(values[kind])]
    errors = runs["sprites", PAPER, 0].metrics["baseline_errors"].items()
    parts.append(table_of({"Baseline": BASELINES[name], "Target error": x} for name, x in errors))
    return Results(values, "\n\n".join(parts), figures)


_PLAIN_RUNS: dict[tuple[str, int], Mapping[str, Any]] = {
    **{("mnist-plain", seed): {} for seed in _SEEDS},
    ("λ = 0", 0): WITHOUT_GAN,
    ("λ = 1 against a summed error", 0): {"loss.scale": 1},
    ("no steadying", 0): PAPER_OBJECTIVE
    | {"loss.discriminator_noise": 0, "loss.mismatched_weight": 0},
}


def _plan_plain(data: Path | None) -> dict[tuple[str, int], Run]:
    return {key: Run("mnist-plain", each, key[1], data) for key, each in _PLAIN_RUNS.items()}


def _present_plain(runs: Mapping[tuple[str, int], Trained]) -> Results:
    rows = _rows(runs)
    return Results({"rows": rows}, table_of(rows), {"grids": _first_seeds(runs)})


TRANSFER = Experiment(
    "Attribute transfer (Szabó et al., figure 5)", _plan_transfer, _present_transfer, quick
)
PLAIN = Experiment(
    "Equation 8 on MNIST (Szabó et al., figure 5b)", _plan_plain, _present_plain, quick
)
