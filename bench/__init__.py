"""Benchmarks. From the repository root: `python -m bench`, or `python -m bench.NAME --help`."""
