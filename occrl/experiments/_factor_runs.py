"""What the experiments of Szabó et al. share: their objectives, and how their runs are shown."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from occrl.experiments._experiment import Run, Trained, markdown_table
from occrl.factors import picture_png
from occrl.report import panels, to_png
from occrl.training import RunFolder

ALONE, PAPER, OURS = "autoencoder alone", "equation 8", "our additions"
WITHOUT_GAN = {"loss.adversarial_weight": 0.0}


def quick(run: Run) -> dict[str, int]:
    return {
        "data.generated": 8,
        "train.steps": 2,
        "train.batch_size": 2,
        "train.validate_every": 0,
        "eval.pairs": 16,
        "eval.images": 40,
        "eval.classifier_steps": 2,
    }


def mnist_and_sprites(data: Path | None) -> tuple[Path | None, Path]:
    """Return the two presets' folders within `--data`."""
    if data is None or not (data / "sprites").is_dir():
        raise ValueError(
            "this experiment needs --data, a folder that holds the folder sprites, and the folder "
            "mnist unless that is to be downloaded"
        )
    return data / "mnist" if (data / "mnist").is_dir() else None, data / "sprites"


def error_ratio(run: Trained) -> float:
    """Return the transfers' error, as a share of the best trivial prediction's."""
    return run.metrics["target_error"] / min(run.metrics["baseline_errors"].values())


def target_scores(run: Trained) -> dict[str, float]:
    """Return how the transfers compare with their true targets."""
    return {"Error ratio": error_ratio(run), "Retrieval": run.metrics["target_retrieval"]}


def saved_figure(run: Trained, name: str) -> bytes:
    return (RunFolder(run.folder).figures / f"{name}.png").read_bytes()


def side_by_side(pictures: Mapping[str, np.ndarray], columns: int) -> bytes:
    rows = -(-len(pictures) // columns)
    height, width, _ = next(iter(pictures.values())).shape
    figure, axes = panels(rows, columns, rows * (10 / columns * height / width + 0.35))
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, (title, picture) in zip(axes.flat, pictures.items(), strict=False):
        panel.imshow(picture)
        panel.set_title(title, fontsize=10)
    return picture_png(np.asarray(Image.open(io.BytesIO(to_png(figure))).convert("RGB")))


def transfer_grids(runs: Mapping[str, Trained]) -> bytes:
    pictures = {
        name: Image.open(io.BytesIO(saved_figure(run, "transfer"))) for name, run in runs.items()
    }
    return side_by_side({name: np.asarray(each) for name, each in pictures.items()}, 2)


def table_of(rows: Iterable[Mapping[str, Any]]) -> str:
    """The keys of the first row head the columns."""
    rows = list(rows)
    cells = ([f"{x:.3g}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    return markdown_table(list(rows[0]), cells)


def seconds(run: Trained) -> dict[str, int]:
    return {"CPU s": round(run.cpu_seconds), "Wall s": round(run.seconds)}
