"""Rectangles whose costs the CUDA kernel stages in shared memory."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from occrl import hungarian
from occrl.detection import DetrMatcher


def apart(count, rows, cols):
    """Row i is cheapest in column i, so nothing is searched."""
    return (2 - torch.eye(rows, cols)).expand(count, -1, -1)


@pytest.fixture
def steps_of(emulator, emulate):
    def count(call, *arguments):
        before = emulator.steps_taken()
        return call(*arguments), emulator.steps_taken() - before

    emulate(emulator)
    return count


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "dtype", "staged"),
    [
        ((1, 8, 128), torch.float32, False),
        ((1, 8, 129), torch.float32, True),
        ((1, 8, 1024), torch.float32, True),
        ((1, 8, 1025), torch.float32, False),
        ((1, 65, 130), torch.float32, True),
        ((1, 66, 130), torch.float32, False),
        # The emulated GPU has 227 KB for a block, and two multiprocessors.
        ((1, 52, 1024), torch.float32, True),
        ((1, 53, 1024), torch.float32, False),
        ((8, 8, 129), torch.float32, True),
        ((9, 8, 129), torch.float32, False),
        ((1, 129, 8), torch.bfloat16, True),
        ((1, 129, 8), torch.float64, False),
    ],
    ids=str,
)
def test_which_batches_are_staged(shape, dtype, staged, steps_of):
    """Only staged rows claim their columns in fewer steps than there are rows."""
    count, short = shape[0], min(shape[1:])
    cols, steps = steps_of(hungarian, apart(*shape).to(dtype).contiguous())
    assert cols[:, :short].tolist() == [list(range(short))] * count
    assert (steps < count * short) == staged


@pytest.mark.kernels
def test_a_detector_s_costs_are_staged(steps_of):
    boxes = 0.05 + 0.6 * torch.rand(1, 300, 4, generator=torch.Generator().manual_seed(0))
    targets = torch.zeros(1, 20, dtype=torch.int64), boxes[:, :20], [20]
    matched, steps = steps_of(DetrMatcher().padded, torch.zeros(1, 300, 2), boxes, *targets)
    assert matched[0].tolist() == [*range(20)] + [-1] * 280
    assert steps < 20


def hard_costs(kind, rows, cols):
    """Whole numbers, so that totals are exact."""
    rng = np.random.default_rng(0)
    cost = rng.integers(0, 4 * cols if kind == "some ties" else 10**4, (rows, cols)).astype("f4")
    if kind == "all ties":
        cost %= 3
    elif kind == "crowded":
        cost = cost % 40 + rng.integers(0, 9 * cols, cols).astype("f4")
    elif kind == "contested":
        cost[:5, 2:] = cost[-1] = np.nan
    elif kind == "huge":
        cost[:3, 2:] = 2.0**40
    return cost


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        *((kind, (14, 131)) for kind in ["some ties", "all ties", "contested", "huge"]),
        ("some ties", (20, 515)),
        ("crowded", (65, 130)),
    ],
    ids=str,
)
def test_staging_changes_no_result(kind, shape, device):
    """A list with a side over 1,024 is read in place."""
    cost = hard_costs(kind, *shape)
    wide, long = torch.from_numpy(cost).to(device), torch.empty(1025, 0, device=device)
    for given, options in [
        (wide, {}),
        (-wide.T.contiguous(), {"maximize": True, "cost_limit": -60}),
    ]:
        in_place = hungarian([given, long], on_invalid="avoid", **options)[0]
        assert torch.equal(hungarian(given, on_invalid="avoid", **options), in_place)
    cols = hungarian(wide, on_invalid="avoid").cpu().numpy()
    best = cost[linear_sum_assignment(np.nan_to_num(cost, nan=1e7))].astype(float)
    paid = cost[cols >= 0, cols[cols >= 0]].astype(float)
    assert (len(set(cols[cols >= 0])), paid.sum()) == (np.isfinite(best).sum(), np.nansum(best))


def test_a_block_stages_problems_of_any_shape_in_turn(device):
    """Counts make them tall, square, wide or empty. The padding is never read."""
    rows, cols = [140, 9, 3, 0, 131, 1, 12, 140], [12, 9, 12, 5, 1, 1, 11, 11]
    cost = torch.rand(8, 140, 12, generator=torch.Generator().manual_seed(0))
    for problem, n, m in zip(cost, rows, cols, strict=True):
        problem[n:] = problem[:, m:] = torch.nan
    options = {"num_rows": rows, "num_cols": cols, "return_inverse": True}
    for ours, expected in zip(
        hungarian(cost.to(device), **options), hungarian(cost.numpy(), **options), strict=True
    ):
        np.testing.assert_array_equal(ours.cpu(), expected)


@pytest.mark.parametrize(
    ("value", "text"), [(torch.nan, "invalid numeric"), (torch.inf, "infeasible")]
)
def test_a_bad_staged_problem_is_named(value, text, device):
    cost = apart(2, 3, 129).contiguous()
    cost[1, 2] = value
    with pytest.raises(ValueError, match=rf"{text}.* \(problem 1\)"):
        hungarian(cost.to(device))
