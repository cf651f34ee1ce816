"""Utilities that know nothing of supernovae: compilation, executors, caching and formatting."""
