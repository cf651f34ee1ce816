"""Likelihoods and simulators. A model evaluates its likelihood, and `inference` solves it."""
