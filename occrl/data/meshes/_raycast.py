"""A renderer that needs no display and no graphics driver: Embree casts a ray for each sample."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from occrl.io import require

_SAMPLES = 2
"""Rays along each side of a pixel."""
_GREY = (0.6, 0.6, 0.6)
_AMBIENT = 0.35
# In the camera's frame: above it and on neither side, so that light does not tell left from right.
_LIGHT = np.array([0.0, 0.5, np.sqrt(0.75)], np.float32)


class Surface(NamedTuple):
    """F triangles, with up along +Y and the front along +Z."""

    corners: np.ndarray
    """`[F, 3, 3]`."""
    paint: np.ndarray
    """`[F, 3, 3]`: at each corner a colour from 0 to 1, or u, v and 0 if there is a texture."""
    texture: np.ndarray
    """`[F]`: a place in `textures`, or -1."""
    textures: list[np.ndarray]


def load_surface(path: Path) -> Surface:
    """Read a mesh in any format that trimesh knows, with its colours and textures."""
    trimesh = require("trimesh", "meshes")
    try:
        # ShapeNet keeps its textures beside the folder that holds the mesh.
        resolver = trimesh.resolvers.FilePathResolver(path, allow_anywhere=True)
        scene = trimesh.load_scene(path, resolver=resolver, process=False)
    except OSError:
        raise
    except Exception as error:  # Each format's parser fails in ways of its own.
        raise ValueError(f"cannot parse it ({type(error).__name__}: {error})") from error
    parts: list[tuple[np.ndarray, ...]] = []
    textures: list[np.ndarray] = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        mesh = scene.geometry[name]
        if not (isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)):
            continue
        if not 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices):
            raise ValueError("a face names a vertex that does not exist")
        paint, image = _paint(mesh)
        index = np.full(len(mesh.faces), -1 if image is None else len(textures))
        textures += [] if image is None else [np.asarray(image.convert("RGB"))]
        vertices = mesh.vertices @ transform[:3, :3].T + transform[:3, 3]
        parts.append((np.asarray(vertices[mesh.faces]), paint, index))
    if not parts:
        raise ValueError("it has no triangles")
    corners, paint, texture = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(corners).all():
        raise ValueError("a vertex is not finite")
    return Surface(corners, np.nan_to_num(paint).astype(np.float32), texture, textures)


def _paint(mesh: Any) -> tuple[np.ndarray, Image.Image | None]:
    visual, shape = mesh.visual, (len(mesh.faces), 3, 3)
    if visual.kind == "vertex":
        return visual.vertex_colors[mesh.faces][..., :3] / 255, None
    if visual.kind == "face":
        return np.broadcast_to(visual.face_colors[:, None, :3] / 255, shape), None
    if visual.kind != "texture":
        return np.broadcast_to(_GREY, shape), None
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and visual.uv is not None and len(visual.uv) == len(mesh.vertices):
        return np.pad(visual.uv[mesh.faces][..., :2], [(0, 0), (0, 0), (0, 1)]), image
    return np.broadcast_to(material.main_color[:3] / 255, shape), None


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Return rows for right, up and towards the camera. At azimuth 0 it faces the front."""
    right = np.array([np.cos(azimuth), 0, -np.sin(azimuth)])
    level = np.array([np.sin(azimuth), 0, np.cos(azimuth)])
    towards = np.cos(elevation) * level + [0, np.sin(elevation), 0]
    return np.array([right, np.cross(towards, right), towards], np.float32)


def render_views(
    surface: Surface, *, views: int, elevation: float, size: int, box: int
) -> np.ndarray:
    """Return orthographic views on white, as uint8 `[views, size, size, 3]`.

    All have one scale: the largest at which each fits the central square of `box` pixels.
    """
    points = surface.corners.reshape(-1, 3)
    low, high = points.min(axis=0), points.max(axis=0)
    if not (high > low).any():
        raise ValueError("it has no extent")
    points = ((points - (low + high) / 2) / (high - low).max()).astype(np.float32)
    scene = require("embreex.rtcore_scene", "meshes").EmbreeScene()
    require("embreex.mesh_construction", "meshes").TriangleMesh(scene, points.reshape(-1, 3, 3))
    azimuths = np.arange(views) * 2 * np.pi / views
    cameras = [_camera(azimuth, np.radians(elevation)) for azimuth in azimuths]
    reaches = np.array([np.abs(camera[:2] @ points.T).max(axis=1) for camera in cameras])
    side = size * _SAMPLES
    places = (np.arange(side, dtype=np.float32) + 0.5 - side / 2) * 2 * reaches.max() / box
    places /= _SAMPLES
    images = np.full((views, side, side, 3), 255, np.uint8)
    for image, camera, (across, up) in zip(images, cameras, reaches, strict=True):
        rows, columns = np.nonzero((np.abs(places) <= up)[:, None] & (np.abs(places) <= across))
        origins = np.stack([places[columns], -places[rows], np.full(len(rows), 2, np.float32)], 1)
        hits = scene.run(origins @ camera, np.tile(-camera[2], (len(rows), 1)), output=1)
        struck = hits["primID"] >= 0
        faces, u, v, normals = (hits[key][struck] for key in ("primID", "u", "v", "Ng"))
        shade = _brightness(normals @ camera.T)[:, None]
        image[rows[struck], columns[struck]] = 255 * shade * _colours(surface, faces, u, v)
    if (images == 255).all():
        raise ValueError("no view shows any of it")
    return np.stack([np.asarray(Image.fromarray(image).reduce(_SAMPLES)) for image in images])


def _brightness(normals: np.ndarray) -> np.ndarray:
    # Many meshes wind their faces both ways, so each normal is turned towards the camera.
    facing = (normals @ _LIGHT) * np.sign(normals[:, 2])
    lit = facing / np.linalg.norm(normals, axis=1).clip(1e-30)
    # Stopping short of 1 keeps a white object apart from the background.
    return _AMBIENT + 0.6 * lit.clip(0, 1)


def _colours(surface: Surface, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    colours = np.einsum("nc,nck->nk", np.stack([1 - u - v, u, v], 1), surface.paint[faces])
    used = surface.texture[faces]
    for index in np.unique(used[used >= 0]):
        texture, chosen = surface.textures[index], used == index
        height, width, _ = texture.shape
        columns = np.floor(colours[chosen, 0] * width).astype(np.int64) % width
        rows = np.floor((1 - colours[chosen, 1]) * height).astype(np.int64) % height
        colours[chosen] = texture[rows, columns] / 255
    return colours.clip(0, 1)
