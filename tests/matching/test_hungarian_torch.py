"""`hungarian` and `linear_sum_assignment` on tensors, eagerly and as an op."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from occrl import hungarian, linear_sum_assignment
from occrl.matching import matched_pairs


def distinct(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint16", "bool"],
)
def test_every_real_dtype(dtype, isa):
    cost = torch.eye(2).to(getattr(torch, dtype))
    assert torch.equal(hungarian(cost), torch.tensor([1, 0]))
    rows, cols = linear_sum_assignment(cost)
    assert isinstance(cols, np.ndarray)
    assert (rows.tolist(), cols.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize("shape", [(40, 4, 5), (3, 20, 37), (3, 100, 11)])
def test_bfloat16_equals_its_float32_values(shape, isa):
    cost = (distinct(*shape) - 0.5).bfloat16()
    assert torch.equal(hungarian(cost), hungarian(cost.float()))


def test_gradients_views_and_counts():
    leaf = distinct(4, 3, 30, 9).requires_grad_()
    cost = (2 * leaf).transpose(0, 1)[..., 1::2, :]
    counts = torch.tensor([0, 9, 4, 1], dtype=torch.int32)
    cols, rows = hungarian(cost, num_cols=counts, return_inverse=True)
    expected = hungarian(cost.detach().numpy(), num_cols=counts.tolist(), return_inverse=True)
    np.testing.assert_array_equal(cols.numpy(), expected[0], strict=True)
    np.testing.assert_array_equal(rows.numpy(), expected[1], strict=True)
    assert linear_sum_assignment(torch.eye(2, requires_grad=True))[1].tolist() == [1, 0]


def test_a_lazily_negated_view():
    cost = torch.complex(torch.zeros(2, 2), torch.eye(2)).conj().imag
    assert hungarian(cost).tolist() == linear_sum_assignment(cost)[1].tolist() == [0, 1]


def test_lists_and_pairs_stay_tensors():
    costs = [distinct(5, 2), distinct(3, 0), distinct(2, 4).half()]
    for cost, (rows, cols) in zip(costs, matched_pairs(hungarian(costs)), strict=True):
        expected = scipy.optimize.linear_sum_assignment(cost)
        assert torch.equal(torch.stack([rows, cols]), torch.from_numpy(np.stack(expected)))


def test_pairs_of_a_ragged_list_are_not_padded():
    """Padding would take 800 gigabytes."""
    cols = [torch.tensor([-1, 0])] * 20_000 + [torch.arange(5_000_000), torch.tensor([-1])]
    pairs = matched_pairs(cols)
    assert [side.tolist() for side in pairs[0] + pairs[-1]] == [[1], [0], [], []]
    assert torch.equal(pairs[-2][0], pairs[-2][1])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_pairs_of_one_tensor(dtype):
    rows, cols = matched_pairs(torch.tensor([2, 9, -1, 9, 0, 9], dtype=dtype)[::2])
    assert (rows.tolist(), cols.tolist(), cols.dtype) == ([0, 2], [2, 0], dtype)


def test_pairs_of_a_batch_of_tensors():
    cols = hungarian(distinct(2, 3, 5, 4), num_cols=[0, 4, 2])
    for ours, expected in zip(matched_pairs(cols), matched_pairs(cols.numpy()), strict=True):
        for pair, arrays in zip(ours, expected, strict=True):
            assert torch.equal(torch.stack(pair), torch.from_numpy(np.stack(arrays)))
    assert matched_pairs(cols[:, :0]) == [[], []]


@pytest.mark.parametrize(
    ("cost", "error", "text"),
    [
        (torch.ones(3), ValueError, "expected a matrix"),
        (torch.ones(2, 2, dtype=torch.complex64), TypeError, "Cannot cast"),
        (
            torch.nested.as_nested_tensor([torch.eye(2)], layout=torch.jagged),
            TypeError,
            "dense tensor",
        ),
        (torch.full((2, 2), torch.nan), ValueError, "invalid numeric entries"),
    ],
)
@pytest.mark.parametrize("solve", [hungarian, linear_sum_assignment])
def test_bad_tensors(solve, cost, error, text):
    with pytest.raises(error, match=text):
        solve(cost)


@pytest.mark.parametrize("counts", [None, torch.tensor([1, 0, 4])])
def test_opcheck(counts):
    import occrl.matching.ops  # noqa: F401

    arguments = (distinct(2, 3, 5, 4).mT, counts, None, True, False, 0.5, None)
    report = torch.library.opcheck(torch.ops.occrl.hungarian.default, arguments)
    assert set(report.values()) == {"SUCCESS"}


def test_a_compiled_call_can_be_the_very_first():
    program = """
import torch, occrl

def pick(cost, counts):
    cols = occrl.hungarian(cost * 2, num_cols=counts, on_invalid="avoid", cost_limit=1.5)
    ragged = occrl.hungarian([cost[0], cost[1, :2]])
    return cols + 1, occrl.hungarian(cost, num_rows=[1, 2, 3]), *ragged

compiled = torch.compile(pick, fullgraph=True, backend="aot_eager")
for rows in (4, 6, 7):
    arguments = torch.rand(3, rows, 5, requires_grad=True), torch.tensor([5, 0, 2])
    assert all(map(torch.equal, compiled(*arguments), pick(*arguments)))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_vmap_over_costs_counts_or_both():
    cost, counts = distinct(3, 2, 5, 4), torch.tensor([4, 0, 2])

    def solve(cost, counts):
        return torch.cat(hungarian(cost, num_cols=counts, return_inverse=True), -1)

    expected = solve(cost, counts[:, None])
    assert torch.equal(torch.vmap(solve)(cost, counts), expected)
    assert torch.equal(torch.vmap(solve, (2, 0))(cost.movedim(0, 2), counts), expected)
    assert torch.equal(torch.vmap(solve, (0, None))(cost, 3), solve(cost, 3))
    assert torch.equal(
        torch.vmap(solve, (None, 0))(cost[0], counts),
        solve(cost[0].expand_as(cost), counts[:, None]),
    )
    assert torch.equal(torch.vmap(torch.vmap(hungarian))(cost), hungarian(cost))


def test_tracing_records_the_op_and_not_its_result():
    graph = make_fx(lambda cost: hungarian(cost))(torch.eye(2))
    assert graph(-torch.eye(2)).tolist() == [0, 1]
    assert hungarian(torch.empty(7, 3, 2, device="meta")).shape == (7, 3)


@pytest.mark.parametrize("diverged", [False, True])
def test_the_detr_matcher_of_transformers(diverged, monkeypatch):
    from transformers.loss import loss_for_object_detection as detr

    torch.manual_seed(0)
    outputs = {"logits": torch.randn(6, 100, 12), "pred_boxes": torch.rand(6, 100, 4) * 0.5}
    if diverged:
        outputs["logits"][:, ::3] = torch.nan
    targets = [
        {"class_labels": torch.randint(11, (count,)), "boxes": torch.rand(count, 4) * 0.5}
        for count in (0, 1, 7, 20, 33, 50)
    ]
    matcher = detr.HungarianMatcher(class_cost=1, bbox_cost=5, giou_cost=2)
    monkeypatch.setattr(detr, "linear_sum_assignment", scipy.optimize.linear_sum_assignment)
    expected = matcher(outputs, targets)
    monkeypatch.setattr(detr, "linear_sum_assignment", linear_sum_assignment)
    for ours, theirs in zip(matcher(outputs, targets), expected, strict=True):
        assert torch.equal(torch.stack(ours), torch.stack(theirs))
