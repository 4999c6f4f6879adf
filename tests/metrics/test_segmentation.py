import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from occrl.metrics import foreground_ari


def check_against_scikit_learn(predicted, true):
    for background in (0, None):
        expected = [
            adjusted_rand_score(theirs[theirs != background], ours[theirs != background])
            for ours, theirs in zip(predicted, true, strict=True)
        ]
        found = foreground_ari(predicted, true, background=background)
        assert found == pytest.approx(np.mean(expected), abs=1e-12)


@pytest.mark.parametrize("pixels", [1, 2, 3, 50])
def test_random_labels_agree_with_scikit_learn(pixels):
    rng = np.random.default_rng(0)
    check_against_scikit_learn(
        rng.integers(-2, 2, (30, pixels)), rng.integers(3, size=(30, pixels))
    )


def test_tetrominoes_agree_with_scikit_learn(test_data):
    with np.load(test_data / "tetrominoes_mini/tetrominoes_mini.npz") as scenes:
        true = scenes["mask"].argmax(axis=1)
    shifted, merged = np.roll(true, 2, axis=2), np.minimum(true, 2)
    for predicted in (shifted, merged, true[::-1]):
        check_against_scikit_learn(predicted, true)
        assert foreground_ari(predicted, true) < 0.9
    assert foreground_ari(3 - true, true) == 1


def test_only_the_foreground_counts():
    true = [[0, 0, 1, 1, 2, 2]]
    assert foreground_ari([[5, 7, 7, 7, 5, 5]], true) == 1
    assert foreground_ari([[1, 2, 0, 0, 0, 0]], true) == 0
    assert foreground_ari([[1, 2]], [[0, 0]]) == 1


def test_bad_labels_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        foreground_ari([[1, 2]], [[1, 2, 3]])
    with pytest.raises(ValueError, match="argmax"):
        foreground_ari([[0.5, 0.5]], [[1, 2]])
