"""Running a command, and turning what goes wrong into one message and an exit status."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxlr.cli import cluster, runtime
from jaxlr.cli.parser import build_parser
from jaxlr.errors import InputError
from jaxlr.tables.text import printable


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    if "persistent compilation cache" in str(message):
        runtime.discard_cache()
    else:
        print(f"warning: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    flags = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if hasattr(flags, "coordinator"):
                cluster.join(flags)
            if hasattr(flags, "device"):
                runtime.start_jax(flags.device)
            from jaxlr.cli import commands

            status: int | None = getattr(commands, flags.command)(flags)
            sys.stdout.flush()
            return status or 0
    except KeyboardInterrupt:
        problem, status = "Interrupted.", 130
    except BrokenPipeError:
        # The reader has had enough, as with `| head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        problem, status = str(error), 2
    except OSError as error:
        problem, status = f"{error.filename or 'Reading or writing'}: {error.strerror or error}.", 2
    except MemoryError:
        problem, status = "Out of memory. Use a sample of the rows, or fewer columns.", 2
    print(f"error: {printable(problem)}", file=sys.stderr)
    return status
