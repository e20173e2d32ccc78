"""Solvers of the SVM baselines."""
