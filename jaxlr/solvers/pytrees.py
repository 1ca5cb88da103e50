"""Solver settings as pytrees, whose numbers are traced and whose counts are static."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import Field, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

Settings = TypeVar("Settings")


class Traceable(Protocol):
    """A dataclass of settings that names the fields which may be traced."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    traced: ClassVar[tuple[str, ...]]


class _Layout(NamedTuple):
    traced: tuple[str, ...]
    static: tuple[tuple[str, object], ...]
    static_options: tuple[tuple[str, object], ...]


def with_values(settings: Settings, **values: object) -> Settings:
    """A copy with other `values`, unchecked: they may be tracers or `vmap` axes."""
    copy = object.__new__(type(settings))
    vars(copy).update(vars(settings), **values)
    return copy


def _is_static(value: object) -> bool:
    """Whether an optimizer's option shapes its program: a count, a flag, a name or a function."""
    return type(value) is int or isinstance(value, bool | str | None) or _is_function(value)


def _is_function(value: object) -> bool:
    """Other than a `jax.tree_util.Partial`, which is a pytree."""
    import jax

    return callable(value) and not isinstance(value, jax.tree_util.Partial)


def unsigned(settings: Traceable) -> list[object]:
    """The traced numbers that may not be negative."""
    names = (name for name in settings.traced if name not in ("options", "seed"))
    return [value for name in names if not callable(value := getattr(settings, name))]


@cache
def register_pytree(cls: type[Traceable]) -> None:
    """Let a solver pass through `jit`. A `traced` field that holds a function is static."""
    import jax

    def flatten(settings: Traceable) -> tuple[list[object], _Layout]:
        values = {field.name: getattr(settings, field.name) for field in fields(cls)}
        options = values.get("options", {})
        # JAX rebuilds pytrees with axes and flags for leaves, so a copy keeps the first split.
        static = vars(settings).get("_static", [k for k, v in options.items() if _is_static(v)])
        fixed = {k: v for k, v in options.items() if k in static}
        if fixed:
            values["options"] = {k: v for k, v in options.items() if k not in fixed}
        names = tuple(name for name in cls.traced if not _is_function(values[name]))
        leaves = [values.pop(name) for name in names]
        return leaves, _Layout(names, tuple(values.items()), tuple(fixed.items()))

    def unflatten(layout: _Layout, leaves: Iterable[Any]) -> Traceable:
        values = dict(zip(layout.traced, leaves, strict=True))
        values.update(layout.static)
        if fixed := dict(layout.static_options):
            values["options"] = fixed | values["options"]
        return with_values(object.__new__(cls), **values, _static=tuple(fixed))

    with suppress(ValueError):  # another thread came first
        jax.tree_util.register_pytree_node(cls, flatten, unflatten)
