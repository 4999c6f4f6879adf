"""Each score must find a planted failure, and pass an ideal model."""

import dataclasses

import numpy as np
import pytest
from sklearn.datasets import load_digits

from occrl.data.groups._groups import GroupedImages, Splits
from occrl.factors import reference_ambiguity, shortcut_score
from occrl.factors._classifier import train_features
from occrl.factors._evaluation import (
    Transfers,
    _accuracy,
    group_variance,
    style_correlations,
    target_errors,
    target_retrieval,
)
from occrl.factors._report import diagnose

VIEWS = 24
AZIMUTHS = np.arange(VIEWS) * 2 * np.pi / VIEWS


@pytest.fixture(scope="module")
def world():
    """The top half of an image shows its view, and the bottom half its identity."""
    rng = np.random.default_rng(0)
    views, identities = rng.integers(256, size=(5, 8)), rng.integers(256, size=(6, 1, 8))
    images = np.stack(np.broadcast_arrays(views, identities), axis=2).astype(np.uint8)
    return GroupedImages.from_grid(images[..., None].repeat(4, axis=2), list("abcdef"))


def ideal(varying_from, common_from):
    return np.concatenate([varying_from[:, :4], common_from[:, 4:]], axis=1)


@pytest.mark.parametrize(
    ("transfer", "expected"),
    [
        (ideal, 0),
        (lambda varying_from, common_from: varying_from, 1),
        (lambda varying_from, common_from: 0 * varying_from, pytest.approx(0.5, abs=0.05)),
    ],
    ids=["ideal", "ignores the common feature", "draws nothing"],
)
def test_shortcut_score(world, transfer, expected):
    assert shortcut_score(transfer, world.images, world.groups) == expected


def test_shortcut_score_needs_two_groups(world):
    with pytest.raises(ValueError, match="two different"):
        shortcut_score(ideal, world.images, 0 * world.groups)


def test_target_error_is_zero_only_for_the_ideal_model(world):
    rows = world.strangers(50, np.random.default_rng(0))
    sources = [world.images[each] for each in rows]
    perfect = target_errors(Transfers(ideal(*sources), *rows), world)
    copied = target_errors(Transfers(sources[0], *rows), world)
    baselines = perfect["baseline_errors"]
    assert perfect["target_error"] == 0
    assert copied["target_error"] == baselines["copy_varying"]
    assert 0 < baselines["view_mean"] < baselines["copy_varying"]
    assert 0 < baselines["group_mean"] < baselines["copy_common"]


def test_retrieval_wants_the_identity_and_the_view_and_gives_little_to_a_mean(world):
    rows, features = world.strangers(200, np.random.default_rng(0)), train_features(world, 40)
    sources = [world.images[each] for each in rows]
    grid = world.images.reshape(6, 5, 8, 8, 1)

    def found(decoded):
        return target_retrieval(Transfers(decoded.astype(np.uint8), *rows), world, features)

    assert found(ideal(*sources)) == 1
    assert found(sources[0]) == 0
    assert found(grid.mean(axis=0)[world.views[rows[0]]]) < 0.3
    assert found(grid.mean(axis=1)[world.groups[rows[1]]]) < 0.3


def test_a_twin_counts_as_the_character_and_as_its_target_where_they_look_alike(world):
    images = world.images.reshape(6, 5, 8, 8, 1).repeat(2, axis=0)
    twins = GroupedImages.from_grid(images, list("aAbBcCdDeEfF"))
    twins = dataclasses.replace(twins, twins=np.arange(12) // 2)
    rows = twins.strangers(200, np.random.default_rng(0))
    transfers = Transfers(ideal(*(twins.images[each] for each in rows)), *rows)
    assert target_retrieval(transfers, twins, train_features(twins, 40)) == 1
    scores = _accuracy(transfers, Splits(twins, twins, twins), 60)
    assert scores["transfer_accuracy"] > 0.95
    assert scores["strict_transfer_accuracy"] < 0.65


def test_the_variance_within_groups_is_unbiased_and_skips_single_images():
    rng = np.random.default_rng(0)
    groups = np.append(np.arange(400) // 2, 200)
    images = 128 + rng.normal(0, 25.5, (401, 4, 4, 1)) + 20 * (groups % 2)[:, None, None, None]
    data = GroupedImages.from_labels(images.astype(np.uint8), groups)
    assert group_variance(data) == pytest.approx(0.01, rel=0.1)
    assert group_variance(GroupedImages.from_labels(data.images[:3], np.arange(3))) == 0


def test_a_prototype_for_each_digit_fails_the_style_scores():
    digits = load_digits()
    data = GroupedImages.from_labels(15 * digits.images[..., None].astype(np.uint8), digits.target)
    varying_from, common_from = data.strangers(1000, np.random.default_rng(0))
    prototypes = np.stack([data.images[rows].mean(axis=0) for rows in data.members])
    sources = data.images[varying_from]
    assert max(style_correlations(prototypes[data.groups[common_from]], sources).values()) < 0.1
    assert min(style_correlations(sources, sources).values()) == pytest.approx(1)


def encode(azimuths, noise=0.05):
    """A circle in a wider space, with noise and an offset for each identity."""
    rng = np.random.default_rng(0)
    circle = np.stack([np.cos(azimuths), np.sin(azimuths)], axis=2) @ rng.normal(size=(2, 16))
    return circle + rng.normal(size=(len(circle), 1, 16)) + noise * rng.normal(size=circle.shape)


def test_an_ideal_encoder_has_no_ambiguity():
    found = reference_ambiguity(encode(np.tile(AZIMUTHS, (10, 1))))
    assert (found.score, found.agreement, found.offenders) == (0, 1, [])


@pytest.mark.parametrize("count", [2, 10])
def test_the_mirrored_encoder_of_section_3_3_is_found(count):
    kinds = np.arange(count) % 2
    found = reference_ambiguity(encode(AZIMUTHS * (2 * kinds[:, None] - 1)))
    assert found.score == 0.5
    assert len({int(frame.name) % 2 for frame in found.offenders}) == 1
    assert {(frame.mirrored, frame.rotation, frame.fit) for frame in found.offenders} == {
        (True, 0, 1)
    }


@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_offenders_are_named_with_their_frames(noise):
    azimuths = np.tile(AZIMUTHS, (8, 1))
    azimuths[0] += np.pi / 2
    azimuths[5] = np.pi / 4 - AZIMUTHS
    found = reference_ambiguity(encode(azimuths, noise), list("abcdefgh"))
    assert [frame[:3] for frame in found.offenders] == [("a", 90, False), ("f", 45, True)]


@pytest.mark.parametrize("scale", [0, 1])
def test_features_that_ignore_the_view_agree_only_by_chance(scale):
    found = reference_ambiguity(scale * np.random.default_rng(0).normal(size=(10, VIEWS, 8)))
    assert found.agreement < 0.35
    assert found.score == 0


def test_the_report_warns_of_each_failure_and_of_nothing_else():
    frames = {"score": 0, "agreement": 0.9, "identities": 4, "offenders": []}
    good = {"shortcut": 0.02, "slant_correlation": 0.8, "ambiguity": frames}
    good |= {"swap_ratio": 0.6, "varying_correlation": 0.36}
    good |= {"target_error": 0.01, "baseline_errors": {"view_mean": 0.04, "group_mean": 0.02}}
    assert diagnose(good) == []
    for change, text in [
        ({"shortcut": 0.9}, "Shortcut: 90%"),
        ({"target_error": 0.03}, "1.50 times the error of a trivial guess"),
        ({"swap_ratio": 0.82}, "pose does not transfer"),
        ({"varying_correlation": 0.15}, "correlation 0.15"),
        ({"slant_correlation": 0.0}, "hardly follow"),
        ({"ambiguity": frames | {"score": 0.5, "offenders": [{}, {}]}}, "2 of 4 test"),
        ({"training_ambiguity": frames | {"agreement": 0.1}}, "share no frame"),
    ]:
        (warning,) = diagnose(good | change)
        assert text in warning
