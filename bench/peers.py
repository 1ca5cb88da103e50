"""jaxlr against its peers, each at its fastest settings that reach the same accuracy.

Peers get standardised columns, in their own precision and layout, for free; jaxlr standardises
within each fold, on the clock. Results are written after each problem.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.contenders import LIBRARIES, OURS
from bench.judge import GAP
from bench.problems import DTYPES, GENERATED, JOBS, QUICK, SUITE, Problem
from bench.race import race
from bench.timing import RESULTS, machine_peaks, publish, size, write_json
from bench.worker import Worker, save_task


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=JOBS)
    add("--sizes", nargs="+", type=size, metavar="ROWSxCOLUMNS", help="instead of the suite's")
    add("--data", nargs="+", choices=GENERATED, help="of the suite's, or at --sizes")
    add("--dtypes", nargs="+", choices=DTYPES, help="instead of the suite's")
    add("--tables", nargs="+", default=[], metavar="FILE:TARGET", help="real tables to add")
    add(
        "--peers",
        nargs="*",
        choices=list(LIBRARIES)[len(OURS) :],
        help="default: all that are installed",
    )
    add("--adelie", metavar="PYTHON", help="the Python of an environment with adelie")
    add("--repeats", type=int, default=5, help="the most warm runs")
    add("--out", type=Path, default=RESULTS)
    add("--reuse", action="store_true", help="take the peers' settings from OUT/tuned.json")
    add("--resume", action="store_true", help="keep the finished rows in OUT, and do the rest")
    add("--quick", action="store_true", help="tiny sizes: a check of accuracy, not a timing")
    flags = parser.parse_args()
    for table in flags.tables:
        if not Path(table.rpartition(":")[0]).is_file():
            parser.error(f"--tables takes FILE:TARGET, and {table} names no file")
    if flags.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return flags


def _problems(flags: argparse.Namespace) -> list[Problem]:
    problems = QUICK if flags.quick else SUITE
    if flags.sizes:
        sizes, kinds = ["{}x{}".format(*shape) for shape in flags.sizes], flags.data or ["plain"]
        problems = [Problem(job, s, data) for s in sizes for data in kinds for job in JOBS]
    problems = [problem for problem in problems if problem.data in (flags.data or GENERATED)]
    problems += [Problem(job, "", table) for table in flags.tables for job in ("sweep", "fit")]
    return [
        problem._replace(dtypes=tuple(sorted(set(flags.dtypes or problem.dtypes))))
        for problem in problems
        if problem.job in flags.jobs
    ]


def _pythons(flags: argparse.Namespace) -> dict[str, str]:
    found = {
        name: sys.executable
        for name, library in LIBRARIES.items()
        if find_spec(library.module.partition(".")[0])
    }
    if flags.adelie:
        found["adelie"] = str(Path(flags.adelie).absolute())
    wanted = list(LIBRARIES) if flags.peers is None else [*OURS, *flags.peers]
    if missing := [name for name in wanted if name not in found]:
        print(f"Not installed, so not raced: {', '.join(missing)}.", file=sys.stderr)
    return {name: found[name] for name in wanted if name in found}


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def main() -> None:
    flags = _parse()
    flags.out.mkdir(parents=True, exist_ok=True)
    tuned = _read(flags.out / "tuned.json")
    finished = _read(flags.out / "finished.json") if flags.resume else {}
    peaks, started = machine_peaks(), time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((flags.out / "workers.log").open("w"))
        workers = {
            (name, dtype): stack.enter_context(Worker(name, python, folder, log))
            for name, python in _pythons(flags).items()
            for dtype in DTYPES
        }
        for problem in _problems(flags):
            if problem.name in finished:
                continue
            print(f"{time.monotonic() - started:4.0f} s  {problem.name}", file=sys.stderr)
            save_task(task := problem.task(), folder)
            known = tuned[problem.name] = tuned.get(problem.name, {}) if flags.reuse else {}
            repeats = 1 if flags.quick else flags.repeats
            finished[problem.name] = race(problem, task, workers, known, repeats, peaks)
            write_json(flags.out / "tuned.json", tuned)
            write_json(flags.out / "finished.json", finished)
            rows = [row for part in finished.values() for row in part]
            publish("race", rows, flags.out, show=False, **peaks)
    if not finished:
        raise SystemExit("No problem matches these options.")
    print((flags.out / "race.txt").read_text())
    for name, rows in finished.items():
        for row in rows:
            if (row["gap"] or 0) > GAP:
                raise SystemExit(f"{row['library']} missed the gap of {GAP} on {name}.")


if __name__ == "__main__":
    main()
