import json

import pytest

from tinyseg.emit import folder
from tinyseg.emit.folder import MANIFEST_FILE, write_folder
from tinyseg.errors import TinysegError

FIRST = {"a.c": b"a1", "lib/b.c": b"b1", "old/c.c": b"c1"}
SECOND = {"a.c": b"a2", "lib/b.c": b"b2", "new.c": b"n2"}


def contents(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILE)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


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


def test_a_write_that_is_cut_short_can_be_repeated(out, monkeypatch):
    write = folder.write_atomically

    def fill_the_disk(path, content):
        if path.name == "b.c":
            raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(TinysegError, match="No space left"):
        patch.setattr(folder, "write_atomically", fill_the_disk)
        write_folder(out, SECOND)
    assert contents(out) == {**FIRST, "a.c": b"a2"}
    write_folder(out, {"a.c": b"a3"})
    assert contents(out) == {"a.c": b"a3"}


def test_a_manifest_cannot_name_a_file_outside_its_folder(out):
    (out.parent / "outside.c").write_bytes(FIRST["a.c"])
    manifest = json.loads((out / MANIFEST_FILE).read_text())
    manifest["files"]["../outside.c"] = manifest["files"]["a.c"]
    (out / MANIFEST_FILE).write_text(json.dumps(manifest))
    with pytest.raises(TinysegError, match="damaged"):
        write_folder(out, SECOND)
    assert (out.parent / "outside.c").exists()
