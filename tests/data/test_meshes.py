import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from occrl.cli import app
from occrl.data import Turntable, render_meshes
from occrl.data.meshes._meshes import read_views

SMALL = Turntable(views=4, elevation=0, size=16, box=12)
SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
TETRAHEDRON = "v 0 0 0\nv 2 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n"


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
    assert read_views(out, "chair", 8)[1] == ["b"]
    images, names = read_views(out, "car", 128)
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
    front, side, back, _ = read_views(tmp_path / "views", "", 16)[0][0]
    assert front[4::7, 4::7].argmax(axis=2).tolist() == [[0, 1], [2, 2]]
    assert back[4::7, 4::7].argmax(axis=2).tolist() == [[1, 0], [2, 2]]
    assert (side == 255).all()


def test_an_index_names_turns_and_stretches_a_mesh(tmp_path):
    write(tmp_path / "square.obj", SQUARE + "f 1 2 3 4\n")
    turn = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
    entry = {"path": "square.obj", "id": "wall", "rotation": turn, "size_xyz": [0, 1, 3]}
    write(tmp_path / "index.json", json.dumps([entry]))
    assert render_meshes(tmp_path, tmp_path / "views", SMALL).names == ["wall"]
    covered = (read_views(tmp_path / "views", "", 16)[0][0] < 255).any(axis=3)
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
