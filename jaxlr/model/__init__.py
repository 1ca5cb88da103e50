"""A fitted model: its predictions, its file, and the ways to explain it and hand it over."""

from jaxlr.model.model import Model, load

__all__ = ["Model", "load"]
