"""`jaxlr gradcheck`: our gradient, or the user's, against autodiff and differences."""

import importlib
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxlr
from jaxlr.cli import config, printing
from jaxlr.errors import InputError
from jaxlr.gradcheck.result import GradientCheck
from jaxlr.jobs import checks, inputs
from jaxlr.jobs.reading import read
from jaxlr.jobs.settings import TableSettings
from jaxlr.system.files import check_destination
from jaxlr.tables.text import aligned


def _imported(reference: str) -> Callable[..., object]:
    """The function that `module:function` names. The current folder is searched first."""
    module, _, name = reference.rpartition(":")
    folder = str(Path(module).parent.resolve())
    sys.path.insert(0, folder)
    try:
        return getattr(importlib.import_module(Path(module).name.removesuffix(".py")), name)
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"Cannot load {reference!r} as module:function ({error!r}).") from None
    finally:
        sys.path.remove(folder)


def verdicts(results: dict[str, GradientCheck]) -> str:
    """A line for each problem, then the details of the first that is not ok."""
    lines = [["problem", "verdict", "differences", "autodiff", "Hessian"]]
    for name, result in results.items():
        errors = result.finite_difference_error, result.autodiff_error, result.hessian_error
        lines.append([name, result.verdict, *("-" if e is None else f"{e:.1e}" for e in errors)])
    details = [f"\n{name}\n{result}" for name, result in results.items() if result.verdict != "ok"]
    table = textwrap.indent(aligned(lines), "  ")
    return "\n".join(["Gradient check: relative error against each reference", table, *details[:1]])


def run(flags: Namespace) -> int:
    if flags.plot is not None:
        from jaxlr.report import figures  # which imports matplotlib

        check_destination(flags.plot, flags.data)
        figures.picture_format(flags.plot)  # so that a wrong one is refused before the work
    own: dict[str, Any] = {
        name: _imported(given) for name in ("gradient", "loss") if (given := getattr(flags, name))
    }
    if flags.data is None:
        problems = checks.builtin_gradient_problems()
    else:
        settings = config.from_flags(TableSettings, flags, {})
        data = inputs.dataset(read(flags.data, settings), settings)
        printing.show(*map(printing.wrapped, data.table.schema.notes()))
        problems = {flags.data.name: checks.gradient_problem(data)}
    results = {name: jaxlr.check_gradient(**problem, **own) for name, problem in problems.items()}
    printing.show(verdicts(results))
    if flags.plot is not None:
        study = jaxlr.step_size_study(**next(iter(problems.values())), **own)
        figures.save(figures.plot_step_sizes(study), flags.plot)
    return int(any(result.verdict != "ok" for result in results.values()))
