"""The `Catalogue` of supernovae, and the operations on it."""
