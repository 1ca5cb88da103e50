"""Row sums of the objective, in pure JAX."""
