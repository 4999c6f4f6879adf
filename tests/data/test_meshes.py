import base64
import io
import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import EpsImagePlugin, Image
from typer.testing import CliRunner

from occrl.cli import app
from occrl.data import Turntable, render_meshes
from occrl.data.meshes._meshes import find_views, read_views

SMALL = Turntable(views=4, elevation=0, size=16, box=12)
SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
TETRAHEDRON = "v 0 0 0\nv 2 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n"


def views_in(root, category, size):
    return read_views(list(find_views(root, category).values()), size)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="latin-1")


def test_shapenets_layouts_render_at_the_papers_settings_and_broken_meshes_are_named(tmp_path):
    root, out = tmp_path / "meshes", tmp_path / "views"
    write(root / "02958343/a/model.obj", "# café\n" + TETRAHEDRON)
    write(root / "03001627/b/models/model_normalized.obj", "mtllib gone.mtl\n" + TETRAHEDRON)
    broken = {"empty.obj": "", "index.obj": SQUARE + "f 1 2 9\n", "junk.ply": "junk"}
    for name, text in broken.items():
        write(root / name, text)
    result = CliRunner().invoke(app, ["render", str(root), "--out", str(out)])
    assert result.exit_code == 0
    assert all(f"Skipped {root / name}" in result.output for name in broken)
    assert list(find_views(out, "chair")) == ["b"]
    images, names = views_in(out, "car", 128), list(find_views(out, "car"))
    assert (images.shape, names) == ((1, 24, 128, 128, 3), ["a"])
    rows, columns = np.nonzero((images[0] < 255).any(axis=(0, 3)))
    reach = np.abs(np.concatenate([rows, columns]) - 63.5).max()
    assert 48 < reach < 50


def test_textures_are_upright_and_the_camera_goes_around(tmp_path):
    model = tmp_path / "meshes/a/models"
    uv = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
    write(
        model / "model_normalized.obj", f"mtllib m.mtl\nusemtl m\n{SQUARE}{uv}f 1/1 2/2 3/3 4/4\n"
    )
    write(model / "m.mtl", "newmtl m\nmap_Kd ../t.png\n")
    texture = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 255]]], np.uint8)
    Image.fromarray(texture).save(model.parent / "t.png")
    render_meshes(tmp_path / "meshes", tmp_path / "views", SMALL)
    front, side, back, _ = views_in(tmp_path / "views", "", 16)[0]
    assert front[4::7, 4::7].argmax(axis=2).tolist() == [[0, 1], [2, 2]]
    assert back[4::7, 4::7].argmax(axis=2).tolist() == [[1, 0], [2, 2]]
    assert (side == 255).all()


def test_an_index_names_turns_and_stretches_a_mesh(tmp_path):
    write(tmp_path / "square.obj", SQUARE + "f 1 2 3 4\n")
    turn = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
    entry = {"path": "square.obj", "id": "wall", "rotation": turn, "size_xyz": [0, 1, 3]}
    write(tmp_path / "index.json", json.dumps([entry]))
    assert render_meshes(tmp_path, tmp_path / "views", SMALL).names == ["wall"]
    covered = (views_in(tmp_path / "views", "", 16)[0] < 255).any(axis=3)
    assert covered.sum(axis=(1, 2)).tolist() == [0, 4 * 12, 0, 4 * 12]
    write(tmp_path / "index.json", json.dumps([entry | {"id": "../wall"}]))
    with pytest.raises(ValueError, match="a folder of its own"):
        render_meshes(tmp_path, tmp_path / "views", SMALL)


def test_rendering_resumes_but_never_mixes_settings(tmp_path):
    write(tmp_path / "meshes/a.obj", TETRAHEDRON)
    render_meshes(tmp_path / "meshes", tmp_path / "views", SMALL)
    write(tmp_path / "meshes/a.obj", "")
    assert render_meshes(tmp_path / "meshes", tmp_path / "views", SMALL) == (["a"], {})
    with pytest.raises(ValueError, match="other settings"):
        render_meshes(tmp_path / "meshes", tmp_path / "views")


def views_of(folder, turntable=SMALL):
    assert render_meshes(folder, folder / "views", turntable).skipped == {}
    return views_in(folder / "views", "", turntable.size)[0].astype(int)


def hue(pixel):
    return (pixel / pixel.max()).round(1).tolist()


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("order", [1, -1])
def test_a_face_that_is_turned_away_loses_to_its_twin(tmp_path, order, mirror):
    ball = trimesh.creation.icosphere(1)
    sides = [("red", ball.faces + 1), ("blue", ball.faces[:, ::-1] + 1)][::order]
    lines = ["mtllib m.mtl", *(f"v {x} {y} {z}" for x, y, z in ball.vertices)]
    for material, faces in sides:
        lines += [f"usemtl {material}", *(f"f {a} {b} {c}" for a, b, c in faces)]
    write(tmp_path / "ball.obj", "\n".join(lines))
    write(tmp_path / "m.mtl", "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    entry = {"path": "ball.obj", "id": "ball", "rotation": np.diag([mirror, 1, 1]).tolist()}
    write(tmp_path / "index.json", json.dumps([entry]))
    views = views_of(tmp_path, Turntable(views=5, size=32, box=30))
    assert hue(views[0, 16, 16]) == [1, 0, 0]
    assert (views[..., 2] == views[..., 1]).all()


def test_a_face_that_is_turned_away_still_hides_what_is_behind_it(tmp_path):
    behind = SQUARE.replace(" 0\n", " -0.001\n")
    faces = "usemtl blue\nf 4 3 2 1\nusemtl red\nf 5 6 7 8\n"
    write(tmp_path / "a.obj", f"mtllib m.mtl\n{SQUARE}{behind}{faces}")
    write(tmp_path / "m.mtl", "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    assert hue(views_of(tmp_path)[0, 5, 6]) == [0, 0, 1]


@pytest.mark.parametrize("name", ["a.STL", "a.off", "a.ply", "a.glb"])
def test_every_format_gives_the_same_outline(tmp_path, name):
    trimesh.creation.box([3, 1, 2]).export(tmp_path / name)
    assert (views_of(tmp_path) < 255).any(axis=3).sum(axis=(1, 2)).tolist() == [48, 32, 48, 32]


def encoded(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def write_gltf(path, material, image=b"", tint=None, *, link=False):
    """A square. Its second image is in no known format, and no material uses it."""
    corners = np.float32([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])[[0, 1, 2, 0, 2, 3]]
    arrays = {"POSITION": corners, "TEXCOORD_0": corners[:, :2] / 4 + 0.5}
    arrays |= {} if tint is None else {"COLOR_0": np.tile(tint, (6, 1))}
    blobs = [*(each.tobytes() for each in arrays.values()), image]
    binary = b"".join(blobs) + bytes(-len(image) % 4)
    (path.parent / "a b.png").write_bytes(image)
    tree = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [
            {"primitives": [{"attributes": {k: n for n, k in enumerate(arrays)}, "material": 0}]}
        ],
        "materials": [material],
        "textures": [{"source": 0}],
        "images": [
            {"uri": "a%20b.png"} if link else {"bufferView": len(arrays)},
            {"uri": "data:image/png;base64,AAAA"},
        ],
        "accessors": [
            {
                "bufferView": number,
                "componentType": {"float32": 5126, "uint16": 5123}[each.dtype.name],
                "count": 6,
                "type": f"VEC{each.shape[1]}",
            }
            for number, each in enumerate(arrays.values())
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": sum(map(len, blobs[:number])), "byteLength": len(blob)}
            for number, blob in enumerate(blobs)
        ],
        "buffers": [{"byteLength": len(binary)}],
    }
    if path.suffix == ".gltf":
        tree["buffers"][0]["uri"] = "data:;base64," + base64.b64encode(binary).decode()
        return write(path, json.dumps(tree))
    text = json.dumps(tree).encode().ljust(2000)
    body = struct.pack("<I4s", 2000, b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0")
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body + binary)) + body + binary)


def base_colour(**parts):
    return {"pbrMetallicRoughness": {f"baseColor{key}": value for key, value in parts.items()}}


def older_colour(**parts):
    diffuse = {f"diffuse{key}": value for key, value in parts.items()}
    return {"extensions": {"KHR_materials_pbrSpecularGlossiness": diffuse}}


FIRST = {"index": 0}


@pytest.mark.parametrize("name", ["a.glb", "a.gltf"])
@pytest.mark.parametrize(
    ("material", "texture", "tint", "expected"),
    [
        (base_colour(Factor=[1.0, 0, 0, 1], Texture=FIRST), "white", None, [1, 0, 0]),
        (base_colour(Factor=[1, 1, 0, 1], Texture=FIRST), "cyan", None, [0, 1, 0]),
        (older_colour(Factor=[1, 1, 0, 1], Texture=FIRST), "cyan", None, [0, 1, 0]),
        (base_colour(Texture=FIRST), "cyan", np.float32([1, 0.5, 1]), [0, 0.5, 1]),
        (base_colour(), "cyan", np.uint16([65535, 32768, 0, 65535]), [1, 0.5, 0]),
    ],
)
def test_a_gltfs_colours_multiply(tmp_path, name, material, texture, tint, expected):
    write_gltf(tmp_path / name, material, encoded(Image.new("RGB", (2, 2), texture)), tint)
    pixel = views_of(tmp_path)[0, 5, 6]
    assert hue(pixel) == expected
    assert pixel.max() > 200


def write_obj(folder, image):
    write(folder / "a.obj", f"mtllib m.mtl\nusemtl m\n{SQUARE}vt 0 0\nf 1/1 2/1 3/1 4/1\n")
    write(folder / "m.mtl", "newmtl unused\nmap_Kd m.mtl\nnewmtl m\nmap_Kd t.png\n")
    (folder / "t.png").write_bytes(image)


def write_ply(folder, image):
    columns = "".join(f"property float {name}\n" for name in "xyzst")
    write(
        folder / "a.ply",
        f"ply\nformat ascii 1.0\ncomment TextureFile t.png\nelement vertex 3\n{columns}"
        "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
        "-1 1 0 0 0\n-1 -1 0 0 1\n1 1 0 1 0\n3 0 1 2\n",
    )
    (folder / "t.png").write_bytes(image)


TEXTURED = {
    "obj": write_obj,
    "ply": write_ply,
    "glb": lambda to, image: write_gltf(to / "a.glb", base_colour(Texture=FIRST), image),
    "older": lambda to, image: write_gltf(to / "a.glb", older_colour(Texture=FIRST), image),
    "linked": lambda to, image: write_gltf(
        to / "a.gltf", base_colour(Texture=FIRST), image, link=True
    ),
}


@pytest.mark.parametrize("form", TEXTURED)
def test_textures_are_read_as_other_images_are(tmp_path, monkeypatch, form):
    calls = []
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *given, **_: calls.append(given))
    refused = {
        "none of PNG": encoded(Image.new("RGB", (2, 2)), "EPS"),
        "more than 80,000,000 pixels": b"P5 9000 9000 255 ",
    }
    for cause, image in refused.items():
        TEXTURED[form](tmp_path, image)
        skipped = render_meshes(tmp_path, tmp_path / "views", SMALL).skipped
        assert not calls
        (message,) = skipped.values()
        assert "cannot read the texture" in message
        assert cause in message
    TEXTURED[form](tmp_path, encoded(Image.fromarray(np.full((2, 2), 100 * 257, np.uint16))))
    assert views_of(tmp_path)[0, 5, 6].tolist() == [86] * 3
