"""A progress bar for fits that take a while."""

import sys
import time
from typing import Self

_QUIET_SECONDS = 1.0  # a bar for shorter work would only flicker
_WIDTH = 30  # with its label, it fits 80 columns


class Progress:
    """Drawn on a terminal once the work has run for a second, and wiped at the end."""

    def __init__(self) -> None:
        self._started, self._drawn = time.perf_counter(), False

    @property
    def is_shown(self) -> bool:
        is_slow = time.perf_counter() - self._started > _QUIET_SECONDS
        return is_slow and sys.stderr is not None and sys.stderr.isatty()

    def show(self, label: str, share: float) -> None:
        if self.is_shown:
            self._drawn = True
            self._write(f"{label} [{'#' * int(_WIDTH * share):<{_WIDTH}}] {share:4.0%}")

    def _write(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            self._write("")
