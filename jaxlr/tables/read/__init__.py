"""Files to frames: whole and typed for training, or in chunks of raw cells for scoring."""

from jaxlr.tables.read.parts import read_parts
from jaxlr.tables.read.streaming import read_chunks
from jaxlr.tables.read.whole import read_table

__all__ = ["read_chunks", "read_parts", "read_table"]
