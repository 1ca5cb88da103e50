"""Solver settings: pytrees whose numbers are traced and whose counts are static."""

from contextlib import suppress
from dataclasses import fields
from functools import cache
from math import isfinite
from numbers import Integral, Real
from typing import Any, TypeVar

from jaxlr.errors import InputError

Settings = TypeVar("Settings")


def with_values(settings: Settings, **values: Any) -> Settings:
    """A copy with other `values`, unchecked: they may be tracers or `vmap` axes."""
    copy = object.__new__(type(settings))
    vars(copy).update(vars(settings), **values)
    return copy


def _is_static(value: Any) -> bool:
    """Whether an optimizer's option shapes its program: a count, a flag, a name or a function."""
    return type(value) is int or isinstance(value, bool | str | None) or _is_function(value)


def _is_function(value: Any) -> bool:
    """Other than a `jax.tree_util.Partial`, which is a pytree."""
    import jax

    return callable(value) and not isinstance(value, jax.tree_util.Partial)


def unsigned(settings: Any) -> list[Any]:
    """The traced numbers that may not be negative."""
    names = (name for name in settings.traced if name not in ("options", "seed"))
    return [value for name in names if not callable(value := getattr(settings, name))]


@cache
def register_pytree(cls: Any) -> None:
    """Let a solver pass through `jit`. A `traced` field that holds a function is static."""
    import jax

    def flatten(settings: Any) -> tuple[list[Any], Any]:
        values = {field.name: getattr(settings, field.name) for field in fields(cls)}
        options = values.get("options", {})
        # JAX rebuilds pytrees with axes and flags for leaves, so a copy keeps the first split.
        static = vars(settings).get("_static", [k for k, v in options.items() if _is_static(v)])
        fixed = {k: v for k, v in options.items() if k in static}
        if fixed:
            values["options"] = {k: v for k, v in options.items() if k not in fixed}
        names = tuple(name for name in cls.traced if not _is_function(values[name]))
        leaves = [values.pop(name) for name in names]
        return leaves, (names, tuple(values.items()), tuple(fixed.items()))

    def unflatten(layout: Any, leaves: Any) -> Any:
        names, static, fixed = layout
        values = dict(static) | dict(zip(names, leaves, strict=True))
        if fixed:
            values["options"] = dict(fixed) | values["options"]
        return with_values(object.__new__(cls), **values, _static=tuple(dict(fixed)))

    with suppress(ValueError):  # another thread came first
        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


def check_number(name: str, value: Any) -> None:
    """Arrays pass, since they may be traced; a solver reports a bad one as a status."""
    if value is None or (hasattr(value, "shape") and not isinstance(value, Real)):
        return
    if not (isinstance(value, Real) and isfinite(value) and value > 0):  # type: ignore[operator]
        raise InputError(f"{name} must be a positive number; got {value!r}.")


def check_count(name: str, value: Any, most: int = 2**30) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
