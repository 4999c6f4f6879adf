"""Convex solids of one colour, from which cars and chairs are assembled."""

import colorsys
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from occrl.data.meshes._surface import Surface

Colour: TypeAlias = tuple[float, float, float]
Span: TypeAlias = tuple[float, float]
# Unlike Generator, RandomState promises the same numbers in every version of numpy.
Random: TypeAlias = np.random.RandomState

_SIDES = 12


def paint(rng: Random, *, grey_share: float) -> Colour:
    """Return a colour that stands out from a white background."""
    if rng.uniform() < grey_share:
        return colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(0, 0.1), rng.uniform(0.15, 0.9))
    return colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(0.45, 0.95), rng.uniform(0.45, 1))


def rectangle(half_width: float, y: float, z: Span) -> np.ndarray:
    """Return the corners of a level rectangle that is centred on x = 0."""
    return np.array([[half_width * x, y, z[end]] for x, end in ((-1, 0), (1, 0), (1, 1), (-1, 1))])


class Assembly:
    """Collects solids. Whatever is added is mirrored in x = 0, unless it is its own image."""

    def __init__(self) -> None:
        self._corners: list[np.ndarray] = []
        self._colours: list[np.ndarray] = []

    def loft(self, first: np.ndarray, second: np.ndarray, colour: Colour) -> None:
        """Add the solid between two polygons `[n, 3]` whose corners correspond."""
        points, count = np.concatenate([first, second]), len(first)
        here, fan = np.arange(count), np.arange(1, count - 1)
        following = np.roll(here, -1)
        cap = np.stack([np.zeros_like(fan), fan, fan + 1], axis=1)
        faces = [
            np.stack([here, following, following + count], axis=1),
            np.stack([here, following + count, here + count], axis=1),
            cap,
            cap + count,
        ]
        corners, centre = points[np.concatenate(faces)], points.mean(axis=0)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        inward = (normals * (corners[:, 0] - centre)).sum(axis=1) < 0
        corners[inward] = corners[inward, ::-1]
        if abs(centre[0]) > 1e-9:
            corners = np.concatenate([corners, corners[:, ::-1] * [-1, 1, 1]])
        self._corners.append(corners)
        self._colours.append(np.full(corners.shape, colour, np.float32))

    def box(self, x: Span | float, y: Span, z: Span, colour: Colour) -> None:
        """Add a box. A single `x` is the half width of a centred one."""
        left, right = x if isinstance(x, tuple) else (-x, x)
        shift = np.array([(left + right) / 2, 0, 0])
        below, above = (rectangle((right - left) / 2, level, z) + shift for level in y)
        self.loft(below, above, colour)

    def rod(
        self, start: ArrayLike, end: ArrayLike, radius: float, colour: Colour, taper: float = 1.0
    ) -> None:
        """Add a cylinder, whose radius at the end is `taper` times that at the start."""
        ends = np.array([start, end], float)
        axis = ends[1] - ends[0]
        across = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
        plane = np.stack([across, np.cross(axis, across)])
        plane /= np.linalg.norm(plane, axis=1, keepdims=True)
        turns = np.arange(_SIDES) * 2 * np.pi / _SIDES
        circle = radius * np.stack([np.cos(turns), np.sin(turns)], axis=1) @ plane
        self.loft(ends[0] + circle, ends[1] + taper * circle, colour)

    def surface(self) -> Surface:
        corners, colours = np.concatenate(self._corners), np.concatenate(self._colours)
        count = len(corners)
        return Surface(corners, colours, np.zeros((count, 3, 2)), np.full(count, -1), [])
