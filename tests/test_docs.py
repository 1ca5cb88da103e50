import re
from pathlib import Path

import pytest

from jaxlr.config import keys_of
from jaxlr.settings import Experiment, TrainSettings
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


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for link in re.findall(r"\]\(([\w./-]+)[#)]", text):
            assert (folder / link).exists(), (name, link)
        assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"]


def test_the_reference_names_every_setting_and_status():
    for name in [*keys_of(TrainSettings), *keys_of(Experiment), *Status.__members__]:
        assert f"`{name}`" in PAGES["reference.md"]
