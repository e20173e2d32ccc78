"""The double hinge SVM (Grandvalet et al. 2009), solved in the dual."""

import math

import numpy as np
import piqp

from keras_risan.training.svm.solver import Solution, Solver
from keras_risan.utils.errors import RisanError
from keras_risan.utils.types import Array


def compute_outer_hinge(d: float) -> float:
    """Return the margin above which the loss is zero: the entropy of `d`, divided by `d`."""
    return (-d * math.log(d) - (1 - d) * math.log(1 - d)) / d


def compute_double_hinge(z: Array, d: float) -> Array:
    return np.asarray(
        d * np.maximum(compute_outer_hinge(d) - z, 0) + (1 - 2 * d) * np.maximum(-z, 0)
    )


def solve_dual(kernel: Array, signs: Array, d: float, c: float) -> tuple[Array, Array]:
    """Return the multipliers of the outer and inner hinges for `|w|²/2 + c sum(loss)`."""
    row_count = len(signs)
    gram = kernel * np.outer(signs, signs)
    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-6
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-7
    # The variables are divided by c, and a small ridge keeps a singular kernel solvable.
    solver.setup(
        np.asfortranarray(c * np.tile(gram, (2, 2)) + 1e-7 * np.eye(2 * row_count)),
        np.repeat([-compute_outer_hinge(d), 0.0], row_count),
        np.asfortranarray(np.tile(signs, (1, 2))),
        np.zeros(1),
        x_l=np.zeros(2 * row_count),
        x_u=np.repeat([d, max(1 - 2 * d, 1e-9)], row_count),
    )
    if (status := solver.solve()) != piqp.PIQP_SOLVED:
        raise RisanError(f"DH-SVM's solver stopped with {status}; use a neural method.")
    return c * solver.result.x[:row_count], c * solver.result.x[row_count:]


def solve_problem(kernel: Array, signs: Array, d: float, regularization: float) -> Solution:
    outer, inner = solve_dual(kernel, signs, d, 1 / (regularization * d * len(signs)))
    weights = (outer + inner) * signs
    f = kernel @ weights
    # The primal is piecewise linear in the bias, so its minimum lies at a hinge.
    hinges = np.concatenate([signs * compute_outer_hinge(d) - f, -f])
    totals = compute_double_hinge(signs * (f + hinges[:, None]), d).sum(axis=1)
    return Solution(weights, float(hinges[totals.argmin()]), math.log((1 - d) / d))


# The regularization is relative to d, the slope of the loss, so that one value suits every cost.
SOLVER = Solver(solve_problem, regularizations=(1e-3, 1e-4, 1e-5))
