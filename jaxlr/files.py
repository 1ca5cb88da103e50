"""Writing a file so that it is either whole or untouched."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    path = Path(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".jaxlr-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        scratch.replace(path)
