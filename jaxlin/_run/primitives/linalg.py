"""Matrix products and factorisations. XLA calls the same LAPACK routines, from SciPy.

A factorisation that fails gives NaN, as in JAX, and never raises.
"""

import math
from typing import Any

import jax
import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from jaxlin._run.primitives.table import Equation, Kernel, Work, require, rule

MULTIPLY_ADD = 0.05  # the work of one, within BLAS
MATRIX = 4000  # the work of calling LAPACK for one matrix of a batch


def _product_work(eqn: Equation) -> float:
    (summed, _), _ = eqn.params["dimension_numbers"]
    left, right = eqn.inputs
    terms = math.prod(left.shape[axis] for axis in summed)
    return 2000 + MULTIPLY_ADD * terms * eqn.size + 0.3 * (left.size + right.size + eqn.size)


@rule("dot_general", work=_product_work, ignored=("preferred_element_type",))
def _dot_general(eqn: Equation, *, dimension_numbers: Any, precision: Any) -> Kernel:
    """As one batched product, of shapes (batch, rows, summed) and (batch, summed, columns)."""
    # On a CPU all of `Precision` means the same, but an algorithm may ask for fewer digits.
    plain = all(isinstance(each, jax.lax.Precision) for each in jax.tree.leaves(precision))
    require(plain, "a product by a certain algorithm")
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    (left, right), shape, dtype = eqn.inputs, eqn.output.shape, eqn.output.dtype
    require(np.result_type(left.dtype, right.dtype, dtype) == dtype, "a narrowing product")
    rows = [axis for axis in range(left.ndim) if axis not in (*left_batch, *left_summed)]
    columns = [axis for axis in range(right.ndim) if axis not in (*right_batch, *right_summed)]

    def merging(aval: Any, *groups: Any) -> Kernel:
        order = [axis for group in groups for axis in group]
        merged = [math.prod(aval.shape[axis] for axis in group) for group in groups]
        return lambda x: x.astype(dtype, copy=False).transpose(order).reshape(merged)

    as_left = merging(left, left_batch, rows, left_summed)
    as_right = merging(right, right_batch, right_summed, columns)
    # A sum of one term is a plain product, for which `matmul` is slow.
    one_term = all(left.shape[axis] == 1 for axis in left_summed)
    product: Kernel = np.multiply if one_term else np.matmul
    return lambda a, b: product(as_left(a), as_right(b)).reshape(shape)


def _factoring_work(passes: float) -> Work:
    """For a routine that makes about `passes` multiply-adds for each row and result's element."""

    def work(eqn: Equation) -> float:
        *batch, rows, _ = eqn.inputs[0].shape
        return MATRIX * math.prod(batch) + eqn.size * (5 + passes * MULTIPLY_ADD * rows)

    return work


def _for_each_matrix(eqn: Equation, routine: Kernel) -> Kernel:
    """`routine` gives a sequence of results for one matrix. The leading axes are a batch."""
    require(all(aval.size for aval in eqn.inputs), "an empty matrix")
    batch = eqn.inputs[0].shape[:-2]

    def run(*operands: Any) -> Any:
        results = [np.empty(aval.shape, aval.dtype) for aval in eqn.outputs]
        for index in np.ndindex(batch):
            found = routine(*[operand[index] for operand in operands])
            for result, each in zip(results, found, strict=True):
                result[index] = each
        return results if eqn.multiple_results else results[0]

    return run


@rule("cholesky", work=_factoring_work(1))
def _cholesky(eqn: Equation) -> Kernel:
    potrf = get_lapack_funcs("potrf", dtype=eqn.output.dtype)

    def factor(matrix: Any) -> Any:
        lower, failed = potrf(matrix, lower=True, clean=False)
        return [np.nan if failed else lower]

    return _for_each_matrix(eqn, factor)


@rule("triangular_solve", work=_factoring_work(2), ignored=("conjugate_a",))
def _triangular_solve(
    eqn: Equation, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool
) -> Kernel:
    trsm = get_blas_funcs("trsm", dtype=eqn.output.dtype)
    options = {"side": not left_side, "lower": lower, "trans_a": transpose_a, "diag": unit_diagonal}
    return _for_each_matrix(eqn, lambda a, b: [trsm(1, a, b, **options)])


@rule("lu", work=_factoring_work(2))
def _lu(eqn: Equation) -> Kernel:
    getrf = get_lapack_funcs("getrf", dtype=eqn.output.dtype)

    def factor(matrix: Any) -> Any:
        factors, pivots, _ = getrf(matrix)  # a singular matrix still has its factors
        permutation = list(range(len(matrix)))
        for row, pivot in enumerate(pivots.tolist()):
            permutation[row], permutation[pivot] = permutation[pivot], permutation[row]
        return factors, pivots, permutation

    return _for_each_matrix(eqn, factor)


@rule("eigh", work=_factoring_work(40), ignored=("sort_eigenvalues",))
def _eigh(eqn: Equation, *, lower: bool, subset_by_index: Any, algorithm: Any) -> Kernel:
    require(subset_by_index is None and algorithm is None, "some eigenvalues, or an algorithm")
    syevd = get_lapack_funcs("syevd", dtype=eqn.output.dtype)

    def decompose(matrix: Any) -> Any:
        values, vectors, failed = syevd(matrix, lower=lower)
        return (np.nan, np.nan) if failed else (vectors, values)

    return _for_each_matrix(eqn, decompose)


@rule("svd", work=_factoring_work(60))
def _svd(
    eqn: Equation, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, algorithm: Any
) -> Kernel:
    require(compute_uv and subset_by_index is None and algorithm is None, "a part of an SVD")
    gesdd = get_lapack_funcs("gesdd", dtype=eqn.inputs[0].dtype)

    def decompose(matrix: Any) -> Any:
        if not np.isfinite(matrix).all():  # LAPACK may never end
            return np.nan, np.nan, np.nan
        left, values, right, failed = gesdd(matrix, full_matrices=full_matrices)
        return (np.nan, np.nan, np.nan) if failed else (values, left, right)

    return _for_each_matrix(eqn, decompose)


@rule("qr", work=_factoring_work(4), ignored=("use_magma",))
def _qr(eqn: Equation, *, pivoting: bool, full_matrices: bool) -> Kernel:
    require(not pivoting, "a QR with pivoting")
    mode: Any = "complete" if full_matrices else "reduced"
    return _for_each_matrix(eqn, lambda matrix: np.linalg.qr(matrix, mode))
