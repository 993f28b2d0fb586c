import itertools
import json
import os
import resource
import signal
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pytest

from tinyseg import convert_model
from tinyseg.emit.folder import MANIFEST_FILE, differences, write_folder
from tinyseg.errors import TinysegError

FIRST = {"a.c": b"a1", "lib/b.c": b"b1", "old/c.c": b"c1"}
SECOND = {"a.c": b"a2", "lib/b.c": b"b2", "new.c": b"n2"}


def contents(directory):
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in paths.items() if not name.startswith(".tinyseg")}


def start(function, *arguments):
    (process := get_context("fork").Process(target=function, args=arguments)).start()
    return process


def status_of(process):
    process.join(60)
    return process.exitcode


def stop_at_rename(number, stop, patch):
    """Calls `stop` just after that many renames."""
    rename, count = Path.replace, itertools.count(1)

    def replace(path, target):
        rename(path, target)
        if next(count) == number:
            stop()

    patch.setattr(Path, "replace", replace)


@pytest.fixture
def out(tmp_path):
    write_folder(tmp_path / "out", FIRST)
    return tmp_path / "out"


def test_stale_files_go_and_the_users_stay(out):
    (out / "lib/notes.txt").write_bytes(b"mine")
    write_folder(out, SECOND)
    assert contents(out) == {**SECOND, "lib/notes.txt": b"mine"}
    assert not (out / "old").exists()


@pytest.mark.parametrize(("name", "reason"), [("lib/b.c", "edited"), ("new.c", "not written by tinyseg")])
def test_one_file_of_the_users_stops_every_write(out, name, reason):
    (out / name).write_bytes(b"mine")
    with pytest.raises(TinysegError, match=rf"{name} \({reason}\)"):
        write_folder(out, SECOND)
    assert contents(out) == {**FIRST, name: b"mine"}


def test_an_edited_file_that_is_no_longer_wanted_stays(out):
    (out / "old/c.c").write_bytes(b"mine")
    write_folder(out, SECOND)
    assert contents(out) == {**SECOND, "old/c.c": b"mine"}


def test_a_users_file_with_the_right_bytes_stays_theirs(out):
    (out / "new.c").write_bytes(SECOND["new.c"])
    write_folder(out, SECOND)
    write_folder(out, FIRST)
    assert contents(out) == {**FIRST, "new.c": SECOND["new.c"]}


def test_a_link_is_the_users(out, tmp_path):
    (out / "a.c").rename(tmp_path / "kept.c")
    (out / "a.c").symlink_to(tmp_path / "kept.c")
    with pytest.raises(TinysegError, match=r"a\.c"):
        write_folder(out, SECOND)


def test_unchanged_files_keep_their_dates(out):
    before = (out / "a.c").stat()
    write_folder(out, FIRST)
    assert (out / "a.c").stat().st_mtime_ns == before.st_mtime_ns


def test_a_disk_that_fills_up_changes_nothing(out):
    def write_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with pytest.raises(TinysegError, match="Cannot write to"):
            write_folder(out, {**SECOND, "z.c": b"z" * 5000})

    assert status_of(start(write_with_little_room)) == 0
    assert contents(out) == FIRST and not differences(out, FIRST)
    assert sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) < 1000


@pytest.mark.parametrize("room", [1000, 16_000])
def test_convert_explains_a_full_disk_at_either_end_of_its_work(unet_file, tmp_path, room):
    """The smaller room stops its first scratch file, and the larger one its sources."""

    def convert_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(TinysegError, match="File too large"):
            convert(output="logits")

    convert = partial(convert_model, unet_file, "stm32h7", out=tmp_path / "out", build=False)
    convert()
    before = contents(tmp_path / "out")
    assert status_of(start(convert_with_little_room)) == 0 and contents(tmp_path / "out") == before


@pytest.mark.parametrize("number", range(1, 14))
def test_an_interruption_leaves_the_old_files_or_the_new(out, monkeypatch, number):
    stop_at_rename(number, lambda: signal.default_int_handler(signal.SIGINT, None), monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        write_folder(out, SECOND)
    assert contents(out) == (SECOND if number == 13 else FIRST)


@pytest.mark.parametrize("number", range(1, 14))
def test_a_kill_never_mixes_old_files_with_new_and_the_next_run_mends_it(out, monkeypatch, number):
    def write_and_die():
        stop_at_rename(number, lambda: os.kill(os.getpid(), signal.SIGKILL), monkeypatch)
        write_folder(out, SECOND)

    assert status_of(start(write_and_die)) == -signal.SIGKILL
    left = contents(out).items()
    assert left == FIRST.items() if number <= 6 else left <= FIRST.items() or left <= SECOND.items()
    write_folder(out, {"a.c": b"a3"})
    assert contents(out) == {"a.c": b"a3"}


def test_runs_in_one_folder_take_turns(out):
    def write_often(files):
        for _ in range(15):
            write_folder(out, files)

    processes = [start(write_often, files) for files in (FIRST, SECOND, FIRST, SECOND)]
    assert list(map(status_of, processes)) == [0] * 4
    assert contents(out) in (FIRST, SECOND) and not differences(out, contents(out))


def test_line_ends_that_git_has_changed_are_no_edit(tmp_path):
    files = {"a.c": b"a\nb\n", "a.hex": b":00\r\n", "a.bin": b"\0\n"}
    write_folder(tmp_path, files)
    for name, content in {"a.c": b"a\r\nb\r\n", "a.hex": b":00\n", "a.bin": b"\0\r\n"}.items():
        (tmp_path / name).write_bytes(content)
    assert differences(tmp_path, files) == {"a.bin": "edited"}
    write_folder(tmp_path, {"a.c": b"c\n"})
    assert contents(tmp_path) == {"a.c": b"c\n", "a.bin": b"\0\r\n"}


def test_a_manifest_cannot_name_a_file_outside_its_folder(out):
    (out.parent / "outside.c").write_bytes(FIRST["a.c"])
    manifest = json.loads((out / MANIFEST_FILE).read_text())
    manifest["files"]["../outside.c"] = manifest["files"]["a.c"]
    (out / MANIFEST_FILE).write_text(json.dumps(manifest))
    with pytest.raises(TinysegError, match="damaged"):
        write_folder(out, SECOND)
    assert (out.parent / "outside.c").exists()
