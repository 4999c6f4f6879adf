import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from occrl.metrics import linear_disentanglement, mcc


@pytest.fixture
def true():
    return np.random.default_rng(0).standard_normal((20_000, 2))


def noise(shape):
    return np.random.default_rng(1).standard_normal(shape)


@pytest.mark.parametrize("metric", [mcc, linear_disentanglement])
def test_a_scaled_permutation_is_perfect(metric, true):
    assert metric(true[:, ::-1] * [-1e-9, 1e9] + [1e-8, 3], true) == pytest.approx(1)


def test_a_rotation_costs_mcc_but_not_ld(true):
    rotated = true @ [[1, 1], [-1, 1]]
    assert mcc(rotated, true) == pytest.approx(0.5**0.5, abs=0.01)
    assert linear_disentanglement(rotated, true) == pytest.approx(1)


def test_noise_as_strong_as_the_signal(true):
    noisy = true + noise(true.shape)
    assert mcc(noisy, true) == pytest.approx(0.5**0.5, abs=0.01)
    assert linear_disentanglement(noisy, true) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("metric", [mcc, linear_disentanglement])
def test_pure_noise_scores_nothing(metric, true):
    assert metric(noise(true.shape), true) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("metric", [mcc, linear_disentanglement])
def test_a_constant_repeated_or_missing_column_loses_its_share(metric, true):
    constant = np.column_stack([true[:, 0], np.full(len(true), 0.1)])
    for predicted in (constant, true[:, [0, 0]], true[:, :1]):
        assert metric(predicted, true) == pytest.approx(0.5, abs=0.01)
    assert metric(true, constant) == pytest.approx(0.5, abs=0.01)


def test_ld_is_scikit_learns_r2_on_the_held_out_half(true):
    true, predicted = true[:60], noise((60, 20))
    expected = LinearRegression().fit(predicted[:30], true[:30]).score(predicted[30:], true[30:])
    assert expected < 0
    assert linear_disentanglement(predicted, true) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [mcc, linear_disentanglement])
def test_bad_tables_are_refused(metric, true):
    with pytest.raises(ValueError, match="10 rows but true has 20000"):
        metric(true[:10], true)
    with pytest.raises(ValueError, match=r"must be \[N, d\]"):
        metric(true[:, 0], true)
    true[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        metric(true, true)
