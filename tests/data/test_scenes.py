import numpy as np
import pytest
import torch

from occrl.data import SceneConfig, SceneGenerator
from occrl.data.scenes._drawing import PROPERTIES


def rng(seed=0):
    return np.random.default_rng(seed)


def test_masks_and_pixels_agree_with_the_latents():
    images, latents, masks = SceneGenerator(SceneConfig(objects=4)).labelled(50, rng())
    y, x = (np.mgrid[:64, :64] + 0.5) / 64
    area = masks.sum(axis=(2, 3))
    centroids = np.stack([(masks * axis).sum(axis=(2, 3)) / area for axis in (x, y)], axis=-1)
    np.testing.assert_allclose(centroids, latents, atol=0.005)
    np.testing.assert_allclose(area / 64**2, np.pi * 0.08**2, rtol=0.1)
    assert (images[masks.any(axis=1)].min(axis=-1) < 145).all()
    assert (images[~masks.any(axis=1)].min(axis=-1) > 135).all()


def test_offsets_take_the_first_frame_to_the_second():
    scenes = SceneGenerator(SceneConfig(objects=4))
    pairs, start = scenes.pairs(100, rng(), ordered=True), scenes.labelled(100, rng()).latents
    offsets = pairs.offsets.numpy()
    assert (np.count_nonzero(offsets, axis=-1) == 1).all()
    assert 0.05 - 1e-6 <= abs(offsets).sum(-1).min() < abs(offsets).max() <= 0.2 + 1e-6
    for frame, centres in ((pairs.before, start), (pairs.after, start + offsets)):
        x, y = np.moveaxis((centres * 64).astype(int), -1, 0)
        assert (frame.amin(dim=1).numpy()[np.arange(100)[:, None], y, x] < 0.11).all()
        assert (abs(centres - 0.5) <= 0.42 + 1e-6).all()
        distance = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1) + np.eye(4)
        assert distance.min() >= 0.2 - 1e-6


@pytest.mark.parametrize(("identical", "colours"), [(False, 3), (True, 1)])
def test_colours_in_a_scene(identical, colours):
    scenes = SceneGenerator(SceneConfig(identical=identical)).labelled(20, rng())
    for image, centres in zip(scenes.images, (scenes.latents * 64).astype(int), strict=True):
        assert len({tuple(image[y, x]) for x, y in centres}) == colours


def test_pairs_depend_on_the_generator_alone():
    scenes = SceneGenerator(SceneConfig())
    first, other, again = (scenes.pairs(4, rng(seed)) for seed in (0, 1, 0))
    assert all(map(torch.equal, first, again))
    assert not any(map(torch.equal, first, other))


def generator(**settings):
    return SceneGenerator(SceneConfig(**settings))


def test_only_injective_scenes_tell_the_objects_order():
    for injective, colours in ((True, 1), (False, 6)):
        images, latents, _ = generator(injective=injective).labelled(100, rng())
        x, y = (latents[:, 0] * 64).astype(int).T
        assert len(np.unique(images[np.arange(100), y, x], axis=0)) == colours


@pytest.mark.parametrize("target", PROPERTIES)
def test_every_property_shows_in_the_image_and_keeps_its_range(target):
    before, after = generator(objects=1, targets=target).labelled_pairs(200, rng())
    assert (abs(before.images.astype(int) - after.images).max(axis=(1, 2, 3)) > 40).all()
    values = np.concatenate([before.latents, after.latents])
    low, high = {
        "colour": (0, 2 / 3),
        "shape": (0, 1),
        "size": (0.08 * 2 / 3, 0.08 * 4 / 3),
        "angle": (0, np.pi / 3),
    }.get(target, (0.08, 0.92))
    assert low - 1e-6 <= values.min() < values.max() <= high + 1e-6
    assert np.ptp(values) > 0.9 * (high - low)
    if target in ("colour", "shape"):
        assert len(np.unique(values.round(4))) == round(3 * high) + 1


def test_shapes_have_their_areas():
    scenes = generator(objects=1, targets="shape", radius=0.3).labelled(60, rng())
    areas = np.array([np.pi, 2, 0.75 * 3**0.5, 2 * 1.9 * 0.6 - 0.36]) * 0.3**2
    kinds = np.rint(3 * scenes.latents[:, 0, 0]).astype(int)
    np.testing.assert_allclose(scenes.masks.mean(axis=(1, 2, 3)), areas[kinds], rtol=0.1)


def test_distractors_vary_between_objects_but_not_between_frames():
    before, after = generator(distractors="size", radius=0.1).labelled_pairs(30, rng())
    first, second = (frame.masks.sum(axis=(2, 3)) for frame in (before, after))
    assert first.max() > 3 * first.min()
    np.testing.assert_allclose(first, second, rtol=0.15)


def test_m_of_k_objects_change():
    scenes = generator(objects=4, moved=2, targets="x, y, color")
    listed, ordered = (scenes.pairs(50, rng(), ordered=each).offsets for each in (False, True))
    assert listed.shape == (50, 2, 3)
    assert (listed.count_nonzero(dim=2) == 1).all()
    assert (ordered.count_nonzero(dim=(1, 2)) == 2).all()
    assert ordered.any(dim=0).all()
    assert torch.equal(listed.sum(dim=1), ordered.sum(dim=1))


@pytest.mark.parametrize("size", [1, 2, 3, 6, 8])
def test_a_pool_is_fixed_and_takes_properties_and_objects_in_turn(size):
    free, owned = (generator(offset_pool=size, moved=1, injective=each) for each in (False, True))
    pools = [free.pairs(200, rng(seed)).offsets.unique(dim=0) for seed in (0, 1)]
    assert len(pools[0]) == size
    assert torch.equal(*pools)
    vectors = owned.pairs(200, rng(), ordered=True).offsets.flatten(1).unique(dim=0)
    assert len(vectors) == size
    assert vectors.any(dim=0).tolist() == [entry < size for entry in range(6)]


def test_occluded_objects_lose_pixels_to_later_ones():
    masks = generator(objects=4, radius=0.12, occlusion=True).labelled(100, rng()).masks
    visible = masks.mean(axis=(2, 3)) / (np.pi * 0.12**2)
    assert masks.sum(axis=1).max() == 1
    assert visible[:, 0].min() < 0.7
    assert visible[:, -1].min() > 0.9


@pytest.mark.parametrize("background", ["black", "gradient", "texture"])
def test_the_background_stays_put_between_frames(background):
    before, after = generator(background=background).labelled_pairs(4, rng())
    assert (before.images == after.images).mean() > 0.8
    corners = before.images[:, 0, 0]
    assert len(np.unique(corners, axis=0)) == (1 if background == "black" else 4)
    assert corners.min() < 255


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objects": 8, "radius": 0.2}, "cannot place 8 discs"),
        ({"objects": 1, "min_offset": 0.9, "max_offset": 0.95}, "moves of 0.9 to 0.95"),
        ({"targets": "x,z"}, "out of x, y, colour"),
        ({"targets": "x,x"}, "different names"),
        ({"targets": ""}, "at least one"),
        ({"targets": "colour", "identical": True}, "cannot hold colour"),
        ({"identical": True, "injective": True}, "choose one"),
        ({"moved": 4}, "from 0 to 3"),
        ({"moved": 2, "injective": True, "offset_pool": 2}, "from 0 to 1"),
    ],
)
def test_an_impossible_scene_is_refused_before_any_is_drawn(settings, message):
    with pytest.raises(ValueError, match=message):
        generator(**settings)
