import doctest
import re
from pathlib import Path

import pytest

import jaxlr
from jaxlr.cli.config import keys_of
from jaxlr.jobs.settings import Experiment, TrainSettings
from jaxlr.solvers.solution import Status

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = {
    name: blocks
    for name, text in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, block in enumerate(EXAMPLES[page], 1):
        exec(compile(block, f"{page}, example {number}", "exec"), namespace)


@pytest.mark.parametrize(
    "name", [n for n in jaxlr.__all__ if not re.search("_version|Error|Warning", n)]
)
def test_each_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(getattr(jaxlr, name).__doc__, {}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for link in re.findall(r"\]\(([\w./-]+)[#)]", text):
            assert (folder / link).exists(), (name, link)
        assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"]


def test_the_reference_names_every_setting_and_status():
    for name in [*keys_of(TrainSettings), *keys_of(Experiment), *Status.__members__]:
        assert f"`{name}`" in PAGES["reference.md"]
