"""Each full-size preset, shrunk until a CPU can show whether it learns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occrl.experiments import _factor_runs, _object_runs
from occrl.experiments._experiment import Experiment, Results, Run, Trained

_BALLS = {
    "scene": {"image_size": 24, "radius": 0.1, "gap": 0.04},
    "model.width": 16,
    "loss.latent_start": 2500,
    "train": {"steps": 5000, "batch_size": 8, "learning_rate": 1e-3, "decay_fraction": 0.3},
    "train.warmup_steps": 200,
}
_FACTORS = {
    "model": {"width": 16, "discriminator_width": 16},
    "train": {"steps": 2500, "batch_size": 16, "learning_rate": 1e-3},
    "eval.classifier_steps": 1000,
}
_SMALL = _FACTORS | {"data.image_size": 32, "model.stages": 3, "model.discriminator_halvings": 1}
_VIEWS = _SMALL | {"data.generated": 1000, "data.test_fraction": 0.1}

_Key = tuple[str, int]


def _plan(data: Path | None) -> dict[_Key, Run]:
    mnist, sprites = _factor_runs.mnist_and_sprites(data)
    runs = [
        *(Run("balls-paper", _BALLS, seed) for seed in range(3)),
        Run("mnist-paper", _FACTORS, data=mnist),
        Run("sprites-paper", _SMALL, data=sprites),
        Run("cars-paper", _VIEWS),
        Run("chairs-paper", _VIEWS),
    ]
    return {(run.preset, run.seed): run for run in runs}


def _present(runs: Mapping[_Key, Trained]) -> Results:
    objects: list[dict[str, Any]] = []
    factors: list[dict[str, Any]] = []
    for (preset, seed), run in runs.items():
        row: dict[str, Any] = {"Preset": preset, "Seed": seed}
        scores = run.metrics
        if "mcc" in scores:
            row |= {"MCC": scores["mcc"], "LD": scores["ld"], "ARI": scores["foreground_ari"]}
            row["Untrained MCC"] = scores["untrained"]["mcc"]
        else:
            row |= {
                "Transfer accuracy": scores["transfer_accuracy"],
                "Shortcut": scores["shortcut"],
            }
            row["Error ratio"] = row["Retrieval"] = ""
            row |= _factor_runs.target_scores(run) if "target_error" in scores else {}
        (objects if "mcc" in scores else factors).append(row | _factor_runs.seconds(run))
    grids = {preset: run for (preset, _), run in runs.items() if "mcc" not in run.metrics}
    return Results(
        {"objects": objects, "factors": factors},
        "\n\n".join(map(_factor_runs.table_of, (objects, factors))),
        {"grids": _factor_runs.transfer_grids(grids)},
    )


def _quick(run: Run) -> Mapping[str, Any]:
    return _object_runs.QUICK if run.preset == "balls-paper" else _factor_runs.quick(run)


REDUCED = Experiment("The full-size presets at a reduced size", _plan, _present, _quick)
