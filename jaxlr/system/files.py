"""Writing files so that each is either whole or untouched."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from jaxlr.errors import InputError

_SCRATCH, _LOCK = ".jaxlr-", ".jaxlr.lock"
_LOCK_SECONDS = 2  # A holder only renames a few files, so one that takes longer is stuck.


def write_json(path: Path, record: object) -> None:
    text = json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _check_ordinary(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not an ordinary file. Choose another name.")


def check_destination(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any long work, a path that is one of `inputs` or cannot be written."""
    _check_ordinary(path)
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"That would overwrite {path}, which is an input. Write elsewhere.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder, prefix=_SCRATCH).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Write elsewhere.") from None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Keep two runs from interleaving their files, if the folder can be locked soon."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError, ImportError):
            from filelock import FileLock  # Slow to import, and saving one file needs no lock.

            held.enter_context(FileLock(folder / _LOCK).acquire(_LOCK_SECONDS, 0.005))
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    scratch = folder / f"{_SCRATCH}{os.urandom(8).hex()}"
    # On Windows, a file made in a private folder would stay private after its move.
    scratch.mkdir(0o777 if os.name == "nt" else 0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_all_or_none(files: list[Path], folder: Path, spare: Path) -> None:
    """Copies of the earlier files wait in `spare`, to be restored after a failure or Ctrl-C."""
    earlier = {file.name for file in files if (folder / file.name).exists()}
    for file in files:
        if file.name in earlier:
            shutil.copymode(folder / file.name, file)  # a private file stays private
            if len(files) > 1:
                shutil.copy2(folder / file.name, spare)
    try:
        for file in files:
            file.replace(folder / file.name)
    except BaseException:
        for name in (file.name for file in files if not file.exists()):
            if name not in earlier:
                (folder / name).unlink()
            elif len(files) > 1:
                (spare / name).replace(folder / name)
        raise


@contextmanager
def replacing_in(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder`, together, once the block succeeds."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _scratch_in(folder) as scratch:
            yield scratch
            files = sorted(scratch.iterdir())
            for file in files:
                _check_ordinary(folder / file.name)
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            alone = _alone_in(folder) if len(files) > 1 else nullcontext()
            with _scratch_in(folder) as spare, alone:
                _move_all_or_none(files, folder, spare)
    except OSError as error:
        if error.errno:  # the scratch folder's name would mean nothing to the user
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    path = Path(path).resolve()
    with replacing_in(path.parent) as scratch:
        yield scratch / path.name
