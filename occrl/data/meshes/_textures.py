"""Keeps a mesh's image files from trimesh, which would open them in any format and at any size.

Trimesh gets a one-pixel stand-in for each. The real file is decoded like any other image, and only
if a face shows it.
"""

import base64
import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image, PngImagePlugin

from occrl.io import decode_texture, require

_MARK = "occrl texture"
_GLB_HEADER = struct.Struct("<4sIII4s")
"""The magic, the version and the file's length, then the length and type of the JSON chunk."""
_CHUNK_HEADER = 8


class MeshFiles:
    """A mesh and the files that it names. To trimesh, it is a resolver.

    Attributes:
        textures: RGB uint8 `[H, W, 3]`, of those that `texture_of` has met.
    """

    def __init__(self, path: Path) -> None:
        self._trimesh = require("trimesh", "meshes")
        self._path, self._kind = path, path.suffix.lower()[1:]
        # ShapeNet keeps its textures beside the folder that holds the mesh.
        self._folder = self._trimesh.resolvers.FilePathResolver(path, allow_anywhere=True)
        self._awaits_materials = self._kind == "obj"
        self._images: list[tuple[bytes, str]] = []
        self._places: dict[bytes, int] = {}
        self.textures: list[np.ndarray] = []

    def load_scene(self) -> Any:
        """Return trimesh's scene, with stand-ins for its images."""
        content = self._path.read_bytes()
        if self._kind == "gltf":
            content = self._rewritten(content, b"")
        elif self._kind == "glb":
            content = self._rewritten_glb(content)
        return self._trimesh.load_scene(io.BytesIO(content), self._kind, self, process=False)

    def texture_of(self, stand_in: Image.Image | None) -> int:
        """Return the place in `textures` of a material's image, or -1 if it has none."""
        if stand_in is None or _MARK not in stand_in.info:
            return -1
        content, name = self._images[int(stand_in.info[_MARK])]
        if content not in self._places:
            self._places[content] = len(self.textures)
            self.textures.append(decode_texture(content, f"the texture {name}"))
        return self._places[content]

    def get(self, name: str) -> bytes:
        """Answer trimesh. It asks for a glTF's buffers, an OBJ's materials, and then images."""
        is_image = self._kind not in ("gltf", "glb") and not self._awaits_materials
        self._awaits_materials = False
        content: bytes = self._folder.get(name)
        return self._stand_in(content, name) if is_image else content

    __getitem__ = get

    def _stand_in(self, content: bytes, name: str) -> bytes:
        file, text = io.BytesIO(), PngImagePlugin.PngInfo()
        text.add_text(_MARK, str(len(self._images)))
        self._images.append((content, name))
        Image.new("RGB", (1, 1)).save(file, "PNG", pnginfo=text)
        return file.getvalue()

    def _rewritten_glb(self, content: bytes) -> bytes:
        magic, version, _, length, kind = _GLB_HEADER.unpack_from(content)
        end = _GLB_HEADER.size + length
        tree = self._rewritten(content[_GLB_HEADER.size : end], content[end + _CHUNK_HEADER :])
        tree += b" " * (-len(tree) % 4)
        total = len(content) - length + len(tree)
        return _GLB_HEADER.pack(magic, version, total, len(tree), kind) + tree + content[end:]

    def _rewritten(self, text: bytes, binary: bytes) -> bytes:
        """Return a glTF's JSON with stand-ins. `binary` is the buffer that a GLB holds."""
        tree = json.loads(self._trimesh.util.decode_text(text))
        for number, image in enumerate(tree.get("images", [])):
            uri = image.get("uri", "data:")
            name = f"number {number}" if uri.startswith("data:") else uri
            try:
                stand_in = self._stand_in(self._embedded_or_named(image, tree, binary), name)
            except FileNotFoundError:
                image.clear()
            else:
                image.pop("bufferView", None)
                image["uri"] = "data:image/png;base64," + base64.b64encode(stand_in).decode()
        for material in tree.get("materials", []):
            # Trimesh would compute a new image from the stand-ins of this older kind of material.
            if older := material.get("extensions", {}).pop(
                "KHR_materials_pbrSpecularGlossiness", 0
            ):
                material["pbrMetallicRoughness"] = {
                    f"baseColor{part}": older.get(f"diffuse{part}")
                    for part in ("Factor", "Texture")
                }
        return json.dumps(tree).encode()

    def _embedded_or_named(self, entry: dict[str, Any], tree: Any, binary: bytes) -> bytes:
        """Return the bytes of a glTF's image or buffer."""
        if "bufferView" in entry:
            view = tree["bufferViews"][entry["bufferView"]]
            buffer = self._embedded_or_named(tree["buffers"][view["buffer"]], tree, binary)
            start = view.get("byteOffset", 0)
            return buffer[start : start + view["byteLength"]]
        if "uri" not in entry:
            return binary
        if entry["uri"].startswith("data:"):
            return base64.b64decode(entry["uri"].partition(",")[2])
        return self.get(unquote(entry["uri"]))
