"""Analyses that combine several fits: consistency, tension, and comparisons of cosmologies and methods."""
