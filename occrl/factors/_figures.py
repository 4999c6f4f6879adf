"""Transfer grids, embeddings and reference frames, as pictures."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from occrl.data import GroupedImages
from occrl.factors._evaluation import ranked_rows
from occrl.factors._model import FactorModel
from occrl.training import Stream, stream

_SHOWN = 10
_POINTS = 600


def shown_groups(data: GroupedImages, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(len(data.names))[:_SHOWN])


def sample_grid(model: FactorModel, data: GroupedImages, rows: int = 8) -> np.ndarray:
    """Return the grid for random images, which are the same for every model."""
    rng = stream(Stream.FIGURES)
    groups = shown_groups(data, rng)
    left = data.sample(np.resize(rng.permutation(groups), rows), rng)
    return model.transfer_grid(data.images[left], data.images[data.sample(groups, rng)])


def picture_png(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG", optimize=True)
    return buffer.getvalue()


def draw_embedding(panel: Axes, model: FactorModel, data: GroupedImages, part: str) -> None:
    """Scatter a feature's t-SNE, coloured by group, or by view if it is the varying one."""
    # It takes a second to import, which training need not wait for.
    from sklearn.manifold import TSNE

    rows = ranked_rows(data, min(_POINTS, model.config.eval.images))
    points = getattr(model.encode(data.images[rows]), part)
    # As in figure 4, two dimensions are shown as they are.
    if points.shape[1] > 2 and np.ptp(points, axis=0).any():
        perplexity = min(30, len(rows) / 4)
        points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(points)
    by_view = part == "varying" and data.views is not None
    labels = (data.views if data.views is not None and by_view else data.groups)[rows]
    colours = "hsv" if by_view else "turbo"
    panel.scatter(points[:, 0], points[:, :2][:, -1], s=9, c=labels, cmap=colours, linewidths=0)
    panel.set(xticks=[], yticks=[], xlabel=f"colour: {'view' if by_view else 'group'}")


def draw_matches(panel: Axes, matches: np.ndarray, offenders: Sequence[int]) -> None:
    """Show a row for each identity, offenders first, coloured by each view's match."""
    count, views = matches.shape
    order = [*offenders, *sorted(set(range(count)) - set(offenders))]
    panel.imshow(
        matches[order],
        cmap="hsv",
        vmin=0,
        vmax=views,
        aspect="auto",
        interpolation="nearest",
        extent=(0, 360, count, 0),
    )
    if offenders:
        panel.axhline(len(offenders), color="black")
    panel.set(xlabel="true azimuth", ylabel="identity", xticks=range(0, 361, 90), yticks=[])
