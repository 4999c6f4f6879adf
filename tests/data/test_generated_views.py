import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from occrl.data import DataConfig, load_splits
from occrl.data.meshes import _generated
from occrl.data.meshes._generated import MAKERS, generated_views
from occrl.data.meshes._raycast import render_views

CARS = DataConfig("views", category="car", image_size=16, generated=7)


@pytest.fixture
def rendered(tmp_path, monkeypatch):
    """Gives an empty cache, and lists the meshes that are rendered."""
    monkeypatch.setenv("OCCRL_CACHE", str(tmp_path))
    surfaces = []

    def counting(surface, **settings):
        surfaces.append(surface)
        return render_views(surface, **settings)

    monkeypatch.setattr(_generated, "render_views", counting)
    return surfaces


def meshes(category, count):
    return [MAKERS[category](np.random.RandomState(number)) for number in range(count)]


@pytest.mark.parametrize(
    ("category", "expected"), [("car", [420129.54, 184801.67]), ("chair", [35136.44, 65432.68])]
)
def test_the_meshes_never_change(category, expected):
    """Runs record only how many they had."""
    found = meshes(category, 60)
    sums = [sum(abs(each[part]).sum(dtype=float) for each in found) for part in (0, 1)]
    assert sums == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("category", MAKERS)
def test_mirrored_views_are_those_of_a_whole_turn(category):
    settings = {"views": 5, "elevation": 15, "size": 32, "box": 25}
    for surface in meshes(category, 12):
        whole = render_views(surface, **settings).astype(int)
        assert abs(render_views(surface, **settings, symmetric=True) - whole).mean() < 0.1


@pytest.mark.parametrize("category", MAKERS)
def test_meshes_differ_and_some_look_alike_from_opposite_sides(category):
    settings = {"views": 4, "elevation": 15, "size": 32, "box": 25}
    views = np.stack([render_views(each, **settings) for each in meshes(category, 24)]) / 255
    left, right = views[:, 1], views[:, 3]
    between = np.square(left[:, None] - left).mean(axis=(2, 3, 4))[np.triu_indices(len(views), 1)]
    turned = np.square(left - right).mean(axis=(1, 2, 3))
    assert between.min() > 1e-4
    assert turned.min() < np.median(between) / 20 < turned.max() / 4


def test_views_are_rendered_once_and_a_cut_off_render_resumes(rendered, tmp_path):
    _, first = load_splits(CARS)
    assert [len(part.names) for part in (first.train, first.validation, first.test)] == [3, 2, 2]
    assert first.train.images.shape == (3 * 24, 16, 16, 3)
    (tmp_path / "views-16/car/00004/view_000.png").unlink()
    _, again = load_splits(CARS)
    assert len(rendered) == 8
    _, as_files = load_splits(dataclasses.replace(CARS, path=str(tmp_path / "views-16")))
    for other in (again, as_files):
        assert other.test.names == first.test.names
        assert np.array_equal(other.test.images, first.test.images)
    assert list(generated_views("car", 2, 16)) == ["00000", "00001"]


def test_runs_that_start_together_share_one_render(rendered):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: generated_views("chair", 3, 8), range(2))
    assert first == second
    assert len(rendered) == 3


def test_another_category_needs_data(rendered):
    with pytest.raises(ValueError, match=r"only car and chair.*'lamp'.*--data"):
        load_splits(dataclasses.replace(CARS, category="lamp"))
