import copy
import dataclasses
import pickle

import numpy as np
import pytest

from occrl.objects import ObjectEncoding, SlotMethod
from occrl.objects._encoding import describe, locate, segment
from occrl.objects._tracking import PATIENCE, Tracker
from occrl.objects._uncertainty import calibration, coverage
from occrl.runs import PRESETS

SIDE, WIDTH = 200, 10
RED, BLUE = [0.6, 0.2], [0.2, 0.6]


def detect(centres, *, noise=0.0, merge=0, colours=None, side=SIDE):
    """Objects are absent where their centre is NaN, and the first two are one if they are near."""
    rng = np.random.default_rng(0)
    centres = np.asarray(centres, float) + rng.normal(0, noise, np.shape(centres))
    boxes = np.concatenate([centres - WIDTH / 2, centres + WIDTH / 2], axis=2)
    boxes = boxes.clip(0, side) if side else boxes
    shown = (boxes[..., 2:] - boxes[..., :2]).prod(axis=2) > 0.3 * WIDTH**2
    if merge:
        near = np.linalg.norm(centres[:, 0] - centres[:, 1], axis=1) < merge
        boxes[near, 0] = np.c_[boxes[near, :2, :2].min(axis=1), boxes[near, :2, 2:].max(axis=1)]
        shown[near, 1] = False
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return ObjectEncoding(
        *(centres, None, shown, shown * 1.0, centres, boxes, centres),
        appearance=None if colours is None else colours + rng.normal(0, 0.01, centres.shape),
        image_sizes=np.full((len(centres), 2), side) if side else None,
    )


def link(centres, **options):
    return Tracker().link(detect(centres, **options))


def ids_of_each(ids):
    return [set(each[each >= 0].tolist()) for each in ids.T]


def line(start, speed, angle, times):
    return np.add(start, speed * np.outer(times, [np.cos(angle), np.sin(angle)]))


def crossing(speed=4, angle=np.pi):
    times = np.arange(-18, 19) + 0.3
    return np.stack([line(100, speed, 0.2 + each, times) for each in (0, angle)], axis=1)


def test_objects_keep_their_ids_as_they_change_slots():
    order = np.random.default_rng(0).permuted(np.tile([0, 1], (37, 1)), axis=1)
    ids = link(np.take_along_axis(crossing(), order[..., None], axis=1))
    assert (ids == order ^ order[0, 0]).all()


@pytest.mark.parametrize("merge", [0, 11])
@pytest.mark.parametrize(("speed", "angle"), [(1, np.pi), (1.5, 1.5), (4, 0.4), (5, 2)])
def test_identical_objects_cross(speed, angle, merge):
    ids = link(crossing(speed, angle), noise=0.3, merge=merge)
    assert (ids[0].tolist(), ids[-1].tolist(), ids.max()) == ([0, 1], [0, 1], 1)


def test_objects_that_travel_as_one_for_long_keep_their_ids():
    times = np.arange(3 * PATIENCE)
    gaps = np.interp(times, [0, 15, 135, 150], [15, 3, 3, 15])
    path = np.c_[100 + 60 * np.sin(times / 20), 0 * times + 100]
    centres = np.stack([path + np.c_[0 * gaps, sign * gaps] for sign in (-1, 1)], axis=1)
    ids = link(centres, merge=10, colours=np.array([RED, BLUE]))
    assert (ids[:, 1] < 0).sum() > 2 * PATIENCE
    assert (ids[-1].tolist(), ids.max()) == ([0, 1], 1)


@pytest.mark.parametrize(("colours", "last"), [([RED, BLUE], [0, 1]), ([RED, RED], [1, 0])])
def test_only_appearance_tells_a_bounce_from_a_crossing(colours, last):
    x = 2 * abs(np.arange(-20, 21))
    centres = 100 + np.stack([np.c_[-x, 0 * x], np.c_[x, 0 * x]], axis=1)
    assert link(centres, merge=11, colours=np.array(colours))[-1].tolist() == last


def test_appearance_that_tells_nothing_is_ignored():
    colours = np.random.default_rng(1).normal(0, 5, (37, 2, 2))
    assert link(crossing(), merge=11, colours=colours)[-1].tolist() == [0, 1]


@pytest.mark.parametrize("side", [SIDE, None])
@pytest.mark.parametrize(("speed", "angle"), [(30, 0), (30, 0.9), (60, 0.5)])
def test_a_fast_ball_has_one_track_as_it_bounces(speed, angle, side):
    unfolded = line(20, speed, angle, range(30)) % 380
    centres = 5 + np.minimum(unfolded, 380 - unfolded)
    assert ids_of_each(link(centres[:, None], noise=0.3, side=side)) == [{0}]


@pytest.mark.parametrize("side", [SIDE, None])
@pytest.mark.parametrize(("speed", "hidden"), [(0, 16), (3, 16), (7, 16), (3, 25)])
def test_an_object_that_was_briefly_seen_is_known_again(speed, hidden, side):
    centres = line(15, speed, 0.5, range(hidden + 8))[:, None]
    centres[5:-3] = np.nan
    assert ids_of_each(link(centres, noise=0.3, side=side)) == [{0}]


@pytest.mark.parametrize(("absence", "later"), [(PATIENCE, 0), (PATIENCE + 1, 1)])
def test_a_track_waits_for_a_hidden_object(absence, later):
    centres = np.full((20 + absence + 1, 1, 2), 100.0)
    centres[20:-1] = np.nan
    assert link(centres)[:, 0].tolist() == [0] * 20 + [-1] * absence + [later]


@pytest.mark.parametrize(
    ("speed", "wait", "aside", "side"),
    [(0.3, 10, 0, SIDE), (1, 4, 0, SIDE), (3, 40, 45, SIDE), (30, 4, 15, SIDE), (1, 40, 45, None)],
)
def test_an_object_that_enters_where_one_has_left_is_another(speed, wait, aside, side):
    leaving, centres = line([SIDE + 4, 100], speed, 0, range(-29, 1)), np.full((90, 2, 2), np.nan)
    centres[:30, 0], centres[30 + wait :][:20, 1] = leaving, np.add(leaving[:-21:-1], [0, aside])
    assert ids_of_each(link(centres, noise=0.2, side=side)) == [{0}, {1}]


def test_an_object_that_appears_far_away_is_another():
    assert link([[[20, 20]], [[21, 20]], [[180, 180]]], side=None)[:, 0].tolist() == [0, 0, 1]


def test_flies_that_stop_turn_and_jump_keep_their_tracks():
    rng = np.random.default_rng(0)
    steps = (rng.normal(0, 1, (20, 2, 2)) * rng.integers(2, size=(20, 2, 1))).repeat(10, axis=0)
    steps[60, 0], steps[130, 1] = (0, 50), (-40, -40)
    centres = np.add(steps.cumsum(axis=0), [[400, 500], [430, 500]])
    # A fly in the air is too blurred to be found.
    centres[130, 1] = np.nan
    assert ids_of_each(link(centres, noise=0.3, side=1000)) == [{0}, {1}]


def test_a_flicker_does_not_take_over_a_track():
    centres = np.full((22, 2, 2), 100.0)
    centres[:, 1] = np.nan
    centres[20, 1], centres[21, 0] = (104, 100), (103, 100)
    assert link(centres)[-2:].tolist() == [[0, 1], [0, -1]]


def test_a_track_that_follows_a_fragment_gets_its_object_back():
    centres = np.full((30, 2, 2), np.nan)
    centres[:20, 0], centres[20:23], centres[23:, 0] = 100, [[100, 94], [100, 103]], (100, 94)
    ids = link(centres)
    assert (ids[22].tolist(), ids[-1].tolist()) == ([1, 0], [0, -1])


def test_linking_in_parts_is_linking_at_once_and_memory_does_not_grow():
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, SIDE, (30, 3, 2)).repeat(4, axis=0)
    centres[:2] = centres[rng.uniform(size=(120, 3)) < 0.2] = np.nan
    found, tracker = detect(centres, noise=1, colours=rng.uniform(size=(3, 2))), Tracker()
    parts = [
        tracker.link(dataclasses.replace(found, **{k: x[rows] for k, x in found.arrays().items()}))
        for rows in np.split(np.arange(120), [0, 1, 7, 21])
    ]
    np.testing.assert_array_equal(np.concatenate(parts), Tracker().link(found))
    tracker.link(detect(np.full((PATIENCE + 1, 1, 2), np.nan), colours=np.zeros(2)))
    assert len(pickle.dumps(tracker)) < len(pickle.dumps(Tracker())) + 500


def test_an_object_with_no_place_is_refused():
    found = detect(crossing())
    found.centres[3, 0] = np.nan
    with pytest.raises(ValueError, match="frame 3 has a NaN"):
        Tracker().link(found)


def test_appearance_tells_colours_apart_whatever_the_exposure():
    masks, image = masks_of_a_box()[0], np.full((6, 10, 3), 80)

    def appearance(colour, gain):
        image[1:3, 4:8] = colour
        return describe(np.uint8(gain * image), segment(masks), np.arange(3) == 0)[0]

    red = appearance((200, 60, 60), 1)
    assert abs(appearance((200, 60, 60), 0.5) - red).max() < 0.01
    assert abs(appearance((60, 60, 200), 1) - red).max() > 0.4
    assert abs(appearance((100, 30, 30), 1) - red).max() > 0.4


def masks_of_a_box():
    masks = np.zeros((1, 3, 6, 10), np.float32)
    masks[0, 0, 1:3, 4:8] = 0.9
    masks[0, 1, 5, 9] = 0.2
    masks[0, 2] = 1 - masks[0].sum(axis=0)
    return masks


def test_places_are_x_then_y_and_a_slot_that_wins_nothing_has_an_empty_box():
    (masks,) = masks_of_a_box()
    centres, boxes = locate(masks, segment(masks))
    np.testing.assert_allclose(centres[:2], [[6, 2], [9.5, 5.5]])
    np.testing.assert_allclose(boxes, [[4, 1, 8, 3], [9.5, 5.5, 9.5, 5.5], [0, 0, 10, 6]])


def test_a_run_without_objectness_has_places_in_each_inputs_pixels():
    model = SlotMethod(PRESETS["balls"]).model
    images = [np.full((*shape, 3), 255, np.uint8) for shape in ((64, 64), (128, 320))]
    found = model.encode(images)
    np.testing.assert_allclose(found.centres[1], found.centres[0] * [5, 2], rtol=1e-5)
    np.testing.assert_array_equal(found.presence, found.is_object)
    assert np.isnan(found.spread).all()
    assert ((model.track(found) >= 0) == found.is_object).all()
    changed = dataclasses.replace(found, latents=found.latents + 1)
    for again in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found), changed):
        np.testing.assert_equal(vars(again) | {"latents": 0}, vars(found) | {"latents": 0})
    with pytest.raises(TypeError, match="what encode returned"):
        model.track(images)


def test_calibration_mends_each_propertys_spread_and_ignores_padding():
    rng = np.random.default_rng(0)
    offsets, spreads = rng.normal(size=(4000, 2, 2)), rng.uniform(1, 2, (4000, 2, 2))
    errors = spreads * rng.normal(size=spreads.shape) * [3, 0.1]
    offsets[:, 1] = errors[:, 1] = 0
    factors = calibration(offsets, offsets + errors, spreads)
    np.testing.assert_allclose(factors, [3, 0.1], rtol=0.05)
    assert coverage(errors[:, 0], spreads[:, 0] * factors) == pytest.approx(0.9, abs=0.002)
