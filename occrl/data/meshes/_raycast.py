"""A renderer that needs no display and no graphics driver: Embree casts a ray for each sample."""

from typing import Any

import numpy as np
from PIL import Image

from occrl.data.meshes._surface import Surface
from occrl.io import require

_SAMPLES = 2
"""Rays along each side of a pixel."""
_TIE = 1e-5
"""Faces this close, as a share of the mesh's size, are taken to be at one depth."""
_AMBIENT = 0.35
# In the camera's frame: above it and on neither side, so that light does not tell left from right.
_LIGHT = np.array([0.0, 0.5, np.sqrt(0.75)], np.float32)


class _Scene:
    """Finds the first face along each ray. At equal depth, a face that is turned away loses.

    Two-sided meshes, as ShapeNet has, give each face a reversed twin with another material.
    """

    def __init__(self, corners: np.ndarray) -> None:
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
        self._exact = _embree_scene(corners)
        # Moving each face outwards parts the twins. It also opens cracks, so it only settles ties.
        self._parted = _embree_scene(corners + _TIE * normals[:, None])

    def cast(self, origins: np.ndarray, direction: np.ndarray) -> dict[str, np.ndarray]:
        """Return Embree's record of each ray's hit."""
        directions = np.tile(direction, (len(origins), 1))
        hits: dict[str, np.ndarray] = self._exact.run(origins, directions, output=1)
        away = np.flatnonzero(hits["primID"] >= 0)
        away = away[hits["Ng"][away] @ direction > 0]
        again = self._parted.run(origins[away], directions[away], output=1)
        wins = np.flatnonzero((again["primID"] >= 0) & (again["tfar"] < hits["tfar"][away] + _TIE))
        wins = wins[again["Ng"][wins] @ direction < 0]
        for key, values in hits.items():
            values[away[wins]] = again[key][wins]
        return hits


def _embree_scene(corners: np.ndarray) -> Any:
    scene = require("embreex.rtcore_scene", "meshes").EmbreeScene()
    require("embreex.mesh_construction", "meshes").TriangleMesh(scene, corners)
    return scene


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Return rows for right, up and towards the camera. At azimuth 0 it faces the front."""
    right = np.array([np.cos(azimuth), 0, -np.sin(azimuth)])
    level = np.array([np.sin(azimuth), 0, np.cos(azimuth)])
    towards = np.cos(elevation) * level + [0, np.sin(elevation), 0]
    return np.array([right, np.cross(towards, right), towards], np.float32)


def render_views(
    surface: Surface, *, views: int, elevation: float, size: int, box: int, symmetric: bool = False
) -> np.ndarray:
    """Return orthographic views on white, as uint8 `[views, size, size, 3]`.

    All have one scale: the largest at which each fits the central square of `box` pixels. If
    the surface is `symmetric` about x = 0, the second half of the turn is the first in a mirror.
    """
    points = surface.corners.reshape(-1, 3)
    low, high = points.min(axis=0), points.max(axis=0)
    if not (high > low).any():
        raise ValueError("it has no extent")
    points = ((points - (low + high) / 2) / (high - low).max()).astype(np.float32)
    scene = _Scene(points.reshape(-1, 3, 3))
    azimuths = np.arange(views // 2 + 1 if symmetric else views) * 2 * np.pi / views
    cameras = [_camera(azimuth, np.radians(elevation)) for azimuth in azimuths]
    reaches = np.array([np.abs(camera[:2] @ points.T).max(axis=1) for camera in cameras])
    side = size * _SAMPLES
    places = (np.arange(side, dtype=np.float32) + 0.5 - side / 2) * 2 * reaches.max() / box
    places /= _SAMPLES
    images = np.full((len(cameras), side, side, 3), 255, np.uint8)
    for image, camera, (across, up) in zip(images, cameras, reaches, strict=True):
        rows, columns = np.nonzero((np.abs(places) <= up)[:, None] & (np.abs(places) <= across))
        origins = np.stack([places[columns], -places[rows], np.full(len(rows), 2, np.float32)], 1)
        hits = scene.cast(origins @ camera, -camera[2])
        struck = hits["primID"] >= 0
        faces, u, v, normals = (hits[key][struck] for key in ("primID", "u", "v", "Ng"))
        shade = _brightness(normals @ camera.T)[:, None]
        image[rows[struck], columns[struck]] = 255 * shade * _colours(surface, faces, u, v)
    if (images == 255).all():
        raise ValueError("no view shows any of it")
    shown = [np.asarray(Image.fromarray(image).reduce(_SAMPLES)) for image in images]
    return np.stack(shown + [shown[views - view][:, ::-1] for view in range(len(shown), views)])


def _brightness(normals: np.ndarray) -> np.ndarray:
    # Many meshes wind their faces both ways, so each normal is turned towards the camera.
    facing = (normals @ _LIGHT) * np.sign(normals[:, 2])
    lit = facing / np.linalg.norm(normals, axis=1).clip(1e-30)
    # Stopping short of 1 keeps a white object apart from the background.
    return _AMBIENT + 0.6 * lit.clip(0, 1)


def _colours(surface: Surface, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    weights = np.stack([1 - u - v, u, v], 1)
    colours: np.ndarray = np.einsum("nc,nck->nk", weights, surface.colours[faces])
    used = surface.texture[faces]
    for index in np.unique(used[used >= 0]):
        texture, chosen = surface.textures[index], used == index
        height, width, _ = texture.shape
        across, up = np.einsum("nc,nck->kn", weights[chosen], surface.uv[faces[chosen]])
        columns = np.floor(across * width).astype(np.int64) % width
        rows = np.floor((1 - up) * height).astype(np.int64) % height
        colours[chosen] *= texture[rows, columns] / 255
    return colours.clip(0, 1)
