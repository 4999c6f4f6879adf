import json

import numpy as np
import pytest
import torch

import occrl
from occrl import evaluate
from occrl.objects import ObjectnessConfig, ObjectnessNetwork
from occrl.objects.networks._geometry import position_basis
from occrl.objects.objectness._losses import matte_loss, noticeable_change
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


def test_a_camera_that_moves_gets_a_warning_though_the_offsets_are_followed(run):
    arrays = crowd(100, 5)
    after = arrays["after"]
    backdrop = (after != 30).all(axis=3, keepdims=True)
    other = np.roll(np.where(backdrop, after, 120), 4, axis=2)
    data = {name: arrays[name] for name in ("before", "offsets")}
    scores = evaluate(run, data=data | {"after": np.where(backdrop, other, after)})
    assert scores["offset_r2"] > 0.9
    assert "keep the camera" in scores["warnings"][0]


def test_it_learns_a_property_that_is_not_a_position(tmp_path):
    arrays, rng = crowd(600, 0), np.random.default_rng(4)
    greens = rng.integers(30, 200, (600, 1))
    change = rng.integers(-30, 31, (600, 1))
    still = arrays["masks"][:, 1:].any(axis=1)
    for name, moved in (("before", greens), ("after", greens + change)):
        red = (arrays[name] == (250, 30, 30)).all(axis=3)
        arrays[name][red, 1] = np.where(still, greens[..., None], moved[..., None])[red]
    arrays["offsets"] = np.dstack([arrays["offsets"], change])
    arrays["latents"] = np.dstack([arrays["latents"], greens + 0 * arrays["latents"][..., 0]])
    occrl.train("pairs", data=arrays, out=tmp_path, overrides={"train.steps": 700})
    scores = json.loads((tmp_path / "metrics.json").read_bytes())
    assert scores["properties"]["2"]["mcc"] > 0.95
    assert scores["offset_r2"] > 0.9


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
    assert "The slots have not" in (tmp_path / "nan/report.html").read_text("utf-8")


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
        matte_loss(each, changed) for each in (logits, still, flicker, logits.abs())
    )
    assert right < still < 0.1 * flicker < full


def test_a_matte_that_is_surely_empty_can_recover():
    logits = torch.full((2, 4, 4), -40.0, requires_grad=True)
    matte_loss(logits, torch.ones(1, 4, 4, dtype=torch.bool)).backward()
    assert logits.grad.max() < -0.01


def test_neither_noise_nor_a_tint_is_a_change():
    torch.manual_seed(0)
    before, after = 0.5 + 0.02 * torch.randn(2, 20, 3, 32, 32)
    after[..., :4, :4] += 0.3
    assert 0.15 < noticeable_change(before, after + 0.2) < 0.4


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
