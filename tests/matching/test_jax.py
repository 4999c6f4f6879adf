"""`hungarian` for JAX gives what it gives for numpy.

JAX starts threads, and then warns at every fork. So these run in a process of their own.
"""

import subprocess
import sys
from functools import partial

import numpy as np

import occrl


def test_jax_gives_the_results_of_numpy():
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def main():
    import jax
    import jax.numpy as jnp
    import pytest

    from occrl.matching.jax import hungarian

    same = np.testing.assert_array_equal
    rng = np.random.default_rng(0)
    costs = rng.random((3, 2, 12, 5), np.float32)
    for options in [
        {},
        {"maximize": True, "cost_limit": 0.7},
        {"capacity": [1, 2, 3, 0, 4]},
        {"num_rows": np.array([4, 12]), "num_cols": 3},
    ]:
        solve, expected = partial(hungarian, **options), occrl.hungarian(costs, **options)
        for call in (solve, jax.jit(solve), jax.vmap(solve), jax.jit(jax.vmap(solve))):
            found = call(jnp.asarray(costs))
            assert isinstance(found, jax.Array)
            assert found.dtype == jnp.int32
            same(found, expected)

    def traced(cost, rows, limit, room):
        return hungarian(cost, num_rows=rows, cost_limit=limit, capacity=room)

    rows, limits, room = np.array([12, 3, 7]), np.float32([0.2, 0.5, 9]), rng.integers(0, 4, (3, 5))
    same(
        jax.jit(jax.vmap(traced, (None, 0, 0, 0)))(costs[0], rows, limits, room),
        [
            occrl.hungarian(costs[0], num_rows=n, cost_limit=x, capacity=c)
            for n, x, c in zip(rows, limits, room, strict=True)
        ],
    )

    half = jnp.asarray(costs[0], jnp.bfloat16)
    both = jax.jit(partial(hungarian, return_inverse=True))(half)
    for found, expected in zip(
        both, occrl.hungarian(np.float32(half), return_inverse=True), strict=True
    ):
        same(found, expected)

    for host in (np.ma.array([[0, 5], [5, 0]], mask=np.eye(2)), (1e9 + np.eye(2)).tolist()):
        same(hungarian(host), [1, 0])
        same(jax.jit(lambda n, host=host: hungarian(host, num_rows=n))(2), [1, 0])
    with pytest.raises(ValueError, match=r"capacity has shape \(2,\)"):
        hungarian(costs, capacity=jnp.ones(2))

    square = costs[0, 0, :5]
    gradient = jax.jit(jax.grad(lambda cost: cost[jnp.arange(5), hungarian(cost)].sum()))(square)
    same(gradient, np.eye(5)[occrl.hungarian(square)])

    square[0, 0] = np.nan
    with pytest.raises(ValueError, match="invalid numeric entries"):
        hungarian(square)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="invalid numeric entries"):
        jax.jit(hungarian)(square).block_until_ready()
    avoiding = {"on_invalid": "avoid"}
    same(jax.jit(partial(hungarian, **avoiding))(square), occrl.hungarian(square, **avoiding))

    jax.config.update("jax_enable_x64", True)
    fine = 1 + 1e-12 * rng.random((6, 6))
    found = jax.jit(hungarian)(fine)
    assert found.dtype == jnp.int64
    same(found, occrl.hungarian(fine))


if __name__ == "__main__":
    main()
