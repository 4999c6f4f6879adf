"""Figures that any method can use, as PNG. They avoid pyplot, and so the caller's backend."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREY = "#1d5fbf", "#7b8794"
_WIDTH = 10.0
_LABELS = 0.12


def panels(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    """Return a figure as wide as the page, and its `[rows, columns]` axes."""
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.spines[["left", "bottom"]].set_color(GREY)
        each.tick_params(color=GREY, labelsize=9)
    return figure, axes


def plain(name: str) -> str:
    """Keep matplotlib from reading a user's name as a formula."""
    return name.replace("$", r"\$")


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A user's names may be in any script. The page's text shows them, where a label cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def image_rows(rows: Mapping[str, np.ndarray]) -> bytes:
    """Draw labelled rows of uint8 images `[N, H, W, 3]`, all of one size."""
    grid = np.stack(list(rows.values()))
    # One tiled picture draws many times faster than a set of axes for each image.
    for width, shade in ((1, 205), (max(grid.shape[2] // 32, 1), 255)):
        margins = [(0, 0), (0, 0), (width, width), (width, width), (0, 0)]
        grid = np.pad(grid, margins, constant_values=shade)
    count, _, tile_height, _, _ = grid.shape
    sheet = grid.swapaxes(1, 2).reshape(count * tile_height, -1, 3)
    figure = Figure(figsize=(_WIDTH, (1 - _LABELS) * _WIDTH * sheet.shape[0] / sheet.shape[1]))
    only = figure.add_axes((_LABELS, 0, 1 - _LABELS, 1))
    only.imshow(sheet)
    only.set_xticks([])
    only.set_yticks((np.arange(count) + 0.5) * tile_height, list(rows))
    only.tick_params(length=0, labelsize=10)
    only.spines[:].set_visible(False)
    return to_png(figure)


def curves(history: Sequence[Mapping[str, float]]) -> bytes:
    """Draw a panel for each loss in a run's log, and one for its validation scores."""
    names = list(dict.fromkeys(name for row in history for name in row))
    losses = [name for name in names if name.startswith("loss/")]
    scores = [name for name in names if name.startswith("validation/")]
    figure, axes = panels(1, len(losses) + bool(scores), 2.9)
    for panel, name in zip(axes.flat, losses, strict=False):
        values = _curve(panel, history, name, BLUE)
        panel.set_title(f"{name.removeprefix('loss/')} loss", fontsize=11)
        panel.set_yscale("log" if min(values) > 0 else "linear")
    if scores:
        panel = axes[0, -1]
        for index, name in enumerate(scores):
            _curve(panel, history, name, BLUE if index == 0 else f"C{index}")
        panel.set_title("validation scores", fontsize=11)
        panel.legend(frameon=False)
    return to_png(figure)


def _curve(
    panel: Axes, history: Sequence[Mapping[str, float]], name: str, colour: str
) -> list[float]:
    steps = [row["step"] for row in history if name in row]
    values = [row[name] for row in history if name in row]
    marker = "." if len(steps) < 30 else None
    panel.plot(steps, values, color=colour, marker=marker, label=name.partition("/")[2])
    panel.set_xlabel("step")
    panel.grid(alpha=0.25)
    return values
