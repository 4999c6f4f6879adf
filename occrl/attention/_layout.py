"""Where the slots' kernels find each weight, and where they keep each value of a round.

The module's weights lie end to end in one flat tensor. A *tape* has a column for each slot of each
item in each round, and a row for each channel of what the backward pass needs. The backward pass
fills a second tape with gradients. Its rows lie as the flat tensor's vectors do, so one sum over
the columns gives the gradients of all those vectors, and one product that of each matrix.
"""

from functools import cache
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

# The kernels take this many columns at a time, and each round's are padded to a multiple of it.
BLOCK = 16


class Layout(NamedTuple):
    """Two sizes, and then where each part starts. It is `Layout` in csrc/slot_attention/slots.h."""

    dim: int
    hidden_dim: int

    # In the weights, and as rows of the tape of gradients.
    query_gain: int
    query_shift: int
    query_bias: int
    key_bias: int
    value_bias: int
    update_bias: int
    state_bias: int
    mlp_gain: int
    mlp_shift: int
    hidden_bias: int
    output_bias: int
    input_norm: int
    """The gain and the shift. On the tape, these rows hold the gradient of the folded queries."""

    # In the weights alone.
    to_query: int
    to_key: int
    to_value: int
    from_update: int
    from_state: int
    to_hidden: int
    to_output: int
    weight_count: int

    # Rows of the tape.
    state: int
    """The slots as the round finds them."""
    normed_state: int
    query: int
    mean: int
    update: int
    gates: int
    """The GRU's reset and update gates, its candidate, and the state's term in that candidate."""
    mixed: int
    """What the GRU gives."""
    normed_mixed: int
    hidden: int
    tape_rows: int


def weight_shapes(dim: int, hidden_dim: int) -> list[tuple[int, ...]]:
    """In the order of `Layout`, with the inputs' gain and shift apart."""
    vectors = [*[dim] * 5, 3 * dim, 3 * dim, dim, dim, hidden_dim, dim, dim, dim]
    matrices = [*[(dim, dim)] * 3, *[(3 * dim, dim)] * 2, (hidden_dim, dim), (dim, hidden_dim)]
    return [*[(size,) for size in vectors], *matrices]


@cache
def layout_for(dim: int, hidden_dim: int) -> Layout:
    sizes = [torch.Size(shape).numel() for shape in weight_shapes(dim, hidden_dim)]
    weights = list(accumulate(sizes, initial=0))
    del weights[12]  # the inputs' shift
    tape = accumulate([*[dim] * 5, 4 * dim, dim, dim, hidden_dim], initial=0)
    return Layout(dim, hidden_dim, *weights, *tape)


def columns_per_round(slots: Tensor) -> int:
    return (slots.shape[0] * slots.shape[1] + BLOCK - 1) // BLOCK * BLOCK


def empty_tape(rows: int, slots: Tensor, rounds: int, dtype: torch.dtype) -> Tensor:
    """Rows start an odd number of blocks apart, or they would share a few sets of the cache."""
    columns = rounds * columns_per_round(slots)
    # It is never `columns` itself, or a trace would hold only for some batch sizes.
    stride = columns + BLOCK + columns % (2 * BLOCK)
    return slots.new_empty_strided((rows, columns), (stride, 1), dtype=dtype)


class Product(NamedTuple):
    """A matrix's gradient: rows of one tape, times the transpose of rows of the other."""

    start: int
    left: Tensor
    first_left: int
    rows: int
    right: Tensor
    first_right: int
    columns: int


def matrix_products(at: Layout, tape: Tensor, gradients: Tensor) -> list[Product]:
    dim, gates, hidden = at.dim, 3 * at.dim, at.hidden_dim
    return [
        Product(at.to_query, gradients, at.query_bias, dim, tape, at.normed_state, dim),
        Product(at.to_key, tape, at.query, dim, gradients, at.input_norm, dim),
        Product(at.to_value, gradients, at.value_bias, dim, tape, at.mean, dim),
        Product(at.from_update, gradients, at.update_bias, gates, tape, at.update, dim),
        Product(at.from_state, gradients, at.state_bias, gates, tape, at.state, dim),
        Product(at.to_hidden, gradients, at.hidden_bias, hidden, tape, at.normed_mixed, dim),
        Product(at.to_output, gradients, at.output_bias, dim, tape, at.hidden, hidden),
    ]


def weight_gradients(
    at: Layout, tape: Tensor, gradients: Tensor, dtype: torch.dtype, out: Tensor
) -> None:
    """Fills all of `out` but the inputs' norm. Products take their operands in `dtype`."""
    torch.sum(gradients[: at.input_norm], dim=1, out=out[: at.input_norm])
    products = out if dtype == out.dtype else torch.empty_like(out, dtype=dtype)
    for each in matrix_products(at, tape.to(dtype), gradients.to(dtype)):
        torch.mm(
            each.left.narrow(0, each.first_left, each.rows),
            each.right.narrow(0, each.first_right, each.columns).t(),
            out=products.as_strided((each.rows, each.columns), (each.columns, 1), each.start),
        )
    if products is not out:
        out[at.to_query :] = products[at.to_query :]
