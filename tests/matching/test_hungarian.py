"""The contract of `hungarian` and `matched_pairs` for numpy input."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from occrl import hungarian
from occrl.matching import matched_pairs

pytestmark = pytest.mark.usefixtures("backend")
V = np.finfo(np.float32).max


def distinct(*shape):
    """Costs with one optimum."""
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(
    ("cost", "options", "expected"),
    [
        ([[nan, 1], [2, 3]], {"on_invalid": "avoid"}, [1, 0]),
        ([[inf, inf], [inf, inf]], {"on_invalid": "avoid"}, [-1, -1]),
        ([[5, inf], [3, inf]], {"on_invalid": "avoid"}, [-1, 0]),
        (np.float32([[V, 6], [V, 4]]), {}, [0, 1]),
        (np.float16([[6e4, 5e4], [5e4, 6e4]]), {}, [1, 0]),
        ([[inf, 5, 2], [3, inf, 1]], {}, [2, 0]),
        ([[-inf, 5, 2], [3, -inf, 1]], {"maximize": True}, [1, 0]),
        (np.ones((8, 8)), {}, range(8)),
        ([[0.1, 0.4], [0.4, 9]], {"cost_limit": 0.5}, [0, -1]),
        ([[0.9, 0.6], [0.6, 0]], {"cost_limit": 0.5, "maximize": True}, [0, -1]),
        ([[3, inf], [5, inf]], {"cost_limit": 10}, [0, -1]),
    ],
)
def test_known_results_alone_and_in_a_batch(cost, options, expected):
    assert hungarian(cost, **options).tolist() == list(expected)
    assert hungarian(np.stack([cost] * 40), **options).tolist() == [list(expected)] * 40


def test_a_huge_column_leaves_the_small_costs_optimal():
    cost = np.float32([[1e9, 2, 1], [1e9, 1, 6], [1e9, 8, 3], [1e9, 7, 6]])
    rows, cols = matched_pairs(hungarian(cost))
    assert sorted(cost[rows, cols]) == [1, 1, 1e9]


@pytest.mark.parametrize("side", [2, 20, 100])
@pytest.mark.parametrize(
    ("bad", "options"),
    [(nan, {}), (-inf, {}), (inf, {"maximize": True}), (nan, {"cost_limit": 0.5})],
)
def test_an_invalid_entry_is_found_wherever_it_is(bad, options, side):
    for cell in [(0, 0), (-1, -1), (0, -1), (side // 2, 1)]:
        for cols in (side, side + 1):
            cost = distinct(40, side, cols).astype(np.float32)
            cost[(33, *cell)] = bad
            with pytest.raises(ValueError, match=r"invalid numeric entries \(problem 33\)"):
                hungarian(cost, **options)


def test_errors_name_the_first_bad_problem():
    with pytest.raises(ValueError, match=r"^matrix contains invalid numeric entries \(problem 1\)"):
        hungarian([[[1, 2], [2, 1]], [[nan, 1], [2, 3]]])
    with pytest.raises(ValueError, match=r"^cost matrix is infeasible$"):
        hungarian([[3, inf], [5, inf]])
    with pytest.raises(ValueError, match=r"infeasible \(problem 1\)"):
        hungarian([np.eye(3), np.full((1, 2), inf)])
    cost = distinct(50, 400, 3, 3)
    cost[20, 7, 0], cost[21:] = inf, nan
    for threads in (1, 4):
        with pytest.raises(ValueError, match=r"infeasible \(problem 20, 7\)"):
            hungarian(cost, threads=threads)


@pytest.mark.parametrize(
    ("cost", "options", "error", "text"),
    [
        ([1, 2], {}, ValueError, "expected a matrix"),
        ([np.eye(2), np.ones(2)], {}, ValueError, r"got a 1 array \(problem 1\)"),
        ([["a"]], {}, TypeError, "Cannot cast array data"),
        ([[1j]], {}, TypeError, "Cannot cast array data"),
        ([[1]], {"on_invalid": "skip"}, ValueError, "on_invalid must be"),
        ([[1]], {"threads": 0}, ValueError, "threads must be"),
        ([[1]], {"cost_limit": nan}, ValueError, "cost_limit is NaN"),
        ([[[1]]], {"num_rows": [0.5]}, TypeError, "num_rows must hold integers"),
        ([[[1]]], {"num_cols": [1, 1]}, ValueError, r"num_cols has shape \(2,\)"),
        ([[[1]]] * 2, {"num_cols": [1, 2]}, ValueError, r"num_cols is 2, .* 1 \(problem 1\)"),
        ([[[1]]] * 2, {"num_rows": -1}, ValueError, "num_rows is -1"),
        (np.broadcast_to(0, (1, 2**29)), {}, ValueError, "at most 2\\*\\*28"),
    ],
)
def test_bad_arguments(cost, options, error, text):
    with pytest.raises(error, match=text):
        hungarian(cost, **options)


@pytest.mark.parametrize("shape", [(1, 0, 3), (2, 300, 0), (0, 4, 4), (40, 0, 0), (3, 0, 2, 2)])
def test_empty_shapes(shape):
    cols, rows = hungarian(np.zeros(shape), return_inverse=True)
    assert_array_equal(cols, np.full(shape[:-1], -1), strict=True)
    assert_array_equal(rows, np.full((*shape[:-2], shape[-1]), -1), strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdg", ">f4", ">f8", ">i2"])
@pytest.mark.parametrize("shape", [(40, 4, 5), (2, 30, 21), (2, 70, 90)])
def test_every_real_dtype(shape, dtype):
    values = (distinct(*shape) * 200 - (0 if np.dtype(dtype).kind == "u" else 100)).astype(int)
    cost = (values > 0 if dtype == "?" else values).astype(dtype)
    for maximize in (False, True):
        ours, wide = (hungarian(c, maximize=maximize) for c in (cost, cost.astype(float)))
        for problem, a, b in zip(cost.astype(float), ours, wide, strict=True):
            assert problem[matched_pairs(a)].sum() == problem[matched_pairs(b)].sum()


def test_every_half_precision_value_is_read_in_order():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ordered = np.unique(values[np.isfinite(values)])
    neighbours = np.stack([ordered[1:], ordered[:-1]], -1)[:, None]
    assert (hungarian(neighbours) == 1).all()
    assert (hungarian(neighbours[..., ::-1]) == 0).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("side", [4, 19, 70])
def test_views_give_the_result_of_their_copies_and_are_not_changed(side, dtype):
    base = distinct(6, 7, 2 * side, 2 * side + 3).astype(dtype)
    base.flags.writeable = False
    unaligned = np.frombuffer(b"x" + base.tobytes(), dtype, offset=1).reshape(base.shape)
    for view in [
        base[..., ::2, ::2],
        base[::-1, :, ::-2, side::-1],
        base[:, 1:, :side, 1 : side + 1],
        base[..., :3].swapaxes(0, 1),
        base[..., :side, :side].swapaxes(2, 3),
        base.transpose(2, 3, 0, 1),
        np.broadcast_to(base[0, 0, :side, :side], (5, 8, side, side)),
        unaligned,
    ]:
        assert_array_equal(hungarian(view), hungarian(np.ascontiguousarray(view)))


@pytest.mark.parametrize("limit", [None, -1.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [512, 1000, 1024])
def test_copies_whose_rows_fill_whole_pages(isa, assert_optimal, rows, dtype, limit):
    cost = np.random.default_rng(0).integers(-999, 999, (rows, 40)).astype(dtype)
    assert_optimal(cost, hungarian(cost, cost_limit=limit), limit, 0)


@pytest.mark.parametrize("shape", [(6, 4, 300, 20), (6, 4, 5, 5), (2, 4, 70, 80)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_broadcast_and_padding_is_ignored(shape, dtype):
    cost = distinct(*shape).astype(dtype)
    num_cols = [0, 3, shape[-1], shape[-1] - 1]
    num_rows = np.random.default_rng(1).integers(0, shape[2] + 1, (shape[0], 1))
    for i, j in np.ndindex(shape[:2]):
        cost[i, j, num_rows[i, 0] :] = cost[i, j, :, num_cols[j] :] = nan
    cols, rows = hungarian(cost, num_rows=num_rows, num_cols=num_cols, return_inverse=True)
    for i, j in np.ndindex(shape[:2]):
        n, m = num_rows[i, 0], num_cols[j]
        own_cols, own_rows = hungarian(cost[i, j, :n, :m].copy(), return_inverse=True)
        assert cols[i, j].tolist() == [*own_cols, *[-1] * (shape[2] - n)]
        assert rows[i, j].tolist() == [*own_rows, *[-1] * (shape[3] - m)]


def test_padding_costs_no_work():
    """Reading this padding, or making room for it, would take terabytes."""
    cost = np.broadcast_to(np.float32(1), (2, 1_000_000, 1_000_000))
    cols = hungarian(cost, num_rows=[450, 3], num_cols=[5, 450])
    assert [len(rows) for rows, _ in matched_pairs(cols)] == [5, 3]


def test_avoid_clamps_counts():
    cols = hungarian(np.ones((2, 2, 2)), num_cols=[-1, 9], on_invalid="avoid")
    assert cols.tolist() == [[-1, -1], [0, 1]]


def test_offsets_beyond_32_bits():
    """Untouched pages of the array take no memory."""
    cost = np.zeros((3, 2**15, 2**16 + 8), np.uint8)
    cost[2, :2, :2] = [[5, 1], [1, 5]]
    assert hungarian(cost, num_rows=2, num_cols=2)[:, :2].tolist() == [[0, 1], [0, 1], [1, 0]]
    assert hungarian(cost.reshape(-1, cost.shape[-1])[:: 2**16, :2]).tolist() == [0, 1]


def test_a_list_of_matrices_gives_a_list():
    costs = [distinct(3, 5), distinct(40, 2).astype(np.float32), np.zeros((2, 0)), distinct(9, 9).T]
    cols, rows = hungarian(costs, return_inverse=True)
    assert isinstance(cols, list)
    for cost, own_cols, own_rows in zip(costs, cols, rows, strict=True):
        assert_array_equal(own_cols, hungarian(cost), strict=True)
        assert_array_equal(own_rows, hungarian(cost.T), strict=True)
    assert hungarian([]) == []
    assert hungarian(list(distinct(3, 3))).shape == (3,)


@pytest.mark.parametrize("shape", [(40, 3, 6), (40, 6, 3), (3, 50, 20)])
def test_the_inverse_mirrors_the_columns(shape):
    cols, rows = hungarian(distinct(*shape), cost_limit=0.1, return_inverse=True)
    for (i, j), (j_again, i_again) in zip(matched_pairs(cols), matched_pairs(rows), strict=True):
        assert set(zip(i, j, strict=True)) == set(zip(i_again, j_again, strict=True))


def test_matched_pairs_follows_the_batch_structure():
    def plain(pair):
        return [side.tolist() for side in pair]

    assert plain(matched_pairs([2, -1, 0])) == [[0, 2], [2, 0]]
    nested = matched_pairs(np.array([[[1, -1], [-1, -1]], [[0, 1], [-1, 3]]]))
    assert [[plain(pair) for pair in layer] for layer in nested] == [
        [[[0], [1]], [[], []]],
        [[[0, 1], [0, 1]], [[1], [3]]],
    ]
    assert [plain(p) for p in matched_pairs([np.array([-1, 0]), np.array([4])])] == [
        [[1], [0]],
        [[0], [4]],
    ]
    with pytest.raises(ValueError, match="expected integer columns"):
        matched_pairs(np.eye(2))
