from enum import Enum
from typing import Any, ClassVar, TypeAlias

from numpy.typing import NDArray

from .matching._cuda import Queue
from .matching.assignment._entries import Entries
from .matching.assignment._settings import Settings

# A numpy array, or a tensor's address, dtype, shape and strides in elements.
Source: TypeAlias = NDArray[Any] | tuple[int, DType, tuple[int, ...], tuple[int, ...]]
# A C-contiguous numpy array, or a contiguous tensor's address.
Target: TypeAlias = NDArray[Any] | int
# What went wrong with the first problem that failed, and its flat index.
Failure: TypeAlias = tuple[Status, int]

class DType(Enum):
    float64 = ...
    float32 = ...
    float16 = ...
    bfloat16 = ...
    int64 = ...
    int32 = ...
    int16 = ...
    int8 = ...
    uint64 = ...
    uint32 = ...
    uint16 = ...
    uint8 = ...
    bool = ...

class Status(Enum):
    invalid = ...
    infeasible = ...
    bad_count = ...
    out_of_nodes = ...
    bad_limit = ...
    bad_index = ...
    too_many_pairs = ...
    too_many_points = ...

class Isa(Enum):
    scalar = ...
    avx2 = ...
    avx512 = ...

def supports(isa: Isa, /) -> bool: ...
def active_isa() -> Isa: ...
def select_isa(isa: Isa, /) -> None: ...
def available_processors() -> int: ...
def is_readable(array: NDArray[Any], /) -> bool: ...

# Sums of integers beyond this are not exact in float64.
LARGE_INTEGER: int

def hungarian(
    cost: Source,
    num_rows: Target | None,
    num_cols: Target | None,
    settings: Settings,
    threads: int,
    col_of_row: Target,
    row_of_col: Target | None,
    /,
) -> Failure | None: ...
def hungarian_list(
    costs: list[Source], settings: Settings, threads: int, inverse: bool, /
) -> tuple[list[NDArray[Any]], list[NDArray[Any]], Failure | None]: ...
def hungarian_capacities(
    costs: list[Source], capacities: NDArray[Any], settings: Settings, threads: int, /
) -> tuple[list[NDArray[Any]], Failure | None]: ...
def hungarian_sparse(
    costs: list[Entries], settings: Settings, threads: int, inverse: bool, /
) -> tuple[list[NDArray[Any]], list[NDArray[Any]], Failure | None]: ...
def match_nearby(
    first: list[NDArray[Any]],
    second: list[NDArray[Any]],
    boxes: bool,
    settings: Settings,
    threads: int,
    inverse: bool,
    /,
) -> tuple[list[NDArray[Any]], list[NDArray[Any]], Failure | None]: ...
def assignment_duals(
    cost: Source, maximize: bool, threads: int, col_of_row: Target, u: Target, v: Target, /
) -> Failure | None: ...
def k_best(
    cost: Source, maximize: bool, k: int, threads: int, col_of_row: Target, totals: Target, /
) -> Failure | None: ...
def hungarian_matrix(
    cost: object,
    maximize: object,
    cost_limit: object,
    on_invalid: object,
    inverse: object,
    threads: object,
    /,
) -> Any: ...
def lapjv(
    cost: object, extend_cost: object, cost_limit: object, return_cost: object, /
) -> tuple[Any, ...] | None: ...
def matched_pairs(cols: object, /) -> tuple[NDArray[Any], NDArray[Any]] | None: ...
def linear_sum_assignment(
    cost: object, maximize: object, /
) -> tuple[NDArray[Any], NDArray[Any]] | Status | None: ...

MAX_SLOTS: int

def relaxed_double_matching(
    cost: Source, wide: bool, weights: Target, total: Target, avoid: bool, threads: int, /
) -> Failure | None: ...
def double_matching(
    cost: Source,
    wide: bool,
    source: Target,
    target: Target,
    total: Target,
    lower_bound: Target,
    exact: bool,
    max_nodes: int,
    avoid: bool,
    threads: int,
    /,
) -> tuple[Failure | None, int]: ...

# [B, rows, width] with contiguous rows: address, item stride, row stride, rows, width.
Rows: TypeAlias = tuple[int, int, int, int, int]
# The addresses of the weight and the bias, their width, eps, and the address of the statistics.
LayerNorm: TypeAlias = tuple[int, int, int, float, int]
# Whether all is float64, B, keys, values, the keys' norm, the mask's address, and threads.
AttentionInputs: TypeAlias = tuple[bool, int, Rows, Rows | None, LayerNorm | None, int | None, int]
# queries, scale, eps, the address of the logits' bias
AttentionQueries: TypeAlias = tuple[Rows, float, float, int | None]
# The fields of `Slots` in csrc/slot_attention/slots.h.
AttentionSlots: TypeAlias = tuple[
    bool, int, int, int, tuple[int, ...], int, int, int, float, float, float, int
]

def measure_inputs(inputs: AttentionInputs, /) -> None: ...
def attend(
    inputs: AttentionInputs,
    queries: AttentionQueries,
    updates: int,
    totals: int,
    attention: int | None,
    /,
) -> None: ...
def attend_backward(
    inputs: AttentionInputs,
    queries: AttentionQueries,
    updates: int,
    totals: int,
    grad_updates: int,
    grad_attention: int | None,
    grad_queries: int,
    grad_logit_bias: int | None,
    coefficients: int | None,
    directions: int | None,
    /,
) -> None: ...
def transport(
    inputs: AttentionInputs, queries: AttentionQueries, /, *addresses: int | None
) -> None: ...
def transport_backward(
    inputs: AttentionInputs, queries: AttentionQueries, /, *addresses: int | None
) -> None: ...
def input_gradient(
    inputs: AttentionInputs,
    factors: list[tuple[Rows, Rows]],
    grad_keys: int | None,
    grad_norm: int | None,
    /,
) -> None: ...
def update_slots(slots: AttentionSlots, index: int, /, *addresses: int) -> None: ...
def update_slots_backward(
    slots: AttentionSlots, index: int, first: int, /, *addresses: int | None
) -> None: ...

# Each product is the addresses of out, left and right, and then its rows and columns.
def multiply_tapes(
    wide: bool,
    products: list[tuple[int, int, int | None, int, int]],
    depth: int,
    stride: int,
    threads: int,
    /,
) -> None: ...

# The tuples hold the fields of `Decoding` and `DecoderArrays` in csrc/decoder/decoder.h, in order.
def decode(
    wide: bool,
    sizes: tuple[int, ...],
    operands: tuple[int | None, ...],
    bound: float,
    arrays: tuple[int | None, ...],
    threads: int,
    /,
) -> None: ...

class CudaKernels:
    STATUSES: ClassVar[int]
    MAX_SHORT_SIDE: ClassVar[int]
    MAX_LONG_SIDE: ClassVar[int]
    MAX_EXACT_SLOTS: ClassVar[int]

    def __init__(self, table: int, /) -> None: ...
    def steps_taken(self) -> int: ...
    def unsupported_reason(self, device: int, /) -> str: ...
    def upload(self, queue: Queue, words: NDArray[Any], /) -> int: ...
    def hungarian(
        self,
        queue: Queue,
        cost: Source,
        num_rows: Source | None,
        num_cols: Source | None,
        settings: Settings,
        col_of_row: int,
        row_of_col: int | None,
        failure: int | None,
        /,
    ) -> None: ...
    def hungarian_list(
        self,
        queue: Queue,
        costs: list[Source],
        settings: Settings,
        col_of_row: int,
        row_of_col: int | None,
        failure: int | None,
        /,
    ) -> None: ...
    def double_matching(
        self,
        queue: Queue,
        cost: Source,
        source: int,
        target: int,
        total: int,
        lower_bound: int,
        exact: bool,
        max_nodes: int,
        failure: int | None,
        /,
    ) -> None: ...
    def relaxed_double_matching(
        self, queue: Queue, cost: Source, weights: int, total: int, failure: int | None, /
    ) -> None: ...

# A detection._kernels.Call.
Call: TypeAlias = tuple[Any, ...]

class OnInvalid(Enum):
    avoid = ...
    fail = ...
    strict = ...

def match_detections(
    call: Call, threads: int, target_of_query: NDArray[Any], /
) -> Failure | None: ...
def queue_detections(
    queue: Queue, call: Call, target_of_query: int, failure: int | None, /
) -> None: ...
def pair_runs(target_of_query: NDArray[Any], /) -> tuple[NDArray[Any], list[int]]: ...

# Both are None in a build without nvcc.
cuda: CudaKernels | None
CUDA_BUILD: str | None
