import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from occrl.metrics import chance_average_precision, mean_average_precision


def test_map_is_scikit_learns_average_precision_of_each_query_even_with_ties():
    rng = np.random.default_rng(0)
    features, labels = rng.integers(3, size=(270, 2)), rng.integers(4, size=270)
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    expected = [
        average_precision_score(np.delete(labels == label, row), -np.delete(distances[row], row))
        for row, label in enumerate(labels)
    ]
    assert mean_average_precision(features, labels) == pytest.approx(np.mean(expected))


def test_separate_clusters_score_one_and_a_lone_label_is_no_query():
    assert mean_average_precision([[0], [1], [10], [11], [50]], list("aabbc")) == 1


def test_chance_is_what_random_features_score():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [2, 3, 7])
    scores = [mean_average_precision(rng.normal(size=(12, 3)), labels) for _ in range(400)]
    assert chance_average_precision(labels) == pytest.approx(np.mean(scores), abs=0.008)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([[0], [1]], [0, 1], "no two rows share"),
        ([[0], [np.nan]], [0, 0], "NaN"),
        ([[0]], [0, 0], r"must be \[2, d\]"),
        ([[0], [1]], [[0, 0]], "labels must be"),
    ],
)
def test_bad_input(features, labels, message):
    with pytest.raises(ValueError, match=message):
        mean_average_precision(features, labels)
