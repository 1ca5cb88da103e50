"""Sizes past which a table is refused before memory is spent on it."""

from jaxlr.errors import InputError
from jaxlr.system.machine import memory_bytes

MAX_COLUMNS = 100_000  # a wider table is more likely transposed, or split at the wrong separator
MAX_SPARSE_COLUMNS = 2**24  # the widest that hashed features are commonly made
MAX_LEVELS = 1_000_000  # each costs Python objects, and a place in the model's file
MAX_LINE_CHARACTERS = 2**24  # over 150 for each column of the widest table
MAX_BYTES = memory_bytes() // 2  # leaves room for one copy


def check_columns(count: int, limit: int | None = None) -> None:
    if count > (limit := limit or MAX_COLUMNS):
        raise InputError(
            f"The table has {count:,} columns and the limit is {limit:,}. Keep fewer, and "
            "check that each row is one case."
        )


def check_bytes(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} needs at least {size / 2**30:,.2f} GiB and the limit, half of the memory "
            f"here, is {MAX_BYTES / 2**30:,.2f} GiB. Use a sample of the rows or fewer columns."
        )
