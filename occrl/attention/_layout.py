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


def weight_gradients(
    at: Layout, tape: Tensor, gradients: Tensor, dtype: torch.dtype, out: Tensor
) -> None:
    """Fills all of `out` but the inputs' norm. The products' operands are rounded to `dtype`."""
    torch.sum(gradients[: at.input_norm], dim=1, out=out[: at.input_norm])
    tape, gradients = tape.to(dtype), gradients.to(dtype)
    matrices = out[at.to_query :]
    products = matrices if dtype == out.dtype else torch.empty_like(matrices, dtype=dtype)

    def fill(start: int, left: Tensor, right: Tensor) -> None:
        shape, first = (left.shape[0], right.shape[0]), start - at.to_query
        torch.mm(left, right.T, out=products[first : first + shape[0] * shape[1]].view(shape))

    def rows(source: Tensor, start: int, count: int = at.dim) -> Tensor:
        return source[start : start + count]

    gates, hidden = 3 * at.dim, at.hidden_dim
    fill(at.to_query, rows(gradients, at.query_bias), rows(tape, at.normed_state))
    fill(at.to_key, rows(tape, at.query), rows(gradients, at.input_norm))
    fill(at.to_value, rows(gradients, at.value_bias), rows(tape, at.mean))
    fill(at.from_update, rows(gradients, at.update_bias, gates), rows(tape, at.update))
    fill(at.from_state, rows(gradients, at.state_bias, gates), rows(tape, at.state))
    fill(at.to_hidden, rows(gradients, at.hidden_bias, hidden), rows(tape, at.normed_mixed))
    fill(at.to_output, rows(gradients, at.output_bias), rows(tape, at.hidden, hidden))
    if products is not matrices:
        matrices.copy_(products)
