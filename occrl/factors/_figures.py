"""Transfer grids, embeddings and reference frames, as pictures."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from occrl.data import GroupedImages
from occrl.factors._evaluation import ranked_rows
from occrl.factors._model import FactorModel
from occrl.io import Images, read_images
from occrl.training import Stream, stream

_SHOWN = 10
_POINTS = 600
_TILE = 64
_PAPER, _INPUTS = (255, 255, 255), (29, 95, 191)


def transfer_grid(model: FactorModel, varying_from: Images, common_from: Images) -> np.ndarray:
    """Draw every combination, with the sources of the varying factor in the left column and
    those of the common factor in the top row. The result is one RGB image."""
    size = model.module.image_size
    left, top = (
        read_images(each, size, model.config.data.background)[0]
        for each in (varying_from, common_from)
    )
    tiles = np.full((len(left) + 1, len(top) + 1, size, size, 3), 255, np.uint8)
    tiles[0, 1:], tiles[1:, 0] = top, left
    for row, source in zip(tiles[1:], left, strict=True):
        row[1:] = model.transfer(source[None], top)
    zoom = max(_TILE // size, 1)
    tiles = tiles.repeat(zoom, axis=2).repeat(zoom, axis=3)
    side = size * zoom + 4
    framed = np.full((*tiles.shape[:2], side, side, 3), _PAPER, np.uint8)
    framed[0, 1:] = framed[1:, 0] = _INPUTS
    framed[:, :, 2:-2, 2:-2] = tiles
    return framed.swapaxes(1, 2).reshape(len(tiles) * side, -1, 3)


def shown_groups(data: GroupedImages, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(len(data.names))[:_SHOWN])


def sample_grid(model: FactorModel, data: GroupedImages, rows: int = 8) -> np.ndarray:
    """Return the grid for random images, which are the same for every model."""
    rng = stream(Stream.FIGURES)
    groups = shown_groups(data, rng)
    left = data.draw(np.resize(rng.permutation(groups), rows), rng)
    return transfer_grid(model, data.images[left], data.images[data.draw(groups, rng)])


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
