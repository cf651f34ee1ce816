"""Solvers, which are functions from a likelihood to a posterior, and the `Fit` that holds their results."""
