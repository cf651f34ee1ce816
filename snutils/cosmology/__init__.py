"""Cosmologies, their distances, and the BAO and CMB probes."""
