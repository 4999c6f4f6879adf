"""The CUDA kernels against the CPU's, in what tests of numpy input do not reach."""

from collections import defaultdict
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

from occrl import double_matching, hungarian, relaxed_double_matching
from occrl.matching import _cuda, match_offsets
from occrl.matching._backend import core
from occrl.matching.assignment import _cuda_hungarian

# Both sides of each change of group, of threads in a block, and of where the state is kept.
WIDTHS = [8, 9, 32, 33, 128, 129, 257, 2048, 2049]
each_double_solver = pytest.mark.parametrize(
    "solve",
    [double_matching, partial(double_matching, method="lp"), relaxed_double_matching],
    ids=["exact", "lp", "relaxed"],
)


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def paid(cost, cols):
    """For each problem: how many rows are matched, and their total."""
    cost, cols = cost.cpu().double().numpy(), np.asarray(torch.as_tensor(cols).cpu())
    ordered = np.sort(cols)
    assert ((np.diff(ordered) > 0) | (ordered[..., 1:] < 0)).all(), "a column is used twice"
    chosen = np.take_along_axis(cost, cols[..., None], -1)[..., 0]
    return (cols >= 0).sum(-1), np.where(cols >= 0, chosen, 0).sum(-1)


def assert_as_on_cpu(cost, **options):
    cols, rows = hungarian(cost, return_inverse=True, **options)
    assert cols.device == rows.device == cost.device
    expected = paid(cost, hungarian(cost.cpu().double().numpy(), **options))
    np.testing.assert_array_equal(paid(cost, cols), expected)
    np.testing.assert_array_equal(paid(cost.mT, rows), expected)


def contended(count, rows, cols):
    """Whole numbers, with all rows after the same few columns, so that paths are long."""
    prices = (uniform(count, 1, cols) * 40 * cols / rows).floor()
    return prices * (1 + torch.arange(rows) % 3)[:, None] + (uniform(count, rows, cols) * 9).floor()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", WIDTHS)
def test_every_group(width, dtype, device):
    cost = contended(7 if width < 200 else 1, min(width, 12), width).to(device, dtype)
    assert_as_on_cpu(cost)
    assert_as_on_cpu(cost.mT.contiguous(), maximize=True)
    assert_as_on_cpu(cost, cost_limit=200.5)
    sparse = torch.where(cost < 150, cost, torch.nan)
    assert_as_on_cpu(sparse, on_invalid="avoid")
    huge = sparse.nan_to_num(torch.finfo(dtype).max)
    small = huge.clamp(max=1e6)
    np.testing.assert_array_equal(paid(small, hungarian(huge)), paid(small, hungarian(small)))


def test_a_square_problem_in_a_block(device):
    assert_as_on_cpu((uniform(1, 140, 140) * 1000).floor().float().to(device))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "int32", "bool"])
@pytest.mark.parametrize("shape", [(9, 4, 5), (2, 40, 20), (2, 5, 150)])
def test_narrow_dtypes(shape, dtype, device):
    cost = ((uniform(*shape) - 0.5) * 20).round().to(getattr(torch, dtype))
    assert_as_on_cpu(cost.to(device))
    assert_as_on_cpu(cost.to(device), cost_limit=-7.5)


def test_views_are_read_in_place(device):
    base = (uniform(3, 4, 14, 40) * 1000).floor().float().to(device)
    for view in [
        base[..., ::2, 1::3],
        base[:, 1:, :5, 3:].mT,
        base.permute(2, 3, 0, 1),
        base[0, 0].expand(2, 3, -1, -1),
        base[..., :1].expand(-1, -1, -1, 6),
        torch.complex(base, base).conj().imag,
    ]:
        assert_as_on_cpu(view)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8])
def test_counts_on_the_device(dtype, device):
    cost = uniform(3, 4, 150, 6).to(device)
    num_rows = torch.tensor([[150], [4], [0]], dtype=dtype)
    num_cols = torch.tensor([0, 9, 3, 9, 6, 9, 1, 9], dtype=dtype)
    expected = hungarian(cost.cpu().numpy(), num_rows=num_rows, num_cols=num_cols[::2])
    counts = {"num_rows": num_rows.to(device), "num_cols": num_cols.to(device)[::2]}
    np.testing.assert_array_equal(hungarian(cost, **counts).cpu(), expected)
    with pytest.raises(ValueError, match=r"num_cols is 9, outside 0 to 6 \(problem 0, 1\)"):
        hungarian(cost, num_cols=num_cols.to(device)[:4])
    with pytest.raises(TypeError, match="num_rows must hold integers"):
        hungarian(cost, num_rows=num_rows.to(device).float())


def test_more_counts_and_matrices_than_one_upload_holds(device):
    cost, counts = uniform(1100, 3, 4), np.random.default_rng(0).integers(0, 5, 1100)
    expected = hungarian(cost.numpy(), num_cols=counts)
    cost = cost.to(device)
    np.testing.assert_array_equal(hungarian(cost, num_cols=counts).cpu(), expected)
    matrices = [matrix[:, :count] for matrix, count in zip(cost, counts, strict=True)]
    np.testing.assert_array_equal(torch.stack(hungarian(matrices)).cpu(), expected)


@pytest.mark.parametrize("last", [torch.float32, torch.float64, torch.int16])
def test_a_list_of_mixed_shapes_and_dtypes(last, device):
    kinds = [((150, 3), torch.float16), ((0, 2), torch.float32), ((4, 9), torch.bfloat16)]
    costs = [(uniform(*s) * 200).floor().to(device, d) for s, d in [*kinds, ((5, 5), last)]]
    cols, rows = hungarian(costs, return_inverse=True)
    for cost, own_cols, own_rows in zip(costs, cols, rows, strict=True):
        assert torch.equal(own_cols, hungarian(cost))
        assert torch.equal(own_rows, hungarian(cost, return_inverse=True)[1])


def test_offsets_beyond_32_bits(device):
    """Untouched pages take no memory on the host."""
    cost = torch.empty(513, 2048, 2048, dtype=torch.float16, device=device)[::256]
    cost[:, :2, :2] = torch.eye(2)
    cost[2, :2, :2] *= -1
    cols = hungarian(cost, num_rows=2, num_cols=2, on_invalid="avoid")
    assert cols[:, :2].tolist() == [[1, 0], [1, 0], [0, 1]]


def test_the_op_reaches_the_kernels(device):
    cost = uniform(3, 2, 5, 4).to(device)
    assert torch.equal(torch.vmap(hungarian)(cost), hungarian(cost))


@pytest.mark.parametrize(
    ("shape", "on_invalid", "on_device"),
    [
        ((1, 256, 256), "raise", False),
        ((1, 256, 256), "avoid", True),
        ((5, 256, 256), "raise", True),
        ((1, 255, 9000), "raise", True),
        ((1, 4097, 4097), "avoid", False),
        ((1, 2, 2**20 + 1), "avoid", False),
    ],
)
def test_which_problems_go_to_the_cpu(shape, on_invalid, on_device, emulate, monkeypatch):
    emulate(None)
    monkeypatch.setattr(_cuda_hungarian, "solve", lambda *_: ["on the device"])
    result = hungarian(torch.ones(()).expand(shape), num_rows=1, on_invalid=on_invalid)
    assert isinstance(result, str) == on_device


@each_double_solver
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int16"])
def test_double_matching_of_any_dtype_and_strides(solve, dtype, device):
    cost = (uniform(5, 2, 6, 3, 8) * 250).to(device, getattr(torch, dtype))
    cost = cost.permute(1, 2, 3, 0, 4)[:, ::2, ..., 1::2]
    result = solve(cost)
    assert {field.device for field in result} == {cost.device}
    assert result.cost.dtype == (torch.float64 if dtype in ("float64", "int16") else torch.float32)
    expected = solve(cost.cpu().double().numpy())
    np.testing.assert_allclose(result[-1].cpu(), expected[-1], rtol=1e-6)


@each_double_solver
@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 0, 0, 4), (0, 0, 0)])
def test_empty_double_matchings(solve, shape, device):
    fields = solve(torch.zeros(shape, dtype=torch.float64, device=device))
    for field, expected in zip(fields, solve(np.zeros(shape)), strict=True):
        np.testing.assert_array_equal(field.cpu().numpy(), expected, strict=True)


@each_double_solver
@pytest.mark.parametrize("group", ["warp", "block"])
@pytest.mark.parametrize(
    ("cells", "value", "text"),
    [
        (np.s_[-1, -1, -1], np.nan, "invalid numeric entries"),
        (np.s_[0, 0, 0], -np.inf, "invalid numeric entries"),
        (np.s_[1], np.inf, "infeasible"),
        (np.s_[:, 1:], np.inf, "infeasible"),
    ],
)
def test_bad_double_matchings_are_named_or_marked(solve, group, cells, value, text, device):
    large = (3, 9, 9) if solve is double_matching else (3, 32, 32)
    cost = uniform(3, *((2, 3, 3) if group == "warp" else large))
    cost[1][cells], cost[2] = value, np.nan
    with pytest.raises(ValueError, match=rf"{text} \(problem 1\)"):
        solve(cost.to(device))
    fields = solve(cost.to(device), on_invalid="avoid")
    for field, expected in zip(fields, solve(cost.numpy(), on_invalid="avoid"), strict=True):
        np.testing.assert_array_equal(field[1:].cpu(), expected[1:])
    assert fields.cost[0].isfinite()


def test_rounding_is_about_as_good_as_on_the_cpu(device):
    cost = uniform(60, 7, 7, 7)
    optimum = double_matching(cost.numpy()).cost
    on_cpu = double_matching(cost.numpy(), method="lp").cost - optimum
    on_device = double_matching(cost.to(device), method="lp").cost.cpu().numpy() - optimum
    assert 0 < on_device.mean() < 1.25 * on_cpu.mean()


def test_a_search_that_runs_out_is_left_to_the_cpu(device):
    """Cells whose indices sum to a multiple of an even size: an LP solution, but no matching."""
    cost = torch.tensor(np.where(np.indices((6, 6, 6)).sum(0) % 6, np.inf, 1), device=device)
    with pytest.raises(ValueError, match="infeasible"):
        double_matching(cost, method="lp")
    with pytest.raises(RuntimeError, match="max_nodes=2"):
        double_matching(cost, method="lp", max_nodes=2)
    assert double_matching(cost, method="lp", max_nodes=2, on_invalid="avoid").cost == np.inf


@pytest.mark.parametrize(("slots", "on_device"), [(10, True), (11, False)])
def test_which_exact_matchings_go_to_the_cpu(slots, on_device, device, monkeypatch):
    cost = uniform(2, 3, slots)
    expected = double_matching(cost.numpy()).target.tolist()
    monkeypatch.setattr(core.CudaKernels if not on_device else core, "double_matching", None)
    assert double_matching(cost.to(device)).target.tolist() == expected


@pytest.mark.parametrize("method", ["hungarian", "lp", "exact"])
def test_match_offsets(method, device):
    before, offsets = uniform(2, 6, 4, 2).to(device)
    match = match_offsets(before, before + offsets, offsets[:, [2, 0]], method=method)
    assert match.source.tolist() == match.target.tolist() == [[2, 0]] * 6


def test_a_failure_word_is_reused_until_it_is_written(device, monkeypatch):
    good = torch.eye(2, device=device)
    bad, made, full = good * torch.nan, [], torch.full
    monkeypatch.setattr(_cuda, "_idle_words", defaultdict(list))
    monkeypatch.setattr(torch, "full", lambda *a, **k: made.append(a) or full(*a, **k))
    for words in (1, 2):
        assert hungarian(good).tolist() == hungarian(good).tolist() == [1, 0]
        with pytest.raises(ValueError, match="invalid numeric entries"):
            hungarian(bad)
        assert len(made) == words


def test_calls_that_overlap_have_their_own_failure_words(emulator, emulate):
    emulate(emulator)
    queue, words = _cuda.Queue(emulator, torch.eye(2), 0), []
    hungarian(torch.eye(2))

    def inner(_, word):
        words.append(word)

    queue.run(lambda _, word: (words.append(word), queue.run(inner, avoid=False)), avoid=False)
    assert len(set(words)) == 2


@pytest.mark.parametrize("is_current", [True, False])
def test_the_device_is_switched_only_if_it_is_not_current(is_current, emulator, monkeypatch):
    switches = []

    @contextmanager
    def switch(index):
        switches.append(index)
        yield

    monkeypatch.setattr(torch.cuda, "device", switch)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1 if is_current else 0)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(_cuda, "unsupported_reason", lambda _: "")
    monkeypatch.setattr(core, "cuda", emulator)
    assert hungarian(torch.eye(2)).tolist() == [1, 0]
    assert switches == ([] if is_current else [-1])


def test_a_build_without_cuda_says_so_once(monkeypatch):
    class OnGpu:
        is_cuda = True

        def get_device(self):
            return 70

    monkeypatch.setattr(core, "cuda", None)
    assert _cuda.queue_for(OnGpu(), avoid=True) is None
    with pytest.warns(RuntimeWarning, match="GPU 70 .* built without CUDA"):
        assert _cuda.queue_for(OnGpu(), avoid=False) is None
    assert _cuda.queue_for(OnGpu(), avoid=False) is None
