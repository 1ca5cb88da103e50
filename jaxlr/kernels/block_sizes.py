"""How many rows a JAX program reads at a time. The figures were tuned on AVX-512 cores."""

import jax

# From 0.12 on, XLA reads a loop's block where it lies, but is slow on one beyond the cache. Before,
# it copied each block, which costs one lane as much as its sums.
IS_NEWER_XLA = jax.__version_info__ >= (0, 12)

# On a CPU, (rows x lanes, rows x columns) stay in the cache of one core, or of the cores among
# which XLA divides a large operation.
_CELLS_ON_ONE_CORE, _CELLS_ON_ALL_CORES = (2**16, 2**18), (2**18, 2**20)
_CELLS_ON_GPU = 2**26  # enough work for each launch
_FEWEST_ROWS = 256  # with fewer, a turn of the loop costs more than its block
_MOST_ROWS = 2**14  # on a CPU, where a float32 sum over more would lose digits
_MOST_ROWS_FOR_ONE_LANE = 2**16  # which sums its rows in two stages
_CACHED_CELLS = 2**19


def _even(rows: int, wanted: int) -> int:
    """Equal blocks, in multiples of 128 rows, so that the last overlaps little."""
    if rows <= max(wanted, 2 * _FEWEST_ROWS):
        return rows
    count = -(-rows // wanted)
    return -(-rows // (count * 128)) * 128


def block_rows(rows: int, columns: int, lanes: int, on_cpu: bool, one_core: bool) -> int:
    """For a pass that serves so many lanes."""
    if on_cpu:
        per_lane, of_X = _CELLS_ON_ONE_CORE if one_core else _CELLS_ON_ALL_CORES
        # However wide X is, many lanes need enough rows for an efficient matrix product.
        by_width = max(of_X // columns, _FEWEST_ROWS // 2, 8 * min(lanes, 64))
        wanted = min(max(per_lane // lanes, _FEWEST_ROWS), by_width, _MOST_ROWS)
    else:
        wanted = max(_CELLS_ON_GPU // max(lanes, columns), _FEWEST_ROWS)
    return _even(rows, 1 << (wanted.bit_length() - 1))


def one_lane_block_rows(rows: int, columns: int, parts: int) -> int:
    """For one lane on a CPU, reading a column-major copy that is in so many parts."""
    wanted = min(-(-rows // parts), _MOST_ROWS_FOR_ONE_LANE)
    if IS_NEWER_XLA:
        wanted = min(wanted, max(_CACHED_CELLS // columns, _FEWEST_ROWS // 2))
    return _even(rows, wanted)
