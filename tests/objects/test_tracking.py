import copy
import dataclasses
import pickle

import numpy as np
import pytest

from occrl.objects import SlotMethod
from occrl.objects._encoding import locate
from occrl.objects._tracking import PATIENCE, Tracker
from occrl.objects._uncertainty import calibration, coverage
from occrl.runs import PRESETS


def link(centres, tracker=None):
    """Objects are 10 pixels wide, and absent where their centre is NaN."""
    centres = np.asarray(centres, float)
    boxes = np.concatenate([centres - 5, centres + 5], axis=2)
    return (tracker or Tracker()).link(centres, boxes, np.isfinite(centres[..., 0]))


def crossing(frames=40):
    x = np.linspace(0, 160, frames)
    return np.stack([np.c_[x, 0 * x], np.c_[160 - x, 0 * x + 1]], axis=1)


def test_objects_keep_their_ids_as_they_cross_and_change_slots():
    order = np.random.default_rng(0).permuted(np.tile([0, 1], (40, 1)), axis=1)
    ids = link(np.take_along_axis(crossing(), order[..., None], axis=1))
    assert (ids == order ^ order[0, 0]).all()


def test_linking_in_parts_is_linking_at_once():
    tracker, centres = Tracker(), crossing()
    parts = [link(each, tracker) for each in np.split(centres, [0, 7, 21])]
    np.testing.assert_array_equal(np.concatenate(parts), link(centres))


@pytest.mark.parametrize(("absence", "later"), [(PATIENCE, 0), (PATIENCE + 1, 1)])
def test_a_track_waits_for_a_hidden_object(absence, later):
    centres = np.zeros((20 + absence + 1, 1, 2))
    centres[20:-1] = np.nan
    assert link(centres)[:, 0].tolist() == [0] * 20 + [-1] * absence + [later]


def test_an_object_that_enters_elsewhere_is_another():
    assert link([[[0, 0]], [[1, 0]], [[200, 0]]])[:, 0].tolist() == [0, 0, 1]


def test_a_flicker_does_not_take_over_a_track():
    centres = np.zeros((22, 2, 2))
    centres[:, 1] = np.nan
    centres[20, 1], centres[21, 0] = (4, 0), (3, 0)
    assert link(centres)[-2:].tolist() == [[0, 1], [0, -1]]


def masks_of_a_box():
    masks = np.zeros((1, 3, 6, 10), np.float32)
    masks[0, 0, 1:3, 4:8] = 0.9
    masks[0, 1, 5, 9] = 0.2
    masks[0, 2] = 1 - masks[0].sum(axis=0)
    return masks


def test_places_are_x_then_y_and_a_slot_that_wins_nothing_has_an_empty_box():
    centres, boxes = locate(masks_of_a_box())
    np.testing.assert_allclose(centres[0, :2], [[6, 2], [9.5, 5.5]])
    np.testing.assert_allclose(boxes[0], [[4, 1, 8, 3], [9.5, 5.5, 9.5, 5.5], [0, 0, 10, 6]])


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
