import json

import numpy as np
import pytest
import torch

import occrl
from occrl import evaluate
from occrl.objects import ObjectnessConfig, ObjectnessNetwork
from occrl.objects.networks._geometry import position_basis
from occrl.objects.objectness._losses import matte_loss
from occrl.objects.objectness._unet import UNet
from occrl.objects.objectness._voting import claims, k_means

BRIEF = {"train": {"steps": 2, "batch_size": 2, "validate_every": 0, "accelerator": "cpu"}}


def crowd(count, seed):
    """One to three red squares, of which the first moves, and a blue one that never does.

    Each pair has a backdrop of its own. The offsets name only the square that moved.
    """
    rng = np.random.default_rng(seed)
    places = rng.integers(4, 28, size=(60 * count, 1, 4, 2)).repeat(2, axis=1)
    places[:, 1, 0] = (places[:, 0, 0] + rng.integers(-7, 8, size=(60 * count, 2))).clip(3, 28)
    gaps = abs(places[:, :, :, None] - places[:, :, None]).max(axis=4) + 9 * np.eye(4)
    places = places[gaps.min(axis=(1, 2, 3)) > 6][:count]
    counts = rng.integers(1, 4, size=count)
    shown = np.c_[np.arange(3) < counts[:, None], np.ones(count, bool)]
    y, x = np.indices((32, 32))
    inside = (abs(x - places[..., 0, None, None]) <= 2) & (abs(y - places[..., 1, None, None]) <= 2)
    inside &= shown[:, None, :, None, None]
    frames = rng.integers(60, 170, (count, 1, 4, 4, 3), np.uint8).repeat(8, 2).repeat(8, 3)
    frames = frames.repeat(2, axis=1)
    frames[inside[:, :, :3].any(axis=2)], frames[inside[:, :, 3]] = (250, 30, 30), (30, 30, 250)
    return {
        "before": frames[:, 0],
        "after": frames[:, 1],
        "offsets": (places[:, 1, :1] - places[:, 0, :1]).astype(float),
        "masks": inside[:, 0, :3],
        "latents": np.where(shown[:, :3, None], places[:, 0, :3], np.nan),
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, arrays = tmp_path_factory.mktemp("run"), crowd(1500, 0)
    unlabelled = {name: arrays[name] for name in ("before", "after", "offsets")}
    occrl.train("pairs", data=unlabelled, out=out, overrides={"train.steps": 600})
    return out


def test_it_counts_and_places_objects_with_one_offset_a_pair(run):
    other = crowd(300, 1)
    other["offsets"] = np.pad(other["offsets"], [(0, 0), (2, 0), (0, 0)], constant_values=np.nan)
    scores = evaluate(run, data=other)
    assert scores["count_accuracy"] > 0.9
    assert scores["mcc"] > 0.98
    assert scores["latent_error"] < 1
    assert scores["mask_iou"] > 0.7
    assert 0.8 < scores["offset_coverage"] < 0.97
    assert "have not" not in (run / "report.html").read_text(encoding="utf-8")


def test_places_are_the_objects_own_and_what_never_moves_is_background(run):
    model, scenes = occrl.load(run), crowd(50, 2)
    found = model.encode(scenes["before"].repeat(2, axis=1))
    assert (model.config.model.slots, found.presence.shape) == (2, (50, 4))
    np.testing.assert_array_equal(found.is_object, found.presence > 0.5)
    np.testing.assert_allclose(found.masks.sum(axis=1), 1, atol=1e-5)
    true = (scenes["latents"][:, :1] + 0.5) * [1, 2]
    distances = np.where(found.is_object, np.linalg.norm(found.centres - true, axis=2), np.inf)
    assert np.median(distances.min(axis=1)) < 1
    boxes = found.boxes[found.is_object]
    np.testing.assert_allclose(np.median(boxes[:, 2:] - boxes[:, :2], axis=0), [5, 10], atol=1)
    blue = (scenes["before"].repeat(2, axis=1) == (30, 30, 250)).all(axis=3)
    assert found.masks[:, -1][blue].mean() > 0.95
    assert (found.spread > 0).all()


def test_an_empty_scene_has_no_objects_and_an_image_is_encoded_alone(run):
    model, images = occrl.load(run), crowd(9, 3)["before"]
    images[4] = 120
    found = model.encode(images)
    assert not found.is_object[4].any()
    np.testing.assert_allclose(model.encode(images[8:]).latents, found.latents[8:], atol=1e-4)
    assert model.encode(images[:0]).centres.shape == (0, 4, 2)


def test_an_image_gets_as_many_slots_as_it_shows_objects_whatever_the_others_show(run):
    model, images = occrl.load(run), crowd(3, 3)["before"]
    alone = model.encode(images[[0, 2]])
    images[1] = 120
    for y, x in np.ndindex(3, 3):
        images[1, 3 + 10 * y : 8 + 10 * y, 3 + 10 * x : 8 + 10 * x] = 250, 30, 30
    found = model.encode(images)
    assert (found.is_object.shape[1], found.is_object[1].sum()) == (10, 9)
    np.testing.assert_allclose(found.masks.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(found.masks[[0, 2]][:, [0, 1, 2, -1]], alone.masks)
    np.testing.assert_array_equal(found.latents[[0, 2], :3], alone.latents[:, :3])


def test_a_background_that_changes_gets_a_warning_though_the_offsets_are_followed(run):
    arrays = crowd(100, 5)
    patch = (arrays["after"] != 30).all(axis=3) & (np.arange(32) < 10)
    arrays["after"][patch] = 240
    scores = evaluate(run, data={name: arrays[name] for name in ("before", "after", "offsets")})
    assert scores["offset_r2"] > 0.9
    assert "keep the background" in scores["warnings"][0]


def test_a_property_that_seldom_changes_is_learned_through_a_camera_that_moves(tmp_path):
    """The offsets leave out the camera's shift, which is a third of their own size."""
    rng, count = np.random.default_rng(4), 1000
    texture = rng.integers(60, 170, (count, 20, 20, 1)).repeat(2, 1).repeat(2, 2).repeat(3, 3)
    true = rng.integers([10, 10, 60], [22, 22, 170], (count, 1, 3))
    offsets = rng.integers([-5, -5, -60], [6, 6, 61], (count, 1, 3))
    offsets[rng.random(count) > 0.15, :, 2] = 0
    frames = np.empty((2, count, 32, 32, 3), np.uint8)
    for frame, pair in np.ndindex(2, count):
        x, y, green = (true + frame * offsets)[pair, 0]
        scene, (left, top) = texture[pair].copy(), 4 + frame * rng.integers(-2, 3, 2)
        scene[y + 2 : y + 7, x + 2 : x + 7] = 230, green, 20
        frames[frame, pair] = scene[top : top + 32, left : left + 32] * rng.uniform(0.9, 1.1)
    data = {"before": frames[0], "after": frames[1], "offsets": offsets, "latents": true}
    settings = {"train": {"steps": 800, "validate_every": 0}, "data.properties": "x,y,green"}
    model = occrl.train("pairs", data=data, out=tmp_path, overrides=settings)
    scores = json.loads((tmp_path / "metrics.json").read_bytes())
    assert (scores["warnings"], scores["camera_left_out"]) == ([], True)
    assert scores["properties"]["green"]["slope"] == pytest.approx(1, abs=0.15)
    assert scores["properties"]["x"]["offset_r2"] > 0.97
    boxes = model.encode(frames[0, :20]).boxes[:, 0]
    assert np.median(abs(boxes - true[:20, 0, [0, 1, 0, 1]] - [-2, -2, 3, 3]).max(axis=1)) == 0


def test_rows_of_nan_or_zeros_and_their_order_make_no_difference(tmp_path):
    arrays, weights = crowd(40, 0), []
    moved = arrays["offsets"]
    for name, rows in {"zeros": [moved, 0 * moved], "nan": [np.nan * moved, moved]}.items():
        data = arrays | {"offsets": np.concatenate(rows, axis=1)}
        model = occrl.train("pairs", data=data, out=tmp_path / name, overrides=BRIEF)
        weights.append(list(model.module.parameters()))
    assert all(map(torch.equal, *weights))
    scores = json.loads((tmp_path / "nan/metrics.json").read_bytes())
    assert scores["objects_found"] == 0
    report = (tmp_path / "nan/report.html").read_text("utf-8")
    assert "none of those that changed is found. Try this: raise train.steps" in report
    with pytest.raises(TypeError, match="in place of an iterator"):
        model.encode(iter(arrays["before"]))


@pytest.mark.parametrize(
    "settings",
    [
        {"loss.matcher": "hungarian"},
        {"loss.sign_only": True},
        {"data.image_size": 21, "loss.matcher": "lp", "loss.pixel_stride": 1},
    ],
)
def test_other_settings_train(settings, tmp_path):
    model = occrl.train("pairs", data=crowd(30, 0), out=tmp_path, overrides=BRIEF | settings)
    assert np.isfinite(model.encode(crowd(2, 1)["before"]).latents).all()


def test_the_network_uses_the_encoder_that_it_is_given():
    def build(encoder):
        return ObjectnessNetwork(
            ObjectnessConfig().model, properties=2, image_size=16, encoder=encoder
        )

    build(own := UNet(16))(torch.rand(1, 3, 16, 16)).latents.sum().backward()
    assert own.read.weight.grad.any()
    with pytest.raises(TypeError, match=r"must return occrl\.objects\.Maps"):
        build(torch.nn.Identity())(torch.rand(1, 3, 16, 16))


def test_a_still_object_costs_little_but_a_full_matte_does_not_pay():
    changed, logits = torch.zeros(1, 8, 8, dtype=torch.bool), torch.full((2, 8, 8), -9.0)
    changed[0, 0, :4], logits[0, 0, :2], logits[1, 0, 2:4] = True, 9, 9
    still, flicker = logits.clone(), logits.clone()
    still[:, 5, :2] = flicker[0, 5, :2] = 9
    right, still, flicker, full = (
        matte_loss(each, each.flip(0), changed, torch.tensor(True))
        for each in (logits, still, flicker, logits.abs())
    )
    assert right < still < 0.1 * flicker < full


def test_a_matte_that_is_surely_empty_can_recover():
    logits = torch.full((2, 4, 4), -40.0, requires_grad=True)
    everywhere = torch.ones(2, 4, 4, dtype=torch.bool)
    matte_loss(logits, logits.detach(), everywhere, everywhere).backward()
    assert logits.grad.max() < -0.005


def two_objects():
    """The left quarter of a grid votes for one place, and its last column for another."""
    cells = position_basis(8)[:2].flatten(1)[None]
    left, right = cells[:, 0] < -0.5, cells[:, 0] > 0.8
    votes = torch.where(left, torch.tensor([[-0.7], [0.1]]), torch.tensor([[0.9], [-0.2]]))
    return votes[None], left.float(), right.float()


def test_spare_slots_claim_nothing_and_priority_sets_the_order():
    votes, left, right = two_objects()
    for priority, expected in ((1.0, [left, right]), (right + 0.1, [right, left])):
        claimed = claims(votes, left + right, priority, torch.tensor(0.15), 4, 3)
        torch.testing.assert_close(claimed[0, :2], torch.cat(expected), atol=0.01, rtol=0)
        assert claimed[0, 2:].sum() < 0.05


def test_k_means_makes_only_the_wanted_clusters():
    votes, left, right = two_objects()
    for wanted, sizes in (([True, True, False], [16, 8, 0]), ([True, False, False], [24, 0, 0])):
        assert k_means(votes, left + right, torch.tensor([wanted])).sum(dim=2).tolist() == [sizes]
