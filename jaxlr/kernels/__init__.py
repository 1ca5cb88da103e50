"""The objective's sums over rows, and the places where rows can be held.

Only `objective`, `traced_rows`, `block_sizes`, `compiling` and the `device_` modules import JAX.
"""
