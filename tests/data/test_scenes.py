import numpy as np
import pytest
import torch

from occrl.data import SceneConfig, SceneGenerator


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
    pairs, start = scenes.pairs(100, rng()), scenes.labelled(100, rng()).latents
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


def test_an_impossible_scene_is_refused():
    with pytest.raises(ValueError, match="cannot place 8 discs"):
        SceneGenerator(SceneConfig(objects=8, radius=0.2)).pairs(4, rng())
