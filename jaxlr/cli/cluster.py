"""Joining the other processes of a job, and leaving them after a failure."""

import ipaddress
import os
import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from jaxlr.cli.printing import complain
from jaxlr.errors import InputError

if TYPE_CHECKING:
    from jax.sharding import Mesh

_JOIN_SECONDS = 300  # a scheduler may start a job's tasks minutes apart
_SILENT_SECONDS = 30  # heartbeats have their own thread, so a busy process still sends them


def _check_address(address: str, listens: bool) -> None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and len(port) < 6 and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT; got {address!r}.")
    if listens:  # JAX crashes if it cannot
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            socket.create_server((host.strip("[]"), int(port)), family=family).close()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {address}: {error.strerror}. Give a free port, on an address "
                "of the host of process 0."
            ) from None


def _check_reachable(address: str) -> None:
    """Debian resolves a host's own name to 127.0.1.1, where no other node could join it."""
    if os.environ.get("SLURM_STEP_NUM_NODES", "1") == "1":
        return
    host = address.rpartition(":")[0].strip("[]")
    with suppress(OSError):  # JAX reports a name that does not resolve
        found = socket.getaddrinfo(host, None)[0][4][0]
        if ipaddress.ip_address(found).is_loopback:
            raise InputError(
                f"{host} is {found} here, which the job's other nodes cannot reach. Give "
                "--coordinator the first node's network address, as from `hostname -I`."
            )


def _own_gpus() -> list[int] | None:
    """JAX takes SLURM_LOCALID as the GPU's number, but a task that is shown one has only GPU 0."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [0] if shown and "," not in shown else None


def join(flags: Namespace) -> None:
    """Start `jax.distributed`, if the flags ask for it."""
    address, count, index = given = flags.coordinator, flags.processes, flags.process_index
    if not flags.slurm and given == (None, None, None):
        return
    if address is None or ((count, index) != (None, None) if flags.slurm else None in given):
        # Left to choose the address, JAX would listen on every interface.
        raise InputError(
            "Give --coordinator, with --processes and --process-index or else --slurm."
        )
    if not flags.slurm and not 0 <= index < count:
        raise InputError(f"--process-index counts from 0, and must be below {count}; got {index}.")
    is_first = os.environ.get("SLURM_PROCID") == "0" if flags.slurm else index == 0
    _check_address(address, listens=is_first)
    if flags.slurm:
        _check_reachable(address)
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            *given,
            local_device_ids=_own_gpus() if flags.slurm else None,
            cluster_detection_method="slurm" if flags.slurm else "deactivate",
            coordinator_bind_address=address,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_SILENT_SECONDS,
            shutdown_timeout_seconds=_SILENT_SECONDS,
        )
    except (ValueError, RuntimeError, KeyError) as error:
        raise InputError(f"Cannot join the other processes: {error}") from None


def mesh(flags: Namespace) -> "Mesh | None":
    """All devices of all processes, if the flags ask for more than the default one."""
    if not (flags.all_devices or flags.coordinator):
        return None
    import jax

    return jax.sharding.Mesh(jax.devices(), ("rows",))


@contextmanager
def leaving_at_once(many: bool) -> Iterator[None]:
    """After a failure that was not shared, JAX's own exit would wait for the others, then abort."""
    try:
        yield
    except (KeyboardInterrupt, ConnectionError, RuntimeError, ValueError) as error:
        if not many or isinstance(error, InputError):
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        problem = f"The job broke off. If another process has ended, its output says why. {error}"
        complain("error", "Interrupted." if interrupted else problem)
        os._exit(130 if interrupted else 1)
