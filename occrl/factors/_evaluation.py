"""The scores of a model on held-out images. Only here are viewpoints and poses read."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from occrl.data import GroupedImages, Splits
from occrl.factors._ambiguity import Ambiguity, reference_ambiguity
from occrl.factors._classifier import train_classifier, train_features
from occrl.factors._model import FactorModel
from occrl.factors._shortcut import wrong_group_share
from occrl.io import Pixels
from occrl.metrics import chance_average_precision, mean_average_precision
from occrl.training import Stream, stream

_AT_ONCE = 64
_MAX_FRAMES = 300


class Transfers(NamedTuple):
    """Images drawn from two rows of a data set each."""

    decoded: np.ndarray
    varying_from: np.ndarray
    common_from: np.ndarray


def sample_transfers(
    model: FactorModel, data: GroupedImages, count: int, rng: np.random.Generator
) -> Transfers:
    rows = data.strangers(count, rng)
    return Transfers(model.transfer(*(data.images[each] for each in rows)), *rows)


def score(model: FactorModel, data: Splits) -> dict[str, Any]:
    """Return every score that the data's labels allow. The pairs are the same for every seed."""
    test, config = data.test, model.config.eval
    transfers = sample_transfers(model, test, config.pairs, stream(Stream.TEST))
    metrics = {
        "shortcut": wrong_group_share(test, *transfers),
        "swap_error": swap_error(model, test, config.pairs, stream(Stream.TEST, step=3)),
        **_accuracy(transfers, data, config.classifier_steps),
        **_retrieval(model, test),
    }
    if model.config.data.kind == "groups":
        metrics["varying_correlation"] = varying_correlation(transfers, test)
        if variance := group_variance(test):
            metrics["swap_ratio"] = metrics["swap_error"] / variance
        metrics["held_out"] = test is not data.train
    if model.config.data.handwritten:
        metrics |= style_correlations(transfers.decoded, test.images[transfers.varying_from])
    if test.views is not None:
        metrics |= target_errors(transfers, test)
        features = train_features(test, config.classifier_steps)
        metrics["target_retrieval"] = target_retrieval(transfers, test, features)
    if data.turntable:
        metrics["ambiguity"] = _as_json(ambiguity(model, test))
        metrics["training_ambiguity"] = _as_json(ambiguity(model, data.train))
    return metrics | {"pairs": config.pairs, "test_groups": len(test.names)}


def swap_error(
    model: FactorModel, data: GroupedImages, count: int, rng: np.random.Generator
) -> float:
    """Equation 6 as a mean over values: how well an image is redrawn with its partner's feature."""
    first, second = (data.images[rows] for rows in data.pairs(count, rng))
    pairs = zip(model.transfer(first, second), first, strict=True)
    return float(np.mean([np.square((a / 255) - (b / 255)).mean() for a, b in pairs]))


def group_variance(data: GroupedImages) -> float:
    """Return the squared error of a group's true mean image, or 0 if no group has two images."""
    groups = (data.images[rows[:_AT_ONCE]] for rows in data.members if len(rows) > 1)
    variances = [each.var(axis=0, ddof=1, dtype=np.float32).mean() for each in groups]
    return float(np.mean(variances)) / 255**2 if variances else 0.0


def varying_correlation(transfers: Transfers, data: GroupedImages) -> float:
    """Return how far a transfer departs from its group's mean image as its varying source does.

    It is a cosine over all pixels, and is about 0 for a decoder that draws one image a group.
    """

    @functools.cache
    def mean(group: int) -> np.ndarray:
        return data.images[data.members[group][:_AT_ONCE]].mean(axis=0, dtype=np.float32)

    products = np.zeros((2, 2))
    for decoded, source, other in zip(*transfers, strict=True):
        both = decoded - mean(data.groups[other]), data.images[source] - mean(data.groups[source])
        departures = np.reshape(both, (2, -1))
        products += departures @ departures.T
    return float(products[0, 1] / np.sqrt(products.diagonal().prod())) if products.all() else 0.0


def _accuracy(transfers: Transfers, data: Splits, steps: int) -> dict[str, float]:
    test = data.test
    if data.classes:
        held_out = np.arange(len(test.images))
        classify = train_classifier(data.train, np.arange(len(data.train.images)), steps)
    else:
        # Test identities are new, so the classifier learns them from most of their own images.
        order = stream(Stream.TEST, step=1).permutation(len(test.images))
        held_out, lessons = np.split(order, [len(order) // 4])
        classify = train_classifier(test, lessons, steps)
    wanted = test.groups[transfers.common_from]
    parts = np.split(held_out, range(_AT_ONCE, len(held_out), _AT_ONCE))
    seen = np.concatenate([classify(test.images[part]) for part in parts])
    drawn = classify(transfers.decoded)
    # No single image tells twins apart, unless it happens to show their weapon.
    kinds = np.arange(len(test.names)) if test.twins is None else test.twins
    scores = {
        "transfer_accuracy": float(np.mean(kinds[drawn] == kinds[wanted])),
        "real_accuracy": float(np.mean(kinds[seen] == kinds[test.groups[held_out]])),
    }
    if test.twins is not None:
        scores["strict_transfer_accuracy"] = float(np.mean(drawn == wanted))
        scores["strict_real_accuracy"] = float(np.mean(seen == test.groups[held_out]))
    return scores


def ranked_rows(data: GroupedImages, most: int) -> np.ndarray:
    """Return up to `most` rows, from few enough groups that each has about 20."""
    rng = stream(Stream.TEST, step=2)
    # Thinning every group alike would leave an image with none of its own group to find.
    groups = rng.permutation(len(data.names))[: max(most // 20, 2)]
    return np.sort(rng.permutation(np.flatnonzero(np.isin(data.groups, groups)))[:most])


def _retrieval(model: FactorModel, test: GroupedImages) -> dict[str, Any]:
    rows = ranked_rows(test, model.config.eval.images)
    features = model.encode(test.images[rows])._asdict()
    table = {}
    for name, labels in (("group", test.groups), ("view", test.views)):
        if labels is not None and len(np.unique(labels[rows])) < len(rows):
            table[name] = {
                part: mean_average_precision(each, labels[rows]) for part, each in features.items()
            } | {"chance": chance_average_precision(labels[rows])}
    return {"map": table}


def style_correlations(decoded: np.ndarray, sources: np.ndarray) -> dict[str, float]:
    """Return how closely slant and stroke thickness follow those of `sources`."""
    pairs = zip(("slant", "thickness"), _style(decoded), _style(sources), strict=True)
    return {
        f"{name}_correlation": float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) * np.ptp(b) else 0.0
        for name, a, b in pairs
    }


def _style(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slant is the ink's shear, from its moments. Thickness is its area over its outline."""
    ink = images.mean(axis=3) / 255
    tiny = 1e-9

    def total(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=(1, 2), keepdims=True)

    area = total(ink)
    y, x = (each - total(ink * each) / (area + tiny) for each in np.indices(ink.shape[1:]))
    outline = total(np.hypot(*np.gradient(ink, axis=(1, 2))))
    slant = total(ink * x * y) / (total(ink * y * y) + tiny)
    return slant.ravel(), (2 * area / (outline + tiny)).ravel()


def _targets(transfers: Transfers, data: GroupedImages) -> np.ndarray:
    """The row of the image that each transfer should be."""
    assert data.views is not None
    grid = np.stack(data.members)
    return grid[data.groups[transfers.common_from], data.views[transfers.varying_from]]


def target_retrieval(
    transfers: Transfers, data: GroupedImages, features: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return the share of transfers whose nearest image of all `data` is their true target.

    `features` have unit length. An exact copy of the target counts, as sprites repeat frames.
    """
    real = features(np.asarray(data.images))
    parts = np.array_split(features(transfers.decoded), len(transfers.decoded) // _AT_ONCE + 1)
    nearest = np.concatenate([(part @ real.T).argmax(axis=1) for part in parts])
    pairs = zip(nearest, _targets(transfers, data), strict=True)
    return float(np.mean([np.array_equal(data.images[a], data.images[b]) for a, b in pairs]))


def target_errors(transfers: Transfers, data: GroupedImages) -> dict[str, Any]:
    """Return the mean squared error against the true target, and that of four ways to cheat."""
    assert data.views is not None
    grid, targets = np.stack(data.members), _targets(transfers, data)
    groups, views = data.groups[targets], data.views[targets]

    def error(guesses: Pixels, rows: np.ndarray) -> float:
        differences = (
            guesses[row].astype(np.float32) - data.images[target]
            for row, target in zip(rows, targets, strict=True)
        )
        return float(np.mean([np.square(each).mean() for each in differences]) / 255**2)

    def means(sets: np.ndarray) -> np.ndarray:
        return np.stack([data.images[rows].mean(axis=0, dtype=np.float32) for rows in sets])

    return {
        "target_error": error(transfers.decoded, np.arange(len(targets))),
        "baseline_errors": {
            "copy_varying": error(data.images, transfers.varying_from),
            "copy_common": error(data.images, transfers.common_from),
            "view_mean": error(means(grid.T), views),
            "group_mean": error(means(grid), groups),
        },
    }


def ambiguity(model: FactorModel, data: GroupedImages) -> Ambiguity:
    """Compare the frames of the first few hundred identities."""
    rows = np.stack(data.members[:_MAX_FRAMES])
    varying = model.encode(data.images[rows.ravel()]).varying
    return reference_ambiguity(varying.reshape(*rows.shape, -1), data.names[:_MAX_FRAMES])


def _as_json(found: Ambiguity) -> dict[str, Any]:
    return {
        "score": found.score,
        "agreement": found.agreement,
        "identities": len(found.matches),
        "offenders": [frame._asdict() for frame in found.offenders],
    }
