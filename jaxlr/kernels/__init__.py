"""The objective's sums over rows, and the places where rows can be held.

Only `objective`, `traced_rows`, `device_rows` and `compiling` import JAX.
"""
