"""The `jaxlr` command. It parses, calls and prints, and computes nothing."""

from jaxlr.cli.main import main

__all__ = ["main"]
