"""The scores of a model on held-out images. Only here are viewpoints and poses read."""

from typing import Any, NamedTuple

import numpy as np

from occrl.data._groups import GroupedImages, Splits
from occrl.factors._ambiguity import Ambiguity, reference_ambiguity
from occrl.factors._classifier import train_classifier
from occrl.factors._model import FactorModel
from occrl.factors._shortcut import wrong_group_share
from occrl.metrics import chance_average_precision, mean_average_precision
from occrl.training._random import Stream, stream


class Transfers(NamedTuple):
    """Images drawn from two rows of a data set each."""

    drawn: np.ndarray
    varying_from: np.ndarray
    common_from: np.ndarray


def draw_transfers(
    model: FactorModel, data: GroupedImages, count: int, rng: np.random.Generator
) -> Transfers:
    rows = data.strangers(count, rng)
    return Transfers(model.transfer(*(data.images[each] for each in rows)), *rows)


def score(model: FactorModel, data: Splits) -> dict[str, Any]:
    """Return every score that the data's labels allow. The pairs are the same for every seed."""
    test, config = data.test, model.config.eval
    transfers = draw_transfers(model, test, config.pairs, stream(Stream.TEST))
    metrics = {
        "shortcut": wrong_group_share(test, *transfers),
        **_accuracy(transfers, data, config.classifier_steps),
        **_retrieval(model, test),
    }
    if data.classes:
        metrics |= style_correlations(transfers.drawn, test.images[transfers.varying_from])
    if test.views is not None:
        metrics |= target_errors(transfers, test)
    if data.turntable:
        metrics["ambiguity"] = _as_json(ambiguity(model, test))
        metrics["training_ambiguity"] = _as_json(ambiguity(model, data.train))
    return metrics | {"pairs": config.pairs, "test_groups": len(test.names)}


def _accuracy(transfers: Transfers, data: Splits, steps: int) -> dict[str, float]:
    test = data.test
    if data.classes:
        held_out = np.arange(len(test.images))
        classify = train_classifier(data.train.images, data.train.groups, steps)
    else:
        # Test identities are new, so the classifier learns them from most of their own images.
        order = stream(Stream.TEST, step=1).permutation(len(test.images))
        held_out, lessons = np.split(order, [len(order) // 4])
        classify = train_classifier(test.images[lessons], test.groups[lessons], steps)
    wanted = test.groups[transfers.common_from]
    return {
        "transfer_accuracy": float(np.mean(classify(transfers.drawn) == wanted)),
        "real_accuracy": float(np.mean(classify(test.images[held_out]) == test.groups[held_out])),
    }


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


def style_correlations(drawn: np.ndarray, sources: np.ndarray) -> dict[str, float]:
    """Return how closely slant and stroke thickness follow those of `sources`."""
    pairs = zip(("slant", "thickness"), _style(drawn), _style(sources), strict=True)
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


def target_errors(transfers: Transfers, data: GroupedImages) -> dict[str, Any]:
    """Return the mean squared error against the true target, and that of four ways to cheat."""
    assert data.views is not None
    grid = np.stack(data.members)
    groups, views = data.groups[transfers.common_from], data.views[transfers.varying_from]
    targets = grid[groups, views]

    def error(guesses: np.ndarray, rows: np.ndarray) -> float:
        differences = (
            guesses[row].astype(np.float32) - data.images[target]
            for row, target in zip(rows, targets, strict=True)
        )
        return float(np.mean([np.square(each).mean() for each in differences]) / 255**2)

    def means(sets: np.ndarray) -> np.ndarray:
        return np.stack([data.images[rows].mean(axis=0, dtype=np.float32) for rows in sets])

    return {
        "target_error": error(transfers.drawn, np.arange(len(targets))),
        "baseline_errors": {
            "copy_varying": error(data.images, transfers.varying_from),
            "copy_common": error(data.images, transfers.common_from),
            "view_mean": error(means(grid.T), views),
            "group_mean": error(means(grid), groups),
        },
    }


def ambiguity(model: FactorModel, data: GroupedImages) -> Ambiguity:
    return reference_ambiguity(
        model.encode(data.images).varying[np.stack(data.members)], data.names
    )


def _as_json(found: Ambiguity) -> dict[str, Any]:
    return {
        "score": found.score,
        "agreement": found.agreement,
        "identities": len(found.matches),
        "offenders": [frame._asdict() for frame in found.offenders],
    }
