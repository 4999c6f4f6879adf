from types import SimpleNamespace

import numpy as np
import pytest
import torch

from occrl.config import override
from occrl.data import SceneConfig, SceneGenerator
from occrl.objects import ObjectsConfig, SlotMethod
from occrl.objects._evaluation import (
    Observed,
    align_slots,
    disentanglement,
    latent_error,
    score,
    select,
)
from occrl.objects.slots._projections import score_projections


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
    return Observed(true, predicted, predicted, true, predicted, ones, ones)._replace(**fields)


def test_each_property_has_its_own_score():
    true, noise = np.random.default_rng(0).standard_normal((2, 1000, 3, 2))
    predicted = np.stack([noise[..., 0], true[..., 0]], axis=-1)
    scores = score(aligned(predicted, true), ["x", "size"])["properties"]
    assert scores["x"] == pytest.approx({"mcc": 1, "ld": 1})
    assert scores["size"] == pytest.approx({"mcc": 0, "ld": 0}, abs=0.05)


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
