"""Fitting a `KernelMachine` with one of the SVM solvers."""

import importlib

import numpy as np

from keras_risan.models.kernel import KernelMachine
from keras_risan.selection.operating_point import DEFAULT_COST
from keras_risan.training.svm.solver import Solver, compute_squared_distances
from keras_risan.training.task import Task
from keras_risan.utils.errors import RisanError
from keras_risan.utils.limits import MAX_SVM_ROWS, check_limit

_SELECTION_FOLD_COUNT = 3


def load_solver(method: str) -> Solver:
    """Import the solver of "dh-svm" or "sdr-svm", whose libraries no other method needs."""
    solver: Solver = importlib.import_module(f"{__package__}.{method.replace('-', '_')}").SOLVER
    return solver


def fit_kernel_machine(method: str, task: Task) -> KernelMachine:
    """Select the hyperparameters by cross-validation, then solve once for each member's rows."""
    trainer, solver = task.trainer, load_solver(method)
    if task.classes is None or len(task.classes) != 2 or len(trainer.x.shape) != 2:
        raise RisanError(
            f"`method={method!r}` needs a table with two classes. Use a neural method."
        )
    indices = np.unique(np.concatenate(trainer.training_indices))
    check_limit(len(indices), MAX_SVM_ROWS, "training rows for an SVM", "Use a neural method.")
    d, support = task.point.d or 2 * DEFAULT_COST, trainer.x[indices]
    distances, signs = compute_squared_distances(support), 2.0 * trainer.y[indices] - 1
    folds = task.folds[indices] % _SELECTION_FOLD_COUNT
    gamma, regularization = solver.select_hyperparameters(distances, signs, folds, d)
    kernel = np.exp(-gamma * distances)
    member_count = len(trainer.training_indices)
    coefficients, offsets = np.zeros((member_count, len(indices))), np.zeros((member_count, 2))
    for member, member_indices in enumerate(trainer.training_indices):
        rows = np.searchsorted(indices, member_indices)
        solution = solver.solve(kernel[np.ix_(rows, rows)], signs[rows], d, regularization)
        coefficients[member, rows], offsets[member] = solution.weights, solution[1:]
    return KernelMachine.from_solution(
        support, coefficients, offsets, gamma, regularization, d, task.classes
    )
