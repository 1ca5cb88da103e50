"""Where a matrix is held while it is fitted, and in what units the solver sees its columns."""

import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlr.hosts.group import own_rows
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.host_rows import HostRows
from jaxlr.kernels.matrices import Matrix, Sparse, rows_at
from jaxlr.kernels.rows import ALL_ROWS, Outcomes
from jaxlr.kernels.units import Units, gains, log_sizes, medians, sample_index

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxlr.kernels.device_rows import DeviceRows

FLOAT64 = np.dtype(np.float64)
# Cells of X times row sets. A CPU takes several seconds over so many, which is what importing JAX,
# compiling and copying X to an accelerator are likely to cost.
_WORTH_AN_ACCELERATOR = 2**31
_FAR_OFFSET = 1e3  # ordinary sizes: a column so far from zero is never read in place


class DesignOptions(NamedTuple):
    standardize: bool
    fit_intercept: bool
    needs_device: bool  # because the solver is a JAX program
    mesh: "Mesh | None"

    @property
    def uses_jax(self) -> bool:
        return self.needs_device or self.mesh is not None


def _wants_accelerator(work: int) -> bool:
    """If the caller made one JAX's default device, or one is installed and the job repays it."""
    if "jax" in sys.modules and (chosen := sys.modules["jax"].default_device.value) is not None:
        return getattr(chosen, "platform", chosen) != "cpu"
    if work < _WORTH_AN_ACCELERATOR or os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    if not any(map(find_spec, ("jax_plugins", "libtpu"))):
        return False
    import jax

    return jax.default_backend() != "cpu"


def place(
    X: Matrix,
    outcomes: Outcomes,
    masks: np.ndarray | None,
    units: Units,
    dtype: np.dtype,
    options: DesignOptions,
) -> "HostRows | DeviceRows":
    """On a JAX device if the data or the solver is there, or that is faster; or else in NumPy."""
    own, hosts = own_rows(np.asarray(X) if isinstance(X, Sparse) else X)
    work = len(X) * X.shape[1] * (1 if masks is None else len(masks))
    if isinstance(own, np.ndarray) and not (options.uses_jax or _wants_accelerator(work)):
        return HostRows.of(own, outcomes, masks, units, dtype)
    from jaxlr.kernels.device_rows import DeviceRows

    if options.needs_device and not options.standardize and isinstance(own, np.ndarray):
        own = own.astype(dtype, copy=False)  # so that it is not shifted: descent is on raw columns
    rows = DeviceRows.of(
        own, outcomes, masks, units, dtype, options.mesh, hosts.bounds, options.needs_device
    )
    hosts.check_in()  # a compiled program would wait for a process that has failed
    return rows


def _log_sizes_of_all_rows(
    X: Matrix,
    columns: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray | None,
    options: DesignOptions,
) -> list[np.ndarray]:
    """`log_sizes` of some columns, by a pass."""
    own, hosts = own_rows(X)
    picked = columns
    if not is_jax(own):  # on a device, reading every column is cheaper than compiling a selection
        X, centre = hosts.matrix(np.take(own, columns, axis=1)), centre[columns]
        picked = np.arange(len(columns))
    dtype = np.dtype(np.float32) if X.dtype == np.float32 else FLOAT64
    unlabelled, shifted = Outcomes(np.zeros(len(X), bool), weights), Units(centre, 1 + 0 * centre)
    rows = place(X, unlabelled, None, shifted, dtype, options._replace(needs_device=False))
    return [part[0, 0, picked] for part in rows.total_by_set(sums.log_sizes, np.array([ALL_ROWS]))]


def choose_units(X: Matrix, weights: np.ndarray | None, options: DesignOptions) -> Units:
    """From a few rows, and from all for any column that is constant in those."""
    sample = rows_at(X, np.asarray(sample_index(len(X), weights))).astype(np.float64)
    centre = np.nan_to_num(medians(sample)) if options.fit_intercept else np.zeros(X.shape[1])
    sample -= centre
    logs, counts = map(np.asarray, log_sizes(sample, np.ones(len(sample))))
    if len(rare := np.flatnonzero(counts == 0)):
        logs[rare], counts[rare] = _log_sizes_of_all_rows(X, rare, centre, weights, options)
    gain = np.nan_to_num(gains(logs, counts, sample), nan=1, posinf=1)
    # A constant column has no size. This one makes sure that its centre is subtracted exactly.
    return Units(centre, np.where((counts == 0) & (centre != 0), _FAR_OFFSET / abs(centre), gain))
