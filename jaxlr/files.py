"""Writing files so that each is either whole or untouched."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxlr.errors import InputError


def write_json(path: Path, record: Any) -> None:
    text = json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Keep two runs from interleaving their files."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def replacing_in(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder`, together, once the block succeeds."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".jaxlr-") as name:
        scratch = Path(name)
        yield scratch
        for file in scratch.iterdir():
            if (taken := folder / file.name).exists() and not taken.is_file():
                raise InputError(
                    f"{taken} exists and is not an ordinary file. Choose another name."
                )
            with file.open("rb+") as written:
                os.fsync(written.fileno())

        def move() -> None:
            for file in list(scratch.iterdir()):
                file.replace(folder / file.name)

        with _alone_in(folder):
            try:
                move()
            finally:
                move()  # after Ctrl-C half way, the rest must follow


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    path = Path(path).resolve()
    with replacing_in(path.parent) as scratch:
        yield scratch / path.name
