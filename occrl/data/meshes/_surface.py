"""A mesh file as coloured triangles."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from occrl.data.meshes._textures import MeshFiles
from occrl.io import require

SUFFIXES = (".obj", ".off", ".ply", ".stl", ".glb", ".gltf")
_GREY = 0.6


class Surface(NamedTuple):
    """F triangles, with up along +Y and the front along +Z."""

    corners: np.ndarray
    """`[F, 3, 3]`, anticlockwise as seen from outside."""
    colours: np.ndarray
    """`[F, 3, 3]`: at each corner, from 0 to 1. A texture multiplies them."""
    uv: np.ndarray
    """`[F, 3, 2]`: each corner's place in the texture."""
    texture: np.ndarray
    """`[F]`: a place in `textures`, or -1."""
    textures: list[np.ndarray]

    def transformed(self, matrix: np.ndarray) -> "Surface":
        """Apply a 3 × 3 matrix to the corners."""
        order = _winding(matrix)
        return self._replace(
            corners=self.corners[:, order] @ matrix.T,
            colours=self.colours[:, order],
            uv=self.uv[:, order],
        )


def _winding(matrix: np.ndarray) -> slice:
    """Return the order of a face's corners that keeps its outside out, even in a mirror."""
    return slice(None, None, -1 if np.linalg.det(matrix) < 0 else 1)


def load_surface(path: Path) -> Surface:
    """Read a mesh with its colours and textures."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"it is none of {', '.join(SUFFIXES)}")
    trimesh, files = require("trimesh", "meshes"), MeshFiles(path)
    try:
        scene = files.load_scene()
    except OSError:
        raise
    except Exception as error:  # Each format's parser fails in ways of its own.
        raise ValueError(f"cannot parse it ({type(error).__name__}: {error})") from error
    parts: list[tuple[np.ndarray, ...]] = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        mesh = scene.geometry[name]
        if not (isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)):
            continue
        if not 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices):
            raise ValueError("a face names a vertex that does not exist")
        faces = np.asarray(mesh.faces)[:, _winding(transform[:3, :3])]
        vertices = np.asarray(mesh.vertices) @ transform[:3, :3].T + transform[:3, 3]
        uv, texture = _mapping(mesh, files)
        colours = np.broadcast_to(_colours(mesh.visual, faces, texture >= 0), (len(faces), 3, 3))
        parts.append((vertices[faces], colours, uv[faces], np.full(len(faces), texture)))
    if not parts:
        raise ValueError("it has no triangles")
    corners, colours, uv, used = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(corners).all():
        raise ValueError("a vertex is not finite")
    colours, uv = (np.nan_to_num(each).astype(np.float32) for each in (colours, uv))
    return Surface(corners, colours, uv, used, files.textures)


def _mapping(mesh: Any, files: MeshFiles) -> tuple[np.ndarray, int]:
    """Return the vertices' u and v, and the place of their texture or -1."""
    uv = getattr(mesh.visual, "uv", None)
    if uv is None or len(uv) != len(mesh.vertices):
        return np.zeros((len(mesh.vertices), 2)), -1
    material = mesh.visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    return np.asarray(uv)[:, :2], files.texture_of(image)


def _colours(visual: Any, faces: np.ndarray, textured: bool) -> np.ndarray | float:
    """Return what broadcasts to `[F, 3, 3]`."""
    if visual.kind == "vertex":
        return visual.vertex_colors[faces][..., :3] / 255
    if visual.kind == "face":
        return visual.face_colors[:, None, :3] / 255
    if visual.kind != "texture":
        return _GREY
    if not hasattr(visual.material, "baseColorFactor"):
        # An OBJ's texture replaces its Kd, which exporters leave at arbitrary values.
        return 1.0 if textured else visual.material.main_color[:3] / 255
    # In glTF, the factor, the vertices' colours and the texture multiply, and each defaults to 1.
    factor = visual.material.baseColorFactor
    colours = np.ones(3) if factor is None else factor[:3] / 255
    if "color" in visual.vertex_attributes:
        tints = np.asarray(visual.vertex_attributes["color"])
        white = 1 if tints.dtype.kind == "f" else np.iinfo(tints.dtype).max
        colours = colours * tints[faces][..., :3] / white
    return colours
