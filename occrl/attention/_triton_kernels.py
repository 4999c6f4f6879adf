"""The passes over the inputs as Triton kernels. `_triton` launches them.

A tile holds one input in each row, so the softmax over slots runs along rows and never crosses
tiles. Each program leaves partial sums that are added in a fixed order; nothing is atomic.
The rounds read inputs that are already normalised, as a tuple of chunks of their width.
Lower-case arguments are pointers or run-time numbers, and upper-case ones are compiled in:

    SLOTS, WIDTH, VALUE_WIDTH   S, D and E
    TILE, CHUNK                 inputs in a tile, and channels in a chunk
    …_BLOCK                     the same size, padded to a power of two of at least 16
    OPERAND, PRECISION          the dtype that products take, and their precision if it is float32
"""

import triton
import triton.language as tl


@triton.jit
def nothing():
    pass


@triton.jit
def _read_block(base, stride, ROWS, COLUMNS, ROW_BLOCK: tl.constexpr, COLUMN_BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, ROW_BLOCK)[:, None], tl.arange(0, COLUMN_BLOCK)[None, :]
    return tl.load(base + rows * stride + columns, (rows < ROWS) & (columns < COLUMNS), other=0.0)


@triton.jit
def _write_block(base, stride, ROWS, COLUMNS, block):
    rows, columns = tl.arange(0, block.shape[0])[:, None], tl.arange(0, block.shape[1])[None, :]
    tl.store(base + rows * stride + columns, block, (rows < ROWS) & (columns < COLUMNS))


@triton.jit
def _map_cells(maps, length, first, SLOTS, TILE: tl.constexpr, SLOT_BLOCK: tl.constexpr):
    """The addresses of a tile, `[TILE, SLOT_BLOCK]`, in an array `[S, N]`, and which exist."""
    inputs, slots = first + tl.arange(0, TILE)[:, None], tl.arange(0, SLOT_BLOCK)[None, :]
    return maps + slots.to(tl.int64) * length + inputs, (inputs < length) & (slots < SLOTS)


@triton.jit
def _present(mask, item, length, first, TILE: tl.constexpr):
    inputs = first + tl.arange(0, TILE)
    present = inputs < length
    if mask is not None:
        present &= tl.load(mask + item * length + inputs, present, other=0) != 0
    return present[:, None]


@triton.jit
def _read_tile(base, stride, first, present, WIDTH, WIDTH_BLOCK: tl.constexpr):
    """Absent inputs are not read, so they may hold anything."""
    rows, columns = tl.arange(0, present.shape[0])[:, None], tl.arange(0, WIDTH_BLOCK)[None, :]
    start = base + tl.cast(first, tl.int64) * stride
    cells = start + rows.to(tl.int64) * stride + columns
    return tl.load(cells, present & (columns < WIDTH), other=0.0)


@triton.jit
def _read_chunks(
    base, stride, first, present, WIDTH: tl.constexpr, CHUNK: tl.constexpr, OPERAND: tl.constexpr
):
    chunks = ()
    for start in tl.static_range(0, WIDTH, CHUNK):
        chunk = _read_tile(base + start, stride, first, present, WIDTH - start, CHUNK)
        chunks += (chunk.to(OPERAND),)
    return chunks


@triton.jit
def _zero_chunks(WIDTH: tl.constexpr, CHUNK: tl.constexpr, SLOT_BLOCK: tl.constexpr):
    chunks = ()
    for _ in tl.static_range(0, WIDTH, CHUNK):
        chunks += (tl.zeros((CHUNK, SLOT_BLOCK), tl.float32),)
    return chunks


@triton.jit
def _write_chunks(base, stride, SLOTS, WIDTH, chunks, factor):
    """Takes a column for each slot, and writes a row."""
    for index in tl.static_range(len(chunks)):
        start = index * chunks[index].shape[0]
        _write_block(base + start, stride, SLOTS, WIDTH - start, tl.trans(chunks[index]) * factor)


@triton.jit
def _dot_each_slot(tile, per_slot, PRECISION: tl.constexpr):
    """Each input's dot product with each slot's vector, `[TILE, SLOT_BLOCK]`."""
    total = tl.zeros((tile[0].shape[0], per_slot[0].shape[0]), tl.float32)
    for index in tl.static_range(len(tile)):
        total = tl.dot(tile[index], tl.trans(per_slot[index]), total, input_precision=PRECISION)
    return total


@triton.jit
def _rounded(weights, OPERAND: tl.constexpr, PRECISION: tl.constexpr):
    """The weights as a product sees them. Tensor cores would cut a float32 short, not round it."""
    if tl.float32 == OPERAND and PRECISION == "tf32":
        bits = (weights.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
        weights = tl.where(weights == weights, bits.to(tl.float32, bitcast=True), weights)
    return weights.to(OPERAND)


@triton.jit
def _add_weighted(sums, tile, weights, PRECISION: tl.constexpr):
    """Adds the inputs, weighted for each slot, to chunks of `[CHUNK, SLOT_BLOCK]`."""
    result = ()
    for index in tl.static_range(len(tile)):
        result += (tl.dot(tl.trans(tile[index]), weights, sums[index], input_precision=PRECISION),)
    return result


@triton.jit
def _standardize(x, present, norm_eps, WIDTH):
    """Each row with zero mean and unit variance, and zero in the padding; and the factor."""
    channels = tl.arange(0, x.shape[1])[None, :]
    is_channel = channels < WIDTH
    # Measured from the first channel, or the rounding of a large mean would pass for a spread.
    x = x.to(tl.float32)
    x = tl.where(is_channel, x - tl.sum(tl.where(channels == 0, x, 0.0), 1)[:, None], 0.0)
    centred = tl.where(is_channel, x - tl.sum(x, 1)[:, None] * (1.0 / WIDTH), 0.0)
    variance = tl.sum(centred * centred, 1)[:, None] * (1.0 / WIDTH)
    factor = tl.rsqrt(tl.where(present, variance + tl.cast(norm_eps, tl.float32), 1.0))
    return centred * factor, factor


@triton.jit
def normalize(
    keys, mask, weight, bias, normalized, key_item_stride, key_stride, length, norm_eps,
    WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Applies the layer norm to one tile."""
    tiles, program = tl.cdiv(length, TILE), tl.program_id(0)
    item, first = (program // tiles).to(tl.int64), program % tiles * TILE
    present = _present(mask, item, length, first, TILE)
    x = _read_tile(keys + item * key_item_stride, key_stride, first, present, WIDTH, WIDTH_BLOCK)
    channels = tl.arange(0, WIDTH_BLOCK)[None, :]
    unit, _ = _standardize(x, present, norm_eps, WIDTH)
    gain = tl.load(weight + channels, channels < WIDTH, other=0.0)
    shift = tl.load(bias + channels, channels < WIDTH, other=0.0)
    x = unit * gain + shift
    _write_block(normalized + (item * length + first) * WIDTH, WIDTH, length - first, WIDTH, x)


@triton.jit
def _attention(
    keys, queries, logit_bias, item, present, scale, eps, SLOTS, PRECISION: tl.constexpr
):
    """The softmax over slots, and the weights of the values. Both are zero in all padding."""
    logits = _dot_each_slot(keys, queries, PRECISION) * tl.cast(scale, tl.float32)
    slots = tl.arange(0, logits.shape[1])[None, :]
    is_slot = slots < SLOTS
    if logit_bias is not None:
        logits += tl.load(logit_bias + item * SLOTS + slots, is_slot, other=0.0)
    logits = tl.where(is_slot, logits, float("-inf"))
    shares = tl.exp(logits - tl.max(logits, 1)[:, None])
    attention = tl.where(present, shares * (1.0 / tl.sum(shares, 1))[:, None], 0.0)
    return attention, tl.where(present & is_slot, attention + tl.cast(eps, tl.float32), 0.0)


@triton.jit(do_not_specialize_on_alignment=["logit_bias"])
def forward(
    queries, logit_bias, keys, values, mask, partial_sums, partial_totals, maps,
    key_item_stride, key_stride, value_item_stride, value_stride, length, span, scale, eps,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, SLOT_BLOCK: tl.constexpr,
    TILE: tl.constexpr, CHUNK: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Sums the weighted values, and the weights, over `span` inputs of one item."""
    item, begin = tl.program_id(0).to(tl.int64), tl.program_id(1) * span
    slots = tl.arange(0, SLOT_BLOCK)
    q = _read_chunks(queries, WIDTH, item * SLOTS, slots[:, None] < SLOTS, WIDTH, CHUNK, OPERAND)
    sums = _zero_chunks(VALUE_WIDTH, CHUNK, SLOT_BLOCK)
    totals = tl.zeros((TILE, SLOT_BLOCK), tl.float32)
    for first in range(begin, tl.minimum(begin + span, length), TILE):
        present = _present(mask, item, length, first, TILE)
        base = keys + item * key_item_stride
        k = _read_chunks(base, key_stride, first, present, WIDTH, CHUNK, OPERAND)
        attention, weights = _attention(
            k, q, logit_bias, item, present, scale, eps, SLOTS, PRECISION
        )
        if values is None:
            v = k
        else:
            base = values + item * value_item_stride
            v = _read_chunks(base, value_stride, first, present, VALUE_WIDTH, CHUNK, OPERAND)
        # Totals are of the rounded weights, so that an update is still a mean.
        weights = _rounded(weights, OPERAND, PRECISION)
        sums = _add_weighted(sums, v, weights, PRECISION)
        totals += weights.to(tl.float32)
        if maps is not None:
            own = maps + item * SLOTS * length
            cells, exist = _map_cells(own, length, first, SLOTS, TILE, SLOT_BLOCK)
            tl.store(cells, attention, exist)
    part = (item * tl.num_programs(1) + tl.program_id(1)) * SLOTS
    _write_chunks(partial_sums + part * VALUE_WIDTH, VALUE_WIDTH, SLOTS, VALUE_WIDTH, sums, 1.0)
    tl.store(partial_totals + part + slots, tl.sum(totals, 0), slots < SLOTS)


@triton.jit(do_not_specialize_on_alignment=["totals"])
def finish_forward(
    partial_sums, partial_totals, updates, totals, parts,
    SLOTS: tl.constexpr, VALUE_WIDTH: tl.constexpr, VALUE_BLOCK: tl.constexpr,
):  # fmt: skip
    """Adds up the partial sums of one slot of one item, and divides."""
    item, slot = tl.program_id(0).to(tl.int64), tl.program_id(1)
    channels = tl.arange(0, VALUE_BLOCK)
    sums, weights = tl.zeros((16, VALUE_BLOCK), tl.float32), tl.zeros((16,), tl.float32)
    for part in range(0, parts, 16):
        row, left = (item * parts + part) * SLOTS + slot, parts - part
        base = partial_sums + row * VALUE_WIDTH
        sums += _read_block(base, SLOTS * VALUE_WIDTH, left, VALUE_WIDTH, 16, VALUE_BLOCK)
        later = tl.arange(0, 16)
        weights += tl.load(partial_totals + row + later * SLOTS, later < left, other=0.0)
    total = tl.sum(weights, 0)
    update = tl.sum(sums, 0) / tl.where(total == 0, 1.0, total)
    tl.store(
        updates + (item * SLOTS + slot) * VALUE_WIDTH + channels, update, channels < VALUE_WIDTH
    )
    tl.store(totals + item * SLOTS + slot, total)


@triton.jit(do_not_specialize_on_alignment=["logit_bias", "totals"])
def backward(
    queries, logit_bias, keys, values, mask, updates, totals, grad_updates, grad_maps,
    partial_grad_queries, partial_grad_logit_bias, coefficients, directions,
    key_item_stride, key_stride, value_item_stride, value_stride, length, span, scale, eps,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, SLOT_BLOCK: tl.constexpr,
    TILE: tl.constexpr, CHUNK: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Recomputes attention over `span` inputs. Sums the queries' gradient, and writes factors."""
    item, begin = tl.program_id(0).to(tl.int64), tl.program_id(1) * span
    slots, row = tl.arange(0, SLOT_BLOCK), item * SLOTS
    is_slot = slots[:, None] < SLOTS
    q = _read_chunks(queries, WIDTH, row, is_slot, WIDTH, CHUNK, OPERAND)

    # An update is a sum divided by a total; this takes its gradient to those two.
    total = tl.load(totals + row + slots[:, None], is_slot, other=0.0)
    grad = _read_chunks(grad_updates, VALUE_WIDTH, row, is_slot, VALUE_WIDTH, CHUNK, tl.float32)
    update = _read_chunks(updates, VALUE_WIDTH, row, is_slot, VALUE_WIDTH, CHUNK, tl.float32)
    grad_sums, grad_totals = (), tl.zeros((1, SLOT_BLOCK), tl.float32)
    for index in tl.static_range(len(grad)):
        chunk = tl.where(total == 0, 0.0, grad[index] / tl.where(total == 0, 1.0, total)).to(
            OPERAND
        )
        grad_sums += (chunk,)
        grad_totals -= tl.sum(chunk.to(tl.float32) * update[index], 1)[None, :]
    if directions is not None:  # noqa: SIM102
        if begin == 0:
            widest: tl.constexpr = WIDTH if WIDTH > VALUE_WIDTH else VALUE_WIDTH
            own_rows = directions + 2 * row * widest
            for index in tl.static_range(len(q)):
                scaled = q[index].to(tl.float32) * scale
                _write_block(own_rows + index * CHUNK, widest, SLOTS, WIDTH - index * CHUNK, scaled)
            for index in tl.static_range(len(grad_sums)):
                start = own_rows + SLOTS * widest + index * CHUNK
                _write_block(start, widest, SLOTS, VALUE_WIDTH - index * CHUNK, grad_sums[index])

    grad_q = _zero_chunks(WIDTH, CHUNK, SLOT_BLOCK)
    grad_bias = tl.zeros((TILE, SLOT_BLOCK), tl.float32)
    for first in range(begin, tl.minimum(begin + span, length), TILE):
        present = _present(mask, item, length, first, TILE)
        base = keys + item * key_item_stride
        k = _read_chunks(base, key_stride, first, present, WIDTH, CHUNK, OPERAND)
        attention, weights = _attention(
            k, q, logit_bias, item, present, scale, eps, SLOTS, PRECISION
        )
        if values is None:
            v = k
        else:
            base = values + item * value_item_stride
            v = _read_chunks(base, value_stride, first, present, VALUE_WIDTH, CHUNK, OPERAND)
        grad_attention = _dot_each_slot(v, grad_sums, PRECISION) + grad_totals
        if grad_maps is not None:
            own = grad_maps + row * length
            cells, exist = _map_cells(own, length, first, SLOTS, TILE, SLOT_BLOCK)
            grad_attention += tl.load(cells, exist & present, other=0.0).to(tl.float32)
        expected = tl.sum(attention * grad_attention, 1)[:, None]
        grad_logits = (attention * (grad_attention - expected)).to(OPERAND)
        grad_q = _add_weighted(grad_q, k, grad_logits, PRECISION)
        if logit_bias is not None:
            grad_bias += grad_logits.to(tl.float32)
        if coefficients is not None:
            of_keys = coefficients + 2 * row * length
            key_cells, kept = _map_cells(of_keys, length, first, SLOTS, TILE, SLOT_BLOCK)
            tl.store(key_cells, grad_logits, kept)
            tl.store(key_cells + tl.cast(length, tl.int64) * SLOTS, weights, kept)
    part = (item * tl.num_programs(1) + tl.program_id(1)) * SLOTS
    _write_chunks(partial_grad_queries + part * WIDTH, WIDTH, SLOTS, WIDTH, grad_q, scale)
    if logit_bias is not None:
        tl.store(partial_grad_logit_bias + part + slots, tl.sum(grad_bias, 0), slots < SLOTS)


@triton.jit
def input_gradient(
    keys, mask, weight, coefficients, directions, grad_keys, partial_grad_norm,
    key_item_stride, key_stride, coefficient_item_stride, direction_item_stride, direction_stride,
    length, norm_eps,
    PAIRS: tl.constexpr, RANK: tl.constexpr, WIDTH: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Multiplies out two tuples of factors for one tile, and goes back through the layer norm."""
    tiles, program = tl.cdiv(length, TILE), tl.program_id(0)
    item, first = (program // tiles).to(tl.int64), program % tiles * TILE
    present = _present(mask, item, length, first, TILE)
    if weight is not None:
        x = _read_tile(
            keys + item * key_item_stride, key_stride, first, present, WIDTH, WIDTH_BLOCK
        )

    grad = tl.zeros((TILE, WIDTH_BLOCK), tl.float32)
    for pair in tl.static_range(PAIRS):
        for row in range(0, RANK, 16):
            left = (
                coefficients[pair]
                + item * coefficient_item_stride
                + tl.cast(row, tl.int64) * length
            )
            cells, exist = _map_cells(left, length, first, RANK - row, TILE, 16)
            right = directions[pair] + item * direction_item_stride + row * direction_stride
            block = _read_block(right, direction_stride, RANK - row, WIDTH, 16, WIDTH_BLOCK)
            grad = tl.dot(tl.load(cells, exist, other=0.0), block, grad, input_precision=PRECISION)

    if weight is not None:
        channels = tl.arange(0, WIDTH_BLOCK)
        is_channel = channels < WIDTH
        unit, factor = _standardize(x, present, norm_eps, WIDTH)
        sums = partial_grad_norm + program.to(tl.int64) * 2 * WIDTH + channels
        tl.store(sums, tl.sum(grad * unit, 0), is_channel)
        tl.store(sums + WIDTH, tl.sum(grad, 0), is_channel)
        grad_unit = grad * tl.load(weight + channels, is_channel, other=0.0)[None, :]
        shift = tl.sum(grad_unit, 1)[:, None] * (1.0 / WIDTH)
        tilt = tl.sum(grad_unit * unit, 1)[:, None] * (1.0 / WIDTH)
        grad = (grad_unit - shift - tilt * unit) * factor
    if grad_keys is not None:
        _write_block(
            grad_keys + (item * length + first) * WIDTH, WIDTH, length - first, WIDTH, grad
        )
