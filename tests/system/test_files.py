"""Saving under failure: the earlier files stay whole, and belong together."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from jaxlr import InputError
from jaxlr.system import files
from jaxlr.system.files import check_destination, replacing, replacing_in

NAMES = ("metrics.json", "model.json", "report.html")


def save(folder, text):
    with replacing_in(folder) as scratch:
        for name in NAMES:
            (scratch / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("earlier", [NAMES, NAMES[1:2], ()])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.EIO, "I/O error")])
@pytest.mark.parametrize(("step", "moved"), [(0, False), (1, False), (1, True), (2, False)])
def test_a_failure_between_two_moves_puts_the_earlier_files_back(
    tmp_path, monkeypatch, earlier, error, step, moved
):
    for name in earlier:
        (tmp_path / name).write_text("earlier")
    move, steps = Path.replace, iter(range(100))

    def failing(source, target):
        fails = next(steps) == step
        if moved or not fails:
            move(source, target)
        if fails:
            raise error

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(type(error)):
        save(tmp_path, "later")
    assert contents(tmp_path) == dict.fromkeys(earlier, "earlier")


def test_a_disk_that_fills_late_is_reported_by_the_users_folder(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, "earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as raised:
        save(tmp_path, "later")
    assert raised.value.filename == str(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(NAMES, "earlier")


def test_runs_that_share_a_folder_do_not_interleave(tmp_path, monkeypatch):
    move, order = Path.replace, []

    def noted(source, target):
        order.append(source.read_text())
        os.sched_yield()
        move(source, target)

    monkeypatch.setattr(Path, "replace", noted)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, [tmp_path] * 40, map(str, range(40))))
    assert order[0::3] == order[1::3] == order[2::3]
    assert contents(tmp_path) == dict.fromkeys(NAMES, order[-1])


@pytest.mark.parametrize("error", [OSError(errno.ENOLCK, "No locks"), NotImplementedError()])
def test_a_folder_that_cannot_be_locked_still_gets_the_files(tmp_path, monkeypatch, error):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    save(tmp_path, "done")
    assert contents(tmp_path) == dict.fromkeys(NAMES, "done")


def test_a_lock_that_is_never_released_does_not_hold_up_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0.05)
    with filelock.FileLock(tmp_path / files._LOCK):
        save(tmp_path, "done")
    assert contents(tmp_path) == dict.fromkeys(NAMES, "done")


def test_a_new_file_gets_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    save(tmp_path, "done")
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    path, link = tmp_path / "scores.csv", tmp_path / "latest.csv"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)
    assert link.is_symlink()


def test_a_destination_is_checked_without_leaving_anything(tmp_path):
    data, link = tmp_path / "data.csv", tmp_path / "link.csv"
    data.touch()
    link.symlink_to(data)
    check_destination(tmp_path / "new" / "folder" / "model.json", data, None)
    for path, message in {
        link: "an input",
        data / "x": "Cannot write",
        tmp_path: "ordinary",
    }.items():
        with pytest.raises(InputError, match=message):
            check_destination(path, data)
    assert sorted(tmp_path.iterdir()) == [data, link]
