"""The report as Chromium lays it out, on a phone, on A4 paper and on a desktop."""

import html
import json
import os
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.test_support import customers, train

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    CHROMIUM is None, reason="Chromium is absent: apt-get install chromium fonts-dejavu-core"
)
WIDTHS = {"phone": 390, "A4": 703, "tablet": 820, "desktop": 1280}  # A4 less its margins
WIDE_FONT = "<style>body { font-family: 'DejaVu Sans', Verdana, sans-serif }</style>"
FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
)
FAULTY = """<html><head></head><body><p style="width: 2rem; overflow-wrap: anywhere">tenure</p>
<div style="overflow: auto"><pre>LONG</pre></div><details><pre>folded</pre></details>
<p>under</p><p style="margin-top: -2rem">over</p></body></html>"""
RUNS = {
    "default": (),
    "unpenalised": ("--l2", 0, "--costs", 12_500, 4_000_000, "--weight", "worth"),
    "rates": ("--learning-rate", 0.0001, 0.003, 0.1, 1, 30, 1000, "--epochs", 30, "--l2", 0, 1, 50),
    "lasso": ("--lasso", "--one-standard-error", "--bootstrap", 20),
    "curves": ("--curves", "--interactions", "usage:months_since_last_purchase"),
    "flat": ("--l2", 1e7, "--top-share", 0.15),
}


def awkward_table():
    """Long names, large and tiny numbers, a date, and few and many levels."""
    table, rng = customers(2000), np.random.default_rng(1)
    plans = ["Bank transfer (automatic)", "ManagementConsultingServices", "W" * 60, "工龄" * 12]
    bent = np.where(table.churn == "yes", 2, 1) * rng.normal(size=2000)
    return table.rename(columns={"age": "months_since_last_purchase"}).assign(
        usage=table.usage * 1e6,
        noise=bent * 1e-5,
        worth=rng.integers(1, 90_000, 2000),
        signed=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 2000), "D"),
        town=[f"town {number}" for number in rng.integers(0, 60, 2000)],
        **{"PreferredPaymentMethod" * 3: rng.choice(plans, 2000)},
    )


def framed(page, title, name):
    """Paper gets the print styles and must unfold the page itself; on a screen, a reader does."""
    if name == "A4":
        page = page.replace("@media print", "@media all").replace("@media screen", "@media print")
    else:
        page = page.replace("<details", "<details open")
    source = html.escape(page.replace("</head>", f"{WIDE_FONT}</head>"))
    size = f'width="{WIDTHS[name]}" height="900" scrolling="no"'
    return f'<iframe name="{title}:{name}" {size} srcdoc="{source}"></iframe>'


def layout_faults(pages):
    """By page, and then by width. Starting Chromium takes longer than laying out a page."""
    script = Path(__file__).with_name("layout_faults.js").read_text("utf-8")
    frames = "".join(framed(pages[title], title, name) for title in pages for name in WIDTHS)
    harness = Path("harness.html").resolve()
    harness.write_text(f'<meta charset="utf-8"><script>{script}</script>{frames}', "utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={harness.parent / 'profile'}", "--dump-dom"]
    shown = subprocess.run(
        [*command, harness.as_uri()], capture_output=True, check=True, timeout=120, encoding="utf-8"
    )
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]))
    return {title: {name: found[f"{title}:{name}"] for name in WIDTHS} for title in pages}


@pytest.fixture(scope="module")
def faults_by_page(tmp_path_factory):
    table, pages = awkward_table(), {"faulty": FAULTY.replace("LONG", "4.973e-05 " * 10)}
    features = table.columns.drop(["customer_id", "churn", "worth"])  # or the date is left out
    with chdir(tmp_path_factory.mktemp("browser")):
        for name, flags in RUNS.items():
            train(table, "--features", *features, *flags)
            pages[name] = Path("run/report.html").read_text("utf-8")
        return layout_faults(pages)


@pytest.mark.parametrize("name", RUNS)
def test_nothing_overflows_or_overlaps(name, faults_by_page):
    assert faults_by_page[name] == {width: [] for width in WIDTHS}


def test_each_kind_of_fault_would_be_seen(faults_by_page):
    faults = faults_by_page["faulty"]
    kinds = {name: {fault.split()[0] for fault in faults[name]} for name in WIDTHS}
    assert kinds["desktop"] == {"broken:", "overlap:"}
    assert kinds["phone"] == kinds["desktop"] | {"outside"}
    assert "hidden:" in kinds["A4"]
