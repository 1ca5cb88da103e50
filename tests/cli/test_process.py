"""The command as a process: its imports, its streams and its compilation cache."""

import os
import re
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import jaxlr
from jaxlr.cli import runtime
from jaxlr.tables.labels import Labels
from tests.cli.test_support import CONFIGS, run

MODEL = Path(__file__).parents[1] / "fixtures" / "model-format-1.json"
COMMAND = [sys.executable, "-m", "jaxlr"]


@pytest.fixture(autouse=True)
def _beside_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CONFIGS.parent))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("new.csv").write_text("月费,plan,left\n" + "20.5,a,no\n91,b,yes\n" * 10_000, "utf-8")


@pytest.mark.parametrize(
    ("words", "unneeded"),
    [
        (["train", "--help"], "jax|numpy"),
        (["describe", "new.csv", "--target", "left"], "jax"),
        (["predict", MODEL, "new.csv"], "jax"),
        (["evaluate", MODEL, "new.csv"], "jax"),
        (["train", "new.csv", "--target", "left"], "jax"),
    ],
)
def test_a_command_imports_no_library_that_it_does_not_need(words, unneeded, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = subprocess.run([*COMMAND, *words], capture_output=True, text=True, check=True)
    assert re.search(r"\| +argparse$", result.stderr, re.M)
    unneeded += "" if "--target" in words and words[0] == "train" else "|jinja2"
    assert not re.search(rf"\| +({unneeded}|matplotlib)$", result.stderr, re.M)


def test_piped_scores_are_utf_8_in_any_locale(monkeypatch):
    replace(jaxlr.load(MODEL), labels=Labels(("留存", "流失"), "流失")).save("model.json")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "流失" in subprocess.check_output([*COMMAND, "predict", ".", "new.csv"]).decode()


def test_a_closed_pipe_ends_the_command_quietly():
    words = [*COMMAND, "predict", MODEL, "new.csv"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"probability,prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit and /dev/full")
@pytest.mark.parametrize(
    "line", ['"$@" > /dev/full', 'ulimit -f 8; "$@" --out scores.csv'], ids=["stdout", "file"]
)
def test_a_full_disk_gets_one_message_and_spoils_nothing(line):
    Path("scores.csv").write_text("earlier")
    words = ["sh", "-c", line, "sh", *COMMAND, "predict", MODEL, "new.csv"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch("error: .*(No space|too large).*\n", result.stderr)
    assert Path("scores.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "scores.csv"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_during_the_import_of_jax_gets_one_line():
    # An extension module that is interrupted while it loads raises ImportError, as this one does.
    Path("jax.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt:\n    raise ImportError('initialization failed')\n"
    )
    result = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "error: Interrupted.\n")


@pytest.fixture
def compiling(monkeypatch):
    """Runs a command whose whole work is to compile and run one small program."""
    own, sizes = jax.config.jax_compilation_cache_dir, []

    def work(flags):
        print(jax.jit(lambda values: values.sum())(np.ones(sizes.pop(), np.int32)))

    def command(size=3):
        sizes.append(size)
        assert run("gradcheck") == (0, f"{size}\n", "")
        return sorted(Path(".cache/jaxlr").glob("*-cache"))

    monkeypatch.setattr("jaxlr.cli.commands.gradcheck.run", work)
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()  # JAX settles on a folder, or on none, at a process's first compilation
    yield command
    jax.config.update("jax_compilation_cache_dir", own)
    reset_cache()


def test_the_cache_is_private_reused_and_bounded(compiling, monkeypatch):
    (entry,) = compiling()
    assert stat.S_IMODE(entry.parent.stat().st_mode) == 0o700
    assert compiling() == [entry]
    monkeypatch.setattr(runtime, "_CACHE_BYTES", int(2.5 * entry.stat().st_size))
    assert [len(compiling(size)) for size in (4, 5, 6)] == [2, 2, 2]


@pytest.mark.parametrize("damage", [lambda whole: whole[:-40], lambda _: b"", lambda w: w[::-1]])
def test_a_damaged_entry_is_replaced(compiling, damage):
    (entry,) = compiling()
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    compiling()
    assert compiling() == [entry]
    assert entry.read_bytes() != damaged


def test_a_run_that_was_killed_while_caching_does_not_block_later_ones(compiling):
    (entry,) = compiling()
    next(entry.parent.glob("*-atime")).unlink()
    compiling(4)
    assert set(compiling(4)) - {entry}


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_cache_that_others_can_write_is_not_used(compiling):
    Path(".cache/jaxlr").mkdir(parents=True)
    Path(".cache/jaxlr").chmod(0o777)
    assert compiling() == []


def test_a_cache_that_cannot_be_made_does_not_stop_the_run(compiling):
    Path(".cache").touch()
    assert compiling() == []


def test_a_cache_of_the_users_own_choice_is_kept(compiling):
    jax.config.update("jax_compilation_cache_dir", str(Path("own").resolve()))
    assert compiling() == []
