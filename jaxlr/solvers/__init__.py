"""Solvers and the loop that they share, in pure JAX."""
