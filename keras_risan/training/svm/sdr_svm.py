"""The sparse double ramp SVM (Shah and Manwani 2019), by successive linear programs."""

from collections.abc import Iterator

import highspy
import numpy as np
from scipy import sparse

from keras_risan.training.svm.solver import Solution, Solver
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array

MU = 1.0
_SLACK = 1e-7  # Without it, rows at a breakpoint make the iteration cycle.
_MAX_ITERATIONS = 20


def _compute_ramp(a: Array) -> Array:
    return np.asarray((np.maximum(MU - a, 0) - np.maximum(-(MU**2) - a, 0)) / MU)


def compute_double_ramp(z: Array, rho: float, d: float) -> Array:
    return d * _compute_ramp(z - rho) + (1 - d) * _compute_ramp(z + rho)


def _build_program(kernel: Array, signs: Array) -> highspy.Highs:
    """Return the constraints on the variables (a, b, rho, z, xi, zeta)."""
    row_count = len(signs)
    eye, ones, unbounded = sparse.eye(row_count), np.ones((row_count, 1)), -highspy.kHighsInf
    gram = kernel * np.outer(signs, signs)
    matrix = sparse.bmat(
        [
            [sparse.csr_matrix(gram), signs[:, None], None, -eye, None, None],
            [None, None, -ones, eye, eye, None],
            [None, None, ones, eye, None, eye],
        ],
        format="csr",
    )
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("presolve", "off")
    # Holding rho at mu or more stops the band from collapsing when lambda is small.
    lower_bounds = np.repeat(
        [0, unbounded, MU, unbounded, 0], [row_count, 1, 1, row_count, 2 * row_count]
    )
    highs.addVars(len(lower_bounds), lower_bounds, np.full(len(lower_bounds), -unbounded))
    lower, upper = (
        np.repeat(ends, [row_count, 2 * row_count]) for ends in ([0, MU], [0, -unbounded])
    )
    highs.addRows(
        3 * row_count, lower, upper, matrix.nnz, matrix.indptr, matrix.indices, matrix.data
    )
    return highs


def iterate_solutions(kernel: Array, signs: Array, d: float, penalty: float) -> Iterator[Solution]:
    """Yield each iterate toward the minimum of `penalty sum(a) + mean(double_ramp)`."""
    row_count = len(signs)
    highs = _build_program(kernel, signs)
    is_saturated = np.zeros((2, row_count), bool)  # Rows on the flat segment of each ramp.
    for _ in range(_MAX_ITERATIONS):
        first, second = d * is_saturated[0], (1 - d) * is_saturated[1]
        costs = np.concatenate(
            [
                np.full(row_count, penalty * row_count * MU),
                [0, second.sum() - first.sum()],
                first + second,
                np.repeat([d, 1 - d], row_count),
            ]
        )
        # Only the costs change, so HiGHS starts from the last basis.
        highs.changeColsCost(len(costs), np.arange(len(costs)), costs)
        highs.run()
        if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise RisanError(f"SDR-SVM's solver stopped with {status}; use a neural method.")
        a, (bias, rho), z, _ = np.split(
            highs.getSolution().col_value, [row_count, row_count + 2, 2 * row_count + 2]
        )
        yield Solution(a * signs, float(bias), float(rho))
        previous, is_saturated = is_saturated, z < np.array([[rho], [-rho]]) - MU**2 - _SLACK
        if (previous == is_saturated).all():
            return


def solve_problem(kernel: Array, signs: Array, d: float, regularization: float) -> Solution:
    *_, last = iterate_solutions(kernel, signs, d, regularization * d)
    return last


# The regularization is relative to d, the slope of the loss, so that one value suits every cost.
SOLVER = Solver(solve_problem, regularizations=(0.015, 0.005, 0.0015))
