import ast
import re
import subprocess
import sys
from pathlib import Path

import jaxlr

PACKAGE = Path(jaxlr.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")
}
# A module imports only from its own part, and from those before it.
LAYERS = [
    *("version", "errors", "type_aliases", "system", "hosts", "kernels", "solvers", "tables"),
    *("assess", "gradcheck", "model", "fitting", "jobs", "report", "estimators"),
    *("__init__", "cli", "__main__"),
]
# Only these know that a job's rows may be divided among processes.
AWARE_OF_HOSTS = {
    # They make the summaries that the rest of their part reads.
    *("tables/summaries", "tables/parsed", "tables/training", "tables/read/parts"),
    *("assess/feature_scan", "assess/gram", "kernels/matrices"),
    # They gather a call's arguments, check that all processes agree on them, and place the rows.
    *("fitting/prepare", "fitting/fit", "fitting/sweep", "fitting/data", "fitting/folds"),
    *("fitting/grouping", "fitting/placement", "fitting/pilot"),
    *("jobs/inputs", "jobs/study", "cli/commands/train"),
}


def imports(source):
    """Those that run: an import for type checkers alone makes no dependency."""
    tree = ast.parse(source)
    tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_point_down():
    for path, source in SOURCES.items():
        own = LAYERS.index(path.parts[0].removesuffix(".py"))
        for name in imports(source):
            root, *rest = name.split(".")
            if root == "jaxlr":
                assert LAYERS.index(rest[0] if rest else "__init__") <= own, (path, name)
            if path.parts[0] == "tables":
                assert not re.match(r"jax\b|jaxlr\.(kernels|solvers)", name), (path, name)


def test_few_modules_know_of_hosts():
    for path, source in SOURCES.items():
        if path.parts[0] != "hosts" and path.with_suffix("").as_posix() not in AWARE_OF_HOSTS:
            assert "jaxlr.hosts" not in source, path


def test_only_the_gradient_checker_uses_autodiff():
    autodiff = r"jax\.(grad|value_and_grad|jvp|vjp|jacfwd|jacrev|hessian|linearize)|optax\.lbfgs"
    users = {
        path.parts[0]
        for path, source in SOURCES.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and re.fullmatch(autodiff, ast.unparse(node))
    }
    users |= {
        p.parts[0] for p, s in SOURCES.items() if any(re.match(autodiff, n) for n in imports(s))
    }
    assert users == {"gradcheck"}


def test_work_on_arrays_changes_no_setting_and_needs_no_table_library():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlr
jaxlr.fit, jaxlr.sweep, jaxlr.solve, jaxlr.check_gradient
assert not jax.live_arrays()
model = jaxlr.fit([[1], [2], [3], [4]], [0, 1, 0, 1], l2=0)
model.predict([[5]]), model.summary()
assert dict(jax.config.values) == before
assert not {"pandas", "pyarrow", "matplotlib", "sklearn", "jinja2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_numpy_input_does_not_import_jax():
    script = """
import sys, warnings, numpy as np, pandas as pd, jaxlr
from jaxlr.estimators import LogisticRegressionCV
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = X[:, 0] > rng.logistic(size=300)
jaxlr.fit(X, y, l2=0, bootstrap=20).summary(), jaxlr.fit(X, y, firth=True).predict(X)
jaxlr.sweep(pd.DataFrame(X).assign(sign=np.where(X[:, 1] > 0, "up", "down")), y, l1=None, l2=0)
with warnings.catch_warnings(action="ignore"):
    LogisticRegressionCV().fit(X, y)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_export_exists():
    assert all(getattr(jaxlr, name) is not None for name in jaxlr.__all__)
