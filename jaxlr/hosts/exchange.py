"""Passing host values between the processes that a mesh spans, through JAX's collectives."""

import io
import json
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.version import __version__

if TYPE_CHECKING:
    from jax.sharding import Mesh

_FIRST_BYTES = 4096  # most messages fit, and so take one collective
_ARRAY = {"an array": "follows"}  # what stands for one in the JSON


def hosts_of(mesh: "Mesh | None") -> Hosts:
    if mesh is None or not getattr(mesh, "is_multi_process", False):
        return ALONE
    import jax

    for devices in (mesh.devices.flat, jax.devices()):
        counts = Counter(device.process_index for device in devices)
        if len(counts) != jax.process_count() or len(set(counts.values())) > 1:
            raise InputError(
                "A mesh that spans processes needs equally many devices from every process, and "
                f"the counts by process are {dict(counts)}."
            )
    return _all_processes()


@cache
def _all_processes() -> Hosts:
    import jax

    hosts = Hosts(_exchange, jax.process_index())
    # Other versions would make other calls, and wait for one another for ever.
    hosts.agree(version_of_jaxlr=__version__, version_of_JAX=jax.__version__)
    return hosts


def _encoded(value: object) -> bytes:
    """A line of JSON, then its arrays. A pickle would let whoever joins the job run code."""
    arrays = io.BytesIO()

    def set_aside(item: np.ndarray | np.generic) -> object:
        if isinstance(item, np.generic):
            return item.item()
        np.save(arrays, item, allow_pickle=False)
        return _ARRAY

    return json.dumps(value, default=set_aside).encode() + b"\n" + arrays.getvalue()


def _decoded(message: np.ndarray) -> Any:
    stream = io.BytesIO(message.tobytes())
    line = stream.readline()
    return json.loads(line, object_hook=lambda found: np.load(stream) if found == _ARRAY else found)


def _all_gathered(message: np.ndarray, size: int) -> np.ndarray:
    import jax
    from jax.experimental.multihost_utils import process_allgather

    padded = np.zeros(size, np.uint8)
    padded[: len(message)] = message[:size]
    try:
        return np.asarray(process_allgather(padded))
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        raise ConnectionError(f"Lost contact with another process ({error})") from error


def _exchange(value: object) -> list[Any]:
    """Every process's value. A message starts with its own length, in eight bytes."""
    body = _encoded(value)
    message = np.frombuffer((8 + len(body)).to_bytes(8, "little") + body, np.uint8)
    messages = _all_gathered(message, _FIRST_BYTES)
    sizes = [int.from_bytes(each[:8].tobytes(), "little") for each in messages]
    if max(sizes) > _FIRST_BYTES:  # a power of two, since each size compiles anew
        messages = _all_gathered(message, 1 << max(sizes).bit_length())
    return [_decoded(each[8:size]) for each, size in zip(messages, sizes, strict=True)]
