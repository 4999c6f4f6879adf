"""Double matching of tensors: eager, as torch ops, compiled and vmapped."""

import subprocess
import sys
from functools import partial

import pytest
import torch

import occrl.matching.ops  # noqa: F401
from occrl import double_matching, relaxed_double_matching

SOLVERS = [double_matching, partial(double_matching, method="lp"), relaxed_double_matching]
each_solver = pytest.mark.parametrize("solve", SOLVERS, ids=["exact", "lp", "relaxed"])
assert_same = partial(torch.testing.assert_close, rtol=0, atol=0)


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@each_solver
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32]
)
def test_tensors_give_what_arrays_give(solve, dtype):
    cost = (uniform(4, 6, 3, 5) * 6e4).to(dtype).permute(1, 2, 0, 3)
    real = torch.float64 if dtype in (torch.float64, torch.int32) else torch.float32
    expected = [torch.from_numpy(field) for field in solve(cost.to(real).numpy())]
    result = solve(cost.requires_grad_(dtype.is_floating_point))
    assert_same(list(result), expected)
    assert not any(field.requires_grad for field in result)


@each_solver
def test_errors_and_empty_batches(solve):
    with pytest.raises(ValueError, match=r"invalid numeric entries \(problem 0\)"):
        solve(torch.full((2, 2, 3, 3), torch.nan))
    with pytest.raises(ValueError, match="at most 32"):
        solve(torch.zeros(1, 33, 2))
    assert solve(torch.zeros(0, 2, 3, 3)).cost.shape == (0,)
    assert solve(torch.zeros(2, 0, 3, 3)).cost.tolist() == [0, 0]
    assert solve(torch.zeros(5, 2, 3, 3, device="meta")).cost.is_meta


@pytest.mark.parametrize("cost", [uniform(2, 3, 4, 5), uniform(5, 4, 3).double().permute(2, 1, 0)])
def test_opcheck(cost):
    torch.library.opcheck(torch.ops.occrl.double_matching, (cost, True, 100, False, None))
    torch.library.opcheck(torch.ops.occrl.relaxed_double_matching, (cost, True, 1))


@each_solver
def test_vmap(solve):
    cost = uniform(3, 2, 4, 6, 5).requires_grad_()
    result = torch.vmap(torch.vmap(solve, in_dims=2), in_dims=1)(cost)
    assert_same(result, solve(cost.permute(1, 3, 0, 2, 4)))
    assert not result.cost.requires_grad
    with pytest.raises(ValueError, match="expected costs of shape"):
        torch.vmap(solve)(uniform(2, 3, 3))


@each_solver
def test_compiles_whole_with_dynamic_shapes(solve):
    compiled = torch.compile(
        lambda c: solve(c * 2), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for cost in (uniform(6, 3, 4, 5).requires_grad_(), uniform(2, 7, 8, 9)):
        assert_same(compiled(cost), solve(cost * 2))


def test_a_compiled_call_may_be_the_first():
    script = """
import torch, occrl
solve = lambda cost: occrl.double_matching(cost).source
assert torch.compile(solve, fullgraph=True, backend="eager")(torch.ones(2, 3, 3)).tolist() == [0, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
