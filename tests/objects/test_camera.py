"""Aligning two frames, and telling what changed between them."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from occrl.objects.objectness._camera import camera_motion, carry
from occrl.objects.objectness._changes import Comparison
from occrl.objects.objectness._regions import largest_regions, strays

ONE = torch.ones(1, dtype=torch.int64)
RED = np.array([0.9, 0.1, 0.1])[:, None, None]
THERE, HERE = np.s_[..., 40:48, 36:44], np.s_[..., 20:28, 12:20]


def floor(seed=0, contrast=0.4):
    """It is 96 pixels wide, of which a camera sees 64, and has a bright fixture."""
    noise = np.random.default_rng(seed).standard_normal((96, 96))
    scene = 0.4 + contrast * ndimage.gaussian_filter(noise, 1.2)
    scene[24:30] = scene[:, 70:74] = 0.9
    return scene


def view(scene, square, shift=(0, 0), degrees=0):
    turned = ndimage.rotate(scene, degrees, reshape=False, order=3)
    image = ndimage.shift(turned, shift[::-1], order=3)[None, 16:80, 16:80].repeat(3, axis=0)
    image[square] = RED
    return torch.tensor(image, dtype=torch.float32)[None]


@pytest.mark.parametrize(("shift", "degrees"), [((0.4, -0.3), 0), ((13, -9), 0), ((2, 1), 3)])
def test_the_cameras_motion_is_found_whatever_the_exposure(shift, degrees):
    after = 0.7 * view(floor(), THERE, shift, degrees)
    warps, known = camera_motion(view(floor(), HERE), after, ONE)
    places, angle = np.array([[-20.0, 20, 0], [-10, -10, 20]]), np.radians(degrees)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    found = 32 * carry(torch.tensor(places / 32).float(), warps)[0]
    np.testing.assert_allclose(found, turn @ places + np.array(shift)[:, None], atol=0.15)
    assert known


def test_objects_that_move_together_before_a_plain_background_are_no_camera():
    before = torch.ones(1, 3, 64, 64)
    before[HERE] = before[THERE] = 0
    warps, _ = camera_motion(before, before.roll(5, dims=3), 2 * ONE)
    assert torch.equal(warps[0], torch.eye(3))


def test_frames_of_different_scenes_are_not_compared():
    first, second = np.random.default_rng(0).random((2, 48, 48)).repeat(2, 1).repeat(2, 2)
    before, after = view(first, HERE), view(second, THERE)
    compare = Comparison(before, view(first, THERE, (3, 0)), ONE)
    changes = compare(before, after, ONE)
    assert not any(each.any() for each in (changes.aligned, changes.compared, changes.changed))


def noisy(image):
    return image + 0.02 * torch.randn(image.shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("contrast", [0, 0.4])
@pytest.mark.parametrize(
    "spoil",
    [lambda x: 0.7 * x, lambda x: (1.3 * x).clamp(max=1), lambda x: x - 0.1, noisy],
    ids=["darker", "clipped", "tinted", "noisy"],
)
@pytest.mark.parametrize("shift", [0, 3])
def test_only_the_object_changes(contrast, spoil, shift):
    scene = floor(contrast=contrast)
    before, after = view(scene, HERE), spoil(view(scene, THERE, (0, shift)))
    changes = Comparison(before, after, ONE)(before, after, ONE)
    here, there = torch.zeros(2, 64, 64, dtype=torch.bool)
    here[HERE] = there[THERE] = True
    expected = torch.stack([here | there.roll(-shift, 0), there | here.roll(shift, 0)])
    assert (changes.changed != expected).sum() <= 0.1 * expected.sum()
    assert changes.compared[0, :60].all()
    assert changes.compared[0, -1].any() == (shift == 0)


def test_a_small_object_is_noticed_in_noise():
    before, after = 0.5 + 0.03 * torch.randn(2, 8, 3, 128, 128, generator=torch.Generator())
    after[..., :5, :5] += 0.3
    changed = Comparison(before, after, ONE.repeat(8))(before, after, ONE.repeat(8)).changed
    assert changed[:, :5, :5].float().mean() > 0.9


def test_a_change_of_shade_before_a_white_background_is_no_change_of_exposure():
    before, after = torch.ones(2, 1, 3, 64, 64)
    before[HERE], after[HERE] = 0.4, 0.5
    assert Comparison(before, after, ONE)(before, after, ONE).changed[0].sum() == 64


def test_a_lone_object_is_no_fixture_even_to_a_camera_that_often_moves():
    before, after = (view(np.full((96, 96), 0.4), each) for each in (HERE, THERE))
    assert torch.equal(camera_motion(before, after, ONE, often=True)[0][0], torch.eye(3))


def test_no_more_regions_are_kept_than_objects_can_explain():
    marked = torch.zeros(1, 16, 16, dtype=torch.bool)
    # The second region has a gap, and the third is as wide as the image.
    marked[0, :2, :2] = marked[0, 5:8, 2:4] = marked[0, 5:8, 5:7] = marked[0, 14] = True
    assert [largest_regions(marked, n * ONE).sum() for n in range(5)] == [0, 16, 28, 32, 32]
    assert largest_regions(marked, ONE, widest=0.5).sum() == 12


def test_a_stray_is_a_small_or_distant_piece_of_its_own_slot():
    winners, nearness = np.full((1, 30), 2), np.ones((1, 30))
    winners[0, :10] = winners[0, 11:15] = winners[0, 16] = winners[0, 20:] = 0
    winners[0, 18], nearness[0, 20:] = 1, 0.01
    assert np.flatnonzero(strays(winners, nearness, 2)).tolist() == [16, *range(20, 30)]
