from types import SimpleNamespace

import numpy as np
import pytest
import torch

from occrl.config import override
from occrl.data import SceneConfig, SceneGenerator
from occrl.objects import ObjectsConfig, SlotMethod
from occrl.objects._config import OffsetLossConfig
from occrl.objects._diagnosis import diagnose, diagnose_outlines, diagnose_tracks
from occrl.objects._evaluation import (
    Observed,
    align_slots,
    box_iou,
    disentanglement,
    latent_error,
    score,
    select,
    true_places,
)
from occrl.objects._pairs import GeneratedPairs
from occrl.objects.slots._projections import score_projections
from occrl.runs import PRESETS


@pytest.fixture
def scenes():
    return SceneGenerator(SceneConfig()).labelled(20, np.random.default_rng(0))


def test_alignment_undoes_a_shuffle(scenes):
    background = ~scenes.masks.any(axis=1, keepdims=True)
    masks = np.concatenate([scenes.masks, background], axis=1)[:, [2, 3, 0, 1]]
    slots, iou = align_slots(masks.astype(np.float32), scenes.masks)
    assert slots.tolist() == [[2, 3, 0]] * 20
    assert (iou == 1).all()


def test_a_slot_that_covers_everything_serves_one_object_only(scenes):
    masks = np.zeros((20, 4, 64, 64), np.float32)
    masks[:, 1] = 1
    slots, iou = align_slots(masks, scenes.masks)
    assert all(len(set(row)) == 3 for row in slots)
    assert iou.max() < 0.03


def test_pooling_demands_one_code_for_all_objects():
    true = np.random.default_rng(0).standard_normal((2000, 2, 2))
    scores = disentanglement(true * [[1], [-1]], true)
    assert scores["mcc_flattened"] == pytest.approx(1)
    assert scores["mcc"] < 0.1


def test_the_latent_error_forgives_a_constant_but_not_a_mirror():
    true = np.random.default_rng(0).standard_normal((2000, 2, 2))
    assert latent_error(true + 5, true) == pytest.approx(0)
    assert latent_error(-true, true) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_model_scores_low(seed):
    config = override(ObjectsConfig(), {"seed": seed, "eval.scenes": 100})
    scores = SlotMethod(config).evaluate()
    assert scores["mcc"] < 0.5
    assert scores["ld"] < 0.4
    assert scores["mask_iou"] < 0.15
    assert scores["double_matching"]["ld"] < 0.4


def align_by_offsets(before, after, offsets):
    model = SimpleNamespace(
        latents=lambda _: after, module=SimpleNamespace(offset_unit=torch.ones(2))
    )
    pairs, first = SimpleNamespace(after=None, offsets=offsets), SimpleNamespace(latents=before)
    return select(before, SlotMethod.follow(model, pairs, first).source)


def test_double_matching_finds_each_objects_slot_but_does_not_flatter_noise():
    rng = np.random.default_rng(0)
    true, offsets, *noise = rng.standard_normal((4, 1000, 4, 2))
    before, after = true[:, [2, 0, 3, 1]], (true + offsets)[:, ::-1]
    np.testing.assert_array_equal(align_by_offsets(before, after, offsets), true)
    assert disentanglement(align_by_offsets(*noise, offsets), true)["mcc"] < 0.05


def aligned(predicted, true, **fields):
    ones = np.ones(true.shape[:2])
    return Observed(true, predicted, predicted, true, predicted, ones, ari=ones)._replace(**fields)


def test_each_property_has_its_own_score():
    true, noise = np.random.default_rng(0).standard_normal((2, 1000, 3, 2))
    predicted = np.stack([noise[..., 0], true[..., 0]], axis=-1)
    scores = score(aligned(predicted, true), ["x", "size"])["properties"]
    assert scores["x"] == pytest.approx(
        {"mcc": 1, "ld": 1, "correlation": 0, "slope": 0, "offset_r2": -1}, abs=0.1
    )
    assert [scores["size"][key] for key in ("mcc", "ld")] == pytest.approx([0, 0], abs=0.05)


def judged(predicted, true, offsets=None, changes=None, **loss):
    offsets, changes = (true, predicted) if offsets is None else (offsets, changes)
    labels = (predicted, true) if predicted is not None else ()
    observed = Observed(offsets, changes, *labels)
    scores, pairs = score(observed, ["x", "hue"]), GeneratedPairs(PRESETS["balls"])
    return scores["properties"], diagnose(
        scores, observed, pairs, OffsetLossConfig(**loss), 0.8, {}
    )


@pytest.mark.parametrize("slope", [0, 0.001, 0.8, -1, 1.2])
def test_a_latent_of_the_wrong_scale_is_named_though_mcc_forgives_it(slope):
    true = np.random.default_rng(0).standard_normal((100, 3, 2))
    scores, (warning,) = judged(true * [1, slope], true)
    expected = {"slope": slope, "correlation": np.sign(slope), "offset_r2": 1 - (1 - slope) ** 2}
    assert {key: scores["hue"][key] for key in expected} == pytest.approx(expected)
    assert "property hue (" in warning
    assert "property x" not in warning
    assert bool(judged(true * [1, slope], true, sign_only=True)[1]) == (slope <= 0)


def test_without_labels_the_offsets_name_the_property_and_one_that_never_changes_is_excused():
    offsets = np.random.default_rng(0).standard_normal((100, 3, 2))
    assert not judged(None, None, offsets, 0.9 * offsets)[1]
    scores, (warning,) = judged(None, None, offsets, offsets * [1, 0.5])
    assert scores == {"x": {"offset_r2": 1}, "hue": {"offset_r2": pytest.approx(0.75)}}
    assert "have not learned property hue (offset R² 0.75)" in warning
    _, (warning,) = judged(None, None, offsets, 0.1 * offsets)
    assert "do not follow the offsets of property x" in warning
    assert judged(None, None, offsets * [1, 0], offsets) == ({"x": {"offset_r2": 1}, "hue": {}}, [])


def test_boxes_are_scored_against_those_of_the_true_masks():
    masks = np.zeros((1, 2, 6, 8), bool)
    masks[0, 0, 1:3, 2:6] = True
    centres, boxes = true_places(masks)
    assert (centres[0, 0].tolist(), boxes[0].tolist()) == ([4, 2], [[2, 1, 6, 3], [0, 0, 0, 0]])
    assert box_iou(boxes[0], np.array([4, 1, 8, 3])).tolist() == pytest.approx([1 / 3, 0])


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"box_iou": 0.4}, "boxes do not fit"),
        ({"unexplained_change": 0.3}, "30% of what changes"),
        ({"missed_tracks": ["queen"]}, "track queen in most"),
        ({"idf1": 0.6}, "IDF1 0.60"),
    ],
)
def test_wrong_outlines_and_tracks_are_warned_of(scores, words):
    good = {"unexplained_change": 0.1, "box_iou": 0.7, "idf1": 0.9, "missed_tracks": []}
    assert not diagnose_outlines(good) + diagnose_tracks(good)
    assert words in (diagnose_outlines(good | scores) + diagnose_tracks(good | scores))[0]


def test_masks_that_stay_behind_are_warned_of_in_a_film_alone():
    swept = {"unexplained_change": 0.03, "inner_change": 0.85}
    assert "do not move with the objects" in diagnose_outlines(swept, film=True)[0]
    assert not diagnose_outlines(swept | {"inner_change": 0.1}, film=True)
    # In other pairs, objects may well change where they stand.
    assert not diagnose_outlines(swept)


def test_projections_of_slots_that_hold_the_latents_under_louder_noise():
    rng = np.random.default_rng(0)
    true = rng.standard_normal((4000, 4, 2))
    vectors = np.concatenate([true, 30 * rng.standard_normal((4000, 4, 6))], axis=-1)
    slots = rng.random((4000, 4)).argsort(axis=1)
    scores = score_projections(aligned(true, true, slots=slots, vectors=vectors), rng)
    assert scores["aligned"]["lr"]["mcc"] == pytest.approx(1)
    assert scores["aligned"]["pc"]["mcc"] < 0.05
    assert scores["aligned"]["rp"]["mcc"] < 0.1
    assert scores["unaligned"]["lr"]["mcc"] == pytest.approx(1 / 4, abs=0.04)
    quiet = aligned(true, true, slots=slots, vectors=vectors * [3, 2, *[1e-3] * 6])
    assert score_projections(quiet, rng)["aligned"]["pc"]["mcc"] > 0.99
