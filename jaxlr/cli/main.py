"""Running a command, and turning what goes wrong into one message and an exit status."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from jaxlr.cli import cluster, runtime
from jaxlr.cli.printing import complain
from jaxlr.errors import InputError

_ABOUT_THE_CACHE = "persistent compilation cache"  # JAX gives these warnings no class of their own


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not (_ABOUT_THE_CACHE in str(message) and runtime.discard_cache()):
        complain("warning", message)


@contextmanager
def _quitting_at_once() -> Iterator[None]:
    """For start-up, which has nothing to undo.

    JAX's import would turn a KeyboardInterrupt into an ImportError, or print it and go on.
    """

    def leave(*_: object) -> None:
        complain("error", "Interrupted.")
        sys.stderr.flush()
        os._exit(130)

    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, before if before == signal.SIG_IGN else leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _needs_jax(flags: Namespace) -> bool:
    """As far as the flags show. `train` finds out about descent from its settings."""
    if flags.command != "train":
        return hasattr(flags, "device")
    return flags.device == "gpu" or flags.all_devices or flags.coordinator is not None


def _run(flags: Namespace, own_process: bool) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.filterwarnings("always", f".*{_ABOUT_THE_CACHE}")
        with _quitting_at_once() if own_process else nullcontext():
            if hasattr(flags, "coordinator"):
                cluster.join(flags)
            if _needs_jax(flags):
                runtime.start_jax(flags.device)
            command = import_module(f"jaxlr.cli.commands.{flags.command}")
        status: int | None = command.run(flags)
    sys.stdout.flush()
    return status or 0


def _reporting_failure(flags: Namespace, own_process: bool) -> int:
    try:
        return _run(flags, own_process)
    except KeyboardInterrupt:
        problem, status = "Interrupted.", 130
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        return 141
    except InputError as error:
        problem, status = str(error), 2
    except OSError as error:
        problem, status = f"{error.filename or 'Reading or writing'}: {error.strerror or error}.", 2
    except MemoryError:
        problem, status = "Out of memory. Use a sample of the rows, or fewer columns.", 2
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):  # JAX gives this no class of its own
            raise
        problem = "The device is out of memory. Give --dtype float32 or --device cpu."
        status = 2
    complain("error", problem)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` the process is ours alone, and is tuned for one short job."""
    with _quitting_at_once() if argv is None else nullcontext():
        from jaxlr.cli.parser import build_parser

        flags = build_parser().parse_args(argv)
    if argv is not None:
        return _reporting_failure(flags, own_process=False)
    with runtime.own_process():
        return _reporting_failure(flags, own_process=True)
