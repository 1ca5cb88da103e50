"""The manual and the docstrings: their examples run, and print what they show.

In a page, each `python` block runs, in one namespace for the page. A `text` block straight after
an example is its output, in which a line of `...` stands for any lines. An `sh` block runs only if
it has such output, which may be an extract. Output that varies goes in a block with no language.
"""

import doctest
import io
import re
import shlex
import shutil
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest

import jaxlr
from jaxlr.cli import main
from jaxlr.cli.config import keys_of
from jaxlr.jobs.settings import Experiment, TrainSettings

pytestmark = pytest.mark.usefixtures("quick_compiles")
ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
EXAMPLES = {
    name: [
        (language, code, shown)
        for language, code, shown in BLOCK.findall(text)
        if language == "python" or (language == "sh" and shown)
    ]
    for name, text in PAGES.items()
}
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "jaxlr").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def tutorial_files(tmp_path_factory):
    """The tables that the churn tutorial makes, and that the other pages' commands read."""
    folder = tmp_path_factory.mktemp("tutorial")
    language, code, _ = EXAMPLES["tutorial-churn.md"][0]
    with chdir(folder):
        output_of(language, code, {})
    return folder


def output_of(language, code, namespace):
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with redirect_stdout(output), redirect_stderr(output), warnings.catch_warnings():
        if language == "python":
            exec(code, namespace)
        else:
            warnings.simplefilter("default", jaxlr.JaxlrWarning)  # a command prints these
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert (program, main(arguments)) == ("jaxlr", 0), line
    output.seek(0)
    return output.read()


def comparable(text):
    """Without line breaks, and without the errors under 1e-6 that differ between processors."""
    return re.sub(r"\d\.\de-(0[7-9]|1\d)|0\.0e\+00", "0", " ".join(text.split()))


def matches(shown, printed, is_extract):
    pattern = ".*".join(re.escape(comparable(part)) for part in shown.split("\n...\n"))
    return (re.search if is_extract else re.fullmatch)(pattern, comparable(printed))


@pytest.mark.parametrize("page", [name for name, examples in EXAMPLES.items() if examples])
def test_a_pages_examples_print_what_it_shows(page, tutorial_files, tmp_path, monkeypatch):
    shutil.copytree(tutorial_files, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code, shown in EXAMPLES[page]:
        printed = output_of(language, code, namespace)
        if shown and not matches(shown, printed, is_extract=language == "sh"):
            pytest.fail(f"{code}\nThe page shows:\n{shown}\nIt printed:\n{printed}", pytrace=False)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False)
    # Without the module's own names, so that each example works when it is copied.
    for docstring in doctest.DocTestFinder().find(import_module(module), globs={}):
        runner.run(docstring)
    assert runner.tries and not runner.failures


def test_each_public_name_has_an_example():
    for name in jaxlr.__all__:
        if not re.search("_version|Error|Warning", name):
            assert ">>>" in getattr(jaxlr, name).__doc__, name


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", PAGES[page]):
        target = folder / (file or page)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    for name in PAGES.keys() - {"README.md"}:
        assert f"(docs/{name})" in PAGES["README.md"]


def test_the_reference_names_every_setting_and_status():
    for name in [*keys_of(TrainSettings), *keys_of(Experiment), *jaxlr.Status.__members__]:
        assert f"`{name}`" in PAGES["reference.md"]
