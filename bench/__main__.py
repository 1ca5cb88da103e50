"""Run one benchmark: python -m bench [NAME] [OPTIONS]. Each NAME has its own --help."""

import sys
from importlib import import_module

BENCHMARKS = {
    "peers": "fits and sweeps against other libraries (the default)",
    "chart": "draw docs/headline.svg from those results",
    "everyday": "the bootstrap, prediction, and whole scripts",
    "wide": "sparse text, and many targets",
    "descent": "gradient descent against loops",
    "curves": "curves and pairs against boosting, on public tables",
    "scoring": "predict, with and without reasons",
    "tables": "reading and encoding",
    "gradcheck": "the gradient checker",
    "gpu": "large problems on the default device",
    "hosts": "one process against two",
}

if __name__ == "__main__":
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(__doc__, "", *(f"  {name:10} {job}" for name, job in BENCHMARKS.items()), sep="\n")
    else:
        name = sys.argv.pop(1) if sys.argv[1:] and sys.argv[1] in BENCHMARKS else "peers"
        sys.argv[0] = f"python -m bench {name}"
        import_module(f"bench.{name}").main()
