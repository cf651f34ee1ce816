"""Truths, mock data sets, and the simulators that need no likelihood."""
