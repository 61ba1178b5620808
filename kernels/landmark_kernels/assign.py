"""The soft assignment A = softmax(X Wᵀ + b), forward and backward.

X = P / ‖P‖ is never formed. The products take P as it is, and what is stored is A / ‖P‖, the *weights*
with which the P add up to AᵀX.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from landmark_kernels.plan import LAUNCH, Plan, blocks
from landmark_kernels.tiles import EPSILON, as_operand, load_tile, operands, store_tile, tile, windows, within

BLOCK_K = 64


@triton.jit
def _project(
    corners,
    sizes,
    width,
    matrix,
    clusters,
    OPERAND: tl.constexpr,
    DIM: tl.constexpr,
    K: tl.constexpr,
    POOLS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    """P Mᵀ for a (K, D) matrix M, and ‖P‖."""
    ROWS: tl.constexpr = sizes.shape[0]
    products = tl.zeros((ROWS, clusters.shape[0]), tl.float32)
    # A thread holds neighbouring channels: summing those in the loop needs no exchange between threads.
    RUN: tl.constexpr = 128 // corners.dtype.element_ty.primitive_bitwidth
    squares = tl.zeros((ROWS, BLOCK_D // RUN), tl.float32)
    for start in range(0, DIM, BLOCK_D):
        channels = start + tl.arange(0, BLOCK_D)
        factor_tile = tile(matrix, clusters, channels, K, DIM)
        vectors, factors = operands(corners, sizes, channels, width, factor_tile, DIM, POOLS)
        products = tl.dot(vectors.to(OPERAND), tl.trans(factors.to(OPERAND)), products, input_precision=PRECISION)
        runs = tl.reshape(vectors.to(tl.float32), (ROWS, BLOCK_D // RUN, RUN))
        squares += tl.sum(runs * runs, axis=2)
    return products, tl.sqrt(tl.sum(squares, axis=1))


@triton.jit
def _store_column_sums(partial_sums, values, clusters, K: tl.constexpr):
    cells = partial_sums + tl.program_id(0).to(tl.int64) * K + clusters
    tl.store(cells, tl.sum(values, axis=0), within(clusters, K))


@triton.jit(do_not_specialize=["height", "width", "row_count"])
def assign_kernel(
    features,
    weight,
    bias,
    importance,
    weights,
    masses,
    lengths,
    scratch,
    height,
    width,
    row_count,
    DIM: tl.constexpr,
    K: tl.constexpr,
    POOLS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """A = softmax(P Wᵀ / ‖P‖ + b), times any importance. A program owns BLOCK_N rows of one photo, all clusters."""
    tiles = tl.cdiv(row_count, BLOCK_N)
    photo = (tl.program_id(0) // tiles).to(tl.int64)
    rows = tl.program_id(0) % tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    corners, sizes, inside = windows(features, photo, rows, height, width, DIM, POOLS)
    weights += photo * row_count * K
    scratch += photo * row_count * K

    logits = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    divisors = tl.zeros((BLOCK_N,), tl.float32)
    top = tl.full((BLOCK_N,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_N,), tl.float32)
    for start in range(0, K, BLOCK_K):
        clusters = start + tl.arange(0, BLOCK_K)
        products, length = _project(
            corners, sizes, width, weight, clusters, features.dtype.element_ty, DIM, K, POOLS, PRECISION, BLOCK_D
        )
        tl.store(lengths + photo * row_count + rows, length, rows < row_count)
        divisors = tl.where(length > EPSILON, length, 1.0)
        biases = tl.load(bias + clusters, within(clusters, K), other=float("-inf"))
        logits = products * (1 / divisors)[:, None] + biases[None, :]
        new_top = tl.maximum(top, tl.max(logits, axis=1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), axis=1)
        top = new_top
        if K > BLOCK_K:
            store_tile(scratch, rows, clusters, row_count, K, logits)
    scales = 1 / (total * divisors)
    if importance is not None:
        scales *= tl.load(importance + photo * row_count + rows, rows < row_count, other=0.0)

    tl.debug_barrier()
    for start in range(0, K, BLOCK_K):
        clusters = start + tl.arange(0, BLOCK_K)
        if K > BLOCK_K:
            logits = load_tile(scratch, rows, clusters, row_count, K)
        shifted = tl.where(inside[:, None] & within(clusters, K)[None, :], logits - top[:, None], float("-inf"))
        values = tl.exp(shifted) * scales[:, None]
        values = as_operand(values, weights.dtype.element_ty, PRECISION)
        store_tile(weights, rows, clusters, row_count, K, values)
        # AᵀX and (ΣA) C nearly cancel. Taking both from the same rounded A keeps its error small in V too.
        _store_column_sums(masses, values * divisors[:, None], clusters, K)


@triton.jit(do_not_specialize=["height", "width", "row_count"])
def assign_backward_kernel(
    features,
    bias,
    weights,
    lengths,
    d_residuals,
    d_masses,
    d_logits,
    d_biases,
    radial,
    scratch,
    height,
    width,
    row_count,
    DIM: tl.constexpr,
    K: tl.constexpr,
    POOLS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """dA = X dVᵀ + d(ΣA), and dL = A (dA − Σₖ A dA). A program owns what it owns going forward.

    It also leaves x·dx = Σₖ A x·dV + Σₖ dL x·W, the part of dx that the normalisation of x removes. Since
    Σₖ dL = 0, log A − b can stand for x·W there, and the logits need not be kept.
    """
    tiles = tl.cdiv(row_count, BLOCK_N)
    photo = (tl.program_id(0) // tiles).to(tl.int64)
    rows = tl.program_id(0) % tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    corners, sizes, _ = windows(features, photo, rows, height, width, DIM, POOLS)
    weights += photo * row_count * K
    d_logits += photo * row_count * K
    scratch += photo * row_count * K
    length = tl.load(lengths + photo * row_count + rows, rows < row_count, other=1.0)
    divisors = tl.where(length > EPSILON, length, 1.0)

    d_assignment = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    total = tl.zeros((BLOCK_N,), tl.float32)
    mean = tl.zeros((BLOCK_N,), tl.float32)
    along = tl.zeros((BLOCK_N,), tl.float32)
    for start in range(0, K, BLOCK_K):
        clusters = start + tl.arange(0, BLOCK_K)
        products, _length = _project(
            corners,
            sizes,
            width,
            d_residuals + photo * K * DIM,
            clusters,
            weights.dtype.element_ty,
            DIM,
            K,
            POOLS,
            PRECISION,
            BLOCK_D,
        )
        products *= (1 / divisors)[:, None]
        d_assignment = products + tl.load(d_masses + photo * K + clusters, within(clusters, K), other=0.0)[None, :]
        assignment = load_tile(weights, rows, clusters, row_count, K).to(tl.float32) * divisors[:, None]
        total += tl.sum(assignment, axis=1)
        mean += tl.sum(assignment * d_assignment, axis=1)
        along += tl.sum(assignment * products, axis=1)
        if K > BLOCK_K:
            store_tile(scratch, rows, clusters, row_count, K, d_assignment)
    # A row sums to its importance, and only nearly once rounded. dA − mean cancels for the cluster that takes most.
    mean /= tl.where(total > 0, total, 1.0)

    tl.debug_barrier()
    for start in range(0, K, BLOCK_K):
        clusters = start + tl.arange(0, BLOCK_K)
        if K > BLOCK_K:
            d_assignment = load_tile(scratch, rows, clusters, row_count, K)
        assignment = load_tile(weights, rows, clusters, row_count, K).to(tl.float32) * divisors[:, None]
        d_logit = assignment * (d_assignment - mean[:, None])
        values = as_operand(d_logit * (1 / divisors)[:, None], weights.dtype.element_ty, PRECISION)
        store_tile(d_logits, rows, clusters, row_count, K, values)
        _store_column_sums(d_biases, d_logit, clusters, K)
        biases = tl.load(bias + clusters, within(clusters, K), other=0.0)
        along += tl.sum(d_logit * (tl.log(tl.where(assignment > 0, assignment, 1.0)) - biases[None, :]), axis=1)
    tl.store(radial + photo * row_count + rows, along, rows < row_count)


def assign(
    plan: Plan, features: Tensor, weight: Tensor, bias: Tensor, importance: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """A / ‖P‖ (B, rows, K), each program's ΣA (B, programs, K), and ‖P‖ (B, rows)."""
    wide = plan.fills_chip(blocks(plan.rows, 64))
    block_n, block_d = (64, plan.depth) if wide else (16, 2 * plan.depth)
    return _launch(assign_kernel, plan, block_n, block_d, features, weight, bias, importance)


def assign_backward(
    plan: Plan, features: Tensor, bias: Tensor, weights: Tensor, lengths: Tensor, d_residuals: Tensor, d_masses: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """dL / ‖P‖ (B, rows, K), each program's Σ dL (B, programs, K), and x·dx (B, rows)."""
    # Without tensor cores, or with a second pass over the clusters, the usual tile would spill registers.
    block_n = 32 if plan.precision == "ieee" or plan.clusters > BLOCK_K else 64
    return _launch(
        assign_backward_kernel, plan, block_n, plan.depth, features, bias, weights, lengths, d_residuals, d_masses
    )


def _launch(
    kernel: triton.JITFunction, plan: Plan, block_n: int, block_d: int, features: Tensor, *inputs: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    tiles = blocks(plan.rows, block_n)
    per_cell = features.new_empty((plan.photos, plan.rows, plan.clusters), dtype=plan.operand)
    per_program = features.new_empty((plan.photos, tiles, plan.clusters), dtype=torch.float32)
    per_row = features.new_empty((plan.photos, plan.rows), dtype=torch.float32)
    # One block of clusters stays in registers between the two passes, and never touches the scratch space.
    scratch = torch.empty_like(per_cell, dtype=torch.float32) if plan.clusters > BLOCK_K else per_row
    kernel[(plan.photos * tiles,)](
        features, *inputs, per_cell, per_program, per_row, scratch, plan.height, plan.width, plan.rows,
        plan.dim, plan.clusters, plan.pools, plan.precision, block_n, block_d, BLOCK_K,
        **LAUNCH,
    )  # fmt: skip
    return per_cell, per_program, per_row
