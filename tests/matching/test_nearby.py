"""`match_points` and `match_boxes` against the dense costs that they stand for."""

import numpy as np
import pytest
import torch
from families import iou_cost

from occrl.matching import match_boxes, match_points

pytestmark = pytest.mark.kernels
SIZES = [(1, 1), (3, 5), (6, 4), (16, 17), (100, 33), (300, 320)]


def squared_distances(a, b):
    return ((a[:, None].astype(float) - b) ** 2).sum(-1)


LAYOUTS = {
    "uniform": lambda rng, n, d: rng.integers(0, 2 + 3 * n ** (1 / d), (n, d)),
    "piles": lambda rng, n, d: rng.integers(0, 2, (n, 1)) * np.ones(d, int),
    "outliers": lambda rng, n, d: rng.integers(0, 9, (n, d)) << rng.integers(0, 16, (n, 1)),
    "axes": lambda rng, n, d: np.eye(d, dtype=int)[rng.integers(0, d, n)],
}


@pytest.mark.parametrize("dims", [1, 2, 3, 7, 90])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_points_on_a_grid_are_matched_exactly(layout, dims, assert_optimal):
    rng = np.random.default_rng(0)
    for sizes in SIZES:
        a, b = (LAYOUTS[layout](rng, n, dims) for n in sizes)
        cost = squared_distances(a, b)
        for distance in (0, 1, 5, 30):
            cols, rows = match_points(a, b, max_distance=distance, return_inverse=True)
            assert_optimal(cost, cols, distance**2)
            assert_optimal(cost.T, rows, distance**2)
        if layout != "outliers":
            assert_optimal(cost, match_points(a, b, max_distance=np.inf))


@pytest.mark.parametrize("min_iou", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("spread", [0, 1, 6])
def test_boxes_of_any_sizes(spread, min_iou, assert_optimal):
    rng = np.random.default_rng(1)

    def boxes(count):
        corners = rng.integers(0, 3 + 4 * count**0.5, (count, 2))
        sides = rng.integers(0, 8, (count, 2)) << rng.integers(0, spread + 1, (count, 1))
        return np.hstack([corners - sides, corners + sides]).astype(float)

    for n, m in SIZES:
        a, b = boxes(n), boxes(m)
        cost, cols = iou_cost(a, b), match_boxes(a, b, min_iou=min_iou)
        assert_optimal(cost, cols, 1 - min_iou, 1e-12)
        assert (cost[cols >= 0, cols[cols >= 0]] < 1).all()


def test_a_pair_at_the_limit_is_matched():
    assert match_points([[0, 0]], [[3, 4]], max_distance=5).tolist() == [0]
    assert match_points([[1, 2]], [[0, 0], [1, 2]], max_distance=0).tolist() == [1]
    assert match_boxes([[0, 0, 2, 1]], [[0, 0, 1, 1]], min_iou=0.5).tolist() == [0]
    assert match_boxes([[0.1, 0.2, 0.7, 0.9]], [[0.1, 0.2, 0.7, 0.9]], min_iou=1).tolist() == [0]


def test_lists_batches_and_tensors():
    rng = np.random.default_rng(2)
    a, b, distances = rng.random((3, 20, 2)), rng.random((3, 25, 2)), [0.05, 0.1, 0.3]
    expected = [match_points(*own, max_distance=d) for *own, d in zip(a, b, distances, strict=True)]
    assert len({(cols >= 0).sum() for cols in expected}) == 3
    tensors = torch.tensor(a, requires_grad=True), torch.tensor(b)
    for given in ((a, b), (list(a), list(b)), tensors, tuple(map(list, tensors))):
        cols, rows = match_points(*given, max_distance=distances, return_inverse=True, threads=2)
        assert isinstance(cols, list) == isinstance(given[0], list)
        assert type(cols[0]) is type(given[0][0])
        assert rows[0].shape == (25,)
        np.testing.assert_array_equal(np.array([*map(np.asarray, cols)]), expected)
    np.testing.assert_array_equal(match_points(a, b[1], max_distance=0.1)[1], expected[1])


@pytest.mark.parametrize("nothing", [[], np.empty(0), np.empty((0, 4)), torch.empty(0, 4)])
def test_a_frame_with_nothing_in_it(nothing):
    box = np.array([[0, 0, 1, 1]])
    assert match_boxes(box, nothing, min_iou=0.5).tolist() == [-1]
    cols, rows = match_points(nothing, box, max_distance=1, return_inverse=True)
    assert (cols.tolist(), rows.tolist()) == ([], [-1])
    assert match_boxes(nothing, nothing, min_iou=0.5).shape == (0,)
    assert [len(cols) for cols in match_boxes([box, nothing], [box, box], min_iou=0.5)] == [1, 0]


BOX = np.array([[0.0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("a", "b", "min_iou", "message"),
    [
        (BOX, [[0, 0, 1, 1], [5, 0, 2, 2]], 0.5, r"b\[1\] is inverted: \[5, 0, 2, 2\]"),
        ([[0, 3, 1, 1]], np.empty((0, 4)), 0.5, r"a\[0\] is inverted"),
        ([BOX, BOX * np.nan], [BOX, BOX], 0.5, r"a\[0\] .* not finite: .* \(problem 1\)"),
        (BOX, BOX + np.inf, 0.5, r"b\[0\] .* not finite"),
        (BOX, np.ma.masked_equal(BOX, 1), 0.5, r"b\[0\] .* not finite"),
        (BOX, np.ones((1, 5)), 0.5, r"expected boxes .* got \(1, 4\) and \(1, 5\)"),
        (BOX[0], BOX, 0.5, "expected boxes"),
        ([BOX], [BOX, BOX], 0.5, "a lists 1 problems, but b lists 2"),
        (np.ones((2, 1, 4)), np.ones((3, 1, 4)), 0.5, "do not broadcast"),
        ([BOX], BOX, 0.5, "both be lists of frames"),
        (BOX, BOX, None, "min_iou must be from 0 to 1, got None"),
        (BOX, BOX, 30, "min_iou must be from 0 to 1, got 30"),
        (BOX, BOX, np.nan, "min_iou must be from 0 to 1"),
        (BOX, BOX, [0.1, 0.2], r"min_iou has shape \(2,\)"),
    ],
)
def test_bad_boxes(a, b, min_iou, message):
    with pytest.raises(ValueError, match=message):
        match_boxes(a, b, min_iou=min_iou)


def test_bad_points():
    with pytest.raises(ValueError, match="max_distance must be at least 0, got -1"):
        match_points(BOX, BOX, max_distance=-1)
    with pytest.raises(ValueError, match=r"expected points .* got \(1, 4\) and \(1, 2\)"):
        match_points(BOX, BOX[:, :2], max_distance=1)


def test_points_at_the_ends_of_the_range():
    points = np.array([[1e308, 0], [-1e308, 0], [0, 1e-320]] * 9) + np.arange(27)[:, None] * [0, 9]
    assert match_points(points, points, max_distance=1).tolist() == list(range(27))
    assert match_points(points, points, max_distance=1e200).tolist() == list(range(27))


def test_many_points_need_no_matrix():
    """It would take 720 gigabytes."""
    rng = np.random.default_rng(3)
    grid = np.stack(np.divmod(np.arange(300_000), 500), axis=1)
    order = rng.permutation(len(grid))
    moved = grid[order] + rng.uniform(-0.3, 0.3, grid.shape)
    np.testing.assert_array_equal(match_points(moved, grid, max_distance=1.2), order)


def test_a_pile_too_large_to_list_is_refused():
    with pytest.raises(ValueError, match="too many pairs are within the limit"):
        match_points(np.zeros((100_000, 2)), np.zeros((100_000, 2)), max_distance=1)


@pytest.mark.parametrize("dims", [0, 1, 2, 3, 17, 5000])
def test_whole_clouds_are_matched_exactly(isa, dims, assert_optimal):
    rng = np.random.default_rng(dims)
    for n, m in [(1, 1), (5, 6), (6, 3), (33, 33), (21, 70), (70, 21)]:
        a, b = rng.integers(-9, 9, (n, dims)), rng.integers(-9, 9, (m, dims))
        cost = ((a[:, None] - b) ** 2).sum(-1)
        cols, rows = match_points(a + 10**9, b + 10**9, return_inverse=True)
        assert_optimal(cost, cols)
        assert_optimal(cost.T, rows)
        assert_optimal(cost, match_points(np.float32(a.T).T, np.float16(b)))


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**1000])
def test_whole_clouds_whose_squares_leave_the_range_of_float64(isa, scale):
    a, b = np.random.default_rng(0).normal(size=(2, 20, 3))
    assert match_points(scale * a, scale * b).tolist() == match_points(a, b).tolist()


def test_whole_clouds_in_batches_and_tensors():
    a = torch.randn(2, 3, 40, 3, requires_grad=True)
    order = torch.randperm(40)
    found = match_points(a[..., order, :], a + 5)
    assert torch.equal(found, order.expand(2, 3, 40))
    assert match_points(np.ones((3, 2)), []).tolist() == [-1] * 3
    with pytest.raises(ValueError, match="give a max_distance"):
        match_points(*np.zeros((2, 30_000, 1)))
    with pytest.raises(ValueError, match=r"b\[1\] has a coordinate that is not finite"):
        match_points([[0.0]], [[1], [np.inf]])


def test_a_bad_box_or_point_can_be_left_out():
    good, other, inverted = [0, 0, 4, 4], [9, 9, 12, 12], [4, 4, 0, 0]
    a, b = np.array([inverted, good, other]), np.array([other, [np.nan] * 4, good])
    options = {"on_invalid": "avoid", "return_inverse": True}
    cols, rows = match_boxes(a, b, min_iou=0.5, **options)
    assert (cols.tolist(), rows.tolist()) == ([-1, 2, 0], [2, -1, 1])
    cols, _ = match_boxes([a[1:], a[:1]], [b[2:], b[1:2]], min_iou=[0.5, 0.1], **options)
    assert [each.tolist() for each in cols] == [[0, -1], [-1]]
    for limit in (None, 1):
        assert match_points(b, a[1:], max_distance=limit, on_invalid="avoid").tolist() == [1, -1, 0]
    with pytest.raises(ValueError, match="on_invalid must be"):
        match_points(a, a, on_invalid="skip")
