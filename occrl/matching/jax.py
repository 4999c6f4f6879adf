"""`hungarian` for JAX, under `jit`, `vmap` and `grad`. It needs the extra `jax`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._arrays import is_sparse, real_array
from .assignment._hungarian import hungarian as _hungarian
from .assignment._hungarian_host import check_rank

__all__ = ["hungarian"]


def hungarian(
    cost: Any,
    *,
    maximize: bool = False,
    num_rows: Any = None,
    num_cols: Any = None,
    cost_limit: Any = None,
    capacity: Any = None,
    on_invalid: str = "raise",
    return_inverse: bool = False,
    threads: int | None = None,
) -> Any:
    """Solves a batch of assignment problems, [..., n, m], as `matching.hungarian` does.

    The counts, the limit and the capacity may be traced, and the other arguments must be static.
    The solver runs on the host, and `vmap` gives it the whole batch in one call. Under `jit`, an
    invalid problem raises JAX's own error with the solver's message.

    Returns:
        Each row's column, or -1, in JAX's default integer type. With `return_inverse`, each
        column's row too.
    """
    static: dict[str, Any] = {
        "maximize": maximize,
        "on_invalid": on_invalid,
        "return_inverse": return_inverse,
        "threads": threads,
    }
    # An empty batch checks these while tracing, and not only when the solver runs.
    _hungarian([], capacity=None if capacity is None else 0, **static)
    if is_sparse(cost):
        raise TypeError("hungarian for JAX needs a dense array; put inf in the forbidden cells")
    given = {
        "num_rows": num_rows,
        "num_cols": num_cols,
        "cost_limit": cost_limit,
        "capacity": capacity,
    }
    # Only JAX's own values pass through JAX, which would round any others to 32 bits.
    arrays = {
        name: _readable(jnp.asarray(value))
        for name, value in (given | {"cost": cost}).items()
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
    }
    cost = arrays["cost"] if "cost" in arrays else real_array(cost)
    check_rank(cost.shape)
    leading, integer = cost.shape[:-2], jax.dtypes.canonicalize_dtype(np.int64)
    shapes = {"cost": cost.shape, "capacity": (*leading, cost.shape[-1])}
    for name, value in arrays.items():
        value = value.reshape(()) if name != "cost" and value.size == 1 else value
        try:
            arrays[name] = jnp.broadcast_to(value, shape := shapes.get(name, leading))
        except ValueError:
            raise ValueError(
                f"{name} has shape {value.shape}, which does not broadcast to {shape}"
            ) from None

    def solve(arrays: dict[str, Any]) -> Any:
        options: dict[str, Any] = given | {
            name: np.asarray(value) for name, value in arrays.items()
        }
        if "cost" not in options:
            # vmap puts its dimensions in front of the others' only.
            added = (
                x.shape[: x.ndim - len(shapes.get(name, leading))] for name, x in arrays.items()
            )
            options["cost"] = cost[None][np.zeros(next(added, ()), int)]
        return jax.tree.map(lambda found: found.astype(integer), _hungarian(**options, **static))

    if not any(isinstance(value, jax.core.Tracer) for value in arrays.values()):
        return jax.tree.map(jnp.asarray, solve(arrays))
    cols, rows = (jax.ShapeDtypeStruct((*leading, size), integer) for size in cost.shape[-2:])
    return jax.pure_callback(
        solve,
        (cols, rows) if return_inverse else cols,
        jax.lax.stop_gradient(arrays),
        vmap_method="broadcast_all",
    )


def _readable(array: Any) -> Any:
    """numpy has no bfloat16, nor any float of 8 bits."""
    narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
    return array.astype(jnp.float32) if narrow else array
