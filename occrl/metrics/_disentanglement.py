"""How well predicted latents identify the true ones (Mansouri et al., appendix B)."""

import numpy as np
from numpy.typing import ArrayLike

from occrl.matching import hungarian


def mcc(predicted: ArrayLike, true: ArrayLike) -> float:
    """Return the mean correlation coefficient of `predicted` and `true`, both `[N, d]`.

    Each true column is paired with a predicted column of its own so that the mean absolute
    Pearson correlation is greatest. The score is 1 when the two agree up to a permutation, a
    scaling and an offset. A constant column correlates with nothing. `predicted` may have more
    columns than `true`; where it has fewer, the true columns left over count as 0.
    """
    _, correlation = pair_columns(predicted, true)
    return float(correlation.mean())


def linear_disentanglement(predicted: ArrayLike, true: ArrayLike) -> float:
    """Return the R² of an affine map from `predicted` to `true`, both `[N, d]`.

    The map is fitted on the first half of the rows and scored on the second, and the columns'
    scores are averaged. The score is 1 when the two agree up to an affine map, and about 0,
    possibly below, when they are unrelated. A constant true column counts as 0.
    """
    return float(explained_variance(predicted, true).mean())


def explained_variance(predicted: ArrayLike, true: ArrayLike) -> np.ndarray:
    """Return each true column's part in `linear_disentanglement`: its held-out R²."""
    predicted, true = _tables(predicted, true)
    half = len(true) // 2
    design = np.column_stack([_standardise(predicted), np.ones(len(true))])
    weights = np.linalg.lstsq(design[:half], true[:half], rcond=None)[0]
    held_out = true[half:]
    error = np.square(design[half:] @ weights - held_out).mean(axis=0)
    varies = np.ptp(held_out, axis=0) > 0
    return 1 - np.divide(error, held_out.var(axis=0), out=np.ones_like(error), where=varies)


def pair_columns(predicted: ArrayLike, true: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return each true column's predicted column (-1 for none) and their absolute correlation."""
    predicted, true = _tables(predicted, true)
    correlation = np.minimum(abs(_standardise(true).T @ _standardise(predicted)) / len(true), 1)
    columns = hungarian(correlation, maximize=True)
    return columns, np.where(columns >= 0, correlation[np.arange(len(columns)), columns], 0)


def _standardise(table: np.ndarray) -> np.ndarray:
    # The range, not the deviation, tells a constant: its mean need not round to its value.
    deviation = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), np.inf)
    return (table - table.mean(axis=0)) / deviation


def _tables(predicted: ArrayLike, true: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    predicted, true = np.asarray(predicted, np.float64), np.asarray(true, np.float64)
    for name, table in (("predicted", predicted), ("true", true)):
        if table.ndim != 2 or len(table) < 4 or table.shape[1] < 1:
            raise ValueError(f"{name} must be [N, d] with at least 4 rows, got {list(table.shape)}")
        bad = np.flatnonzero(~np.isfinite(table).all(axis=1))
        if len(bad):
            raise ValueError(f"{name} has a NaN or an infinity in row {bad[0]}")
    if len(predicted) != len(true):
        raise ValueError(f"predicted has {len(predicted)} rows but true has {len(true)}")
    return predicted, true
