import numpy as np
import pytest

from occrl.data import SceneConfig, SceneGenerator
from occrl.objects import ObjectsConfig
from occrl.objects._evaluation import Aligned, align_slots, score
from occrl.objects._method import ObjectsMethod
from occrl.training._config import override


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
    scores = score(Aligned(true * [[1], [-1]], true, np.ones((2000, 2))))
    assert scores["mcc_flattened"] == pytest.approx(1)
    assert scores["mcc"] < 0.1


def test_the_latent_error_forgives_a_constant_but_not_a_mirror():
    true, iou = np.random.default_rng(0).standard_normal((2000, 2, 2)), np.ones((2000, 2))
    assert score(Aligned(true + 5, true, iou))["latent_error"] == pytest.approx(0)
    assert score(Aligned(-true, true, iou))["latent_error"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_model_scores_low(seed):
    config = override(ObjectsConfig(), {"seed": seed, "eval.scenes": 100})
    scores = score(ObjectsMethod(config).test())
    assert scores["mcc"] < 0.5
    assert scores["ld"] < 0.4
    assert scores["mask_iou"] < 0.15
