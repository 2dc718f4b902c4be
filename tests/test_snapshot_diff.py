"""rtnfs snapshot diff."""

import json
import os
import random
import shutil

import pytest

from support.operations import LocalSide, Side, play
from support.slots import Slots
from support.snapshots import refused, take
from support.trees import snapshot


def diff(mounted, *arguments, code=0):
    output = mounted.rtnfs("snapshot", "diff", mounted, *arguments, "--json", code=code).stdout
    return [(each["kind"], each["path"], each["from"]) for each in json.loads(output)["changes"]]


def test_it_names_each_change_and_reads_little_else(volume, mounted, scratch):
    for folder in ("still", "moved/deep", "gone", "work/remade"):
        (mounted / folder).mkdir(parents=True)
    for number in range(200):
        (mounted / ("still", "moved/deep")[number % 2] / str(number)).touch()
    for name in ("gone/a", "gone/kept", "work/edited", "work/saved", "work/mode", "work/quiet"):
        (mounted / name).write_text("old")
    take(mounted, "first")
    (mounted / "new").mkdir()
    (mounted / "moved").rename(mounted / "new/here")
    (mounted / "new/here/deep/1").write_text("new")
    (mounted / "gone/kept").rename(mounted / "work/line\nbreak")
    shutil.rmtree(mounted / "gone")
    (mounted / "work/edited").write_text("new")
    (mounted / "work/temp").write_text("new")
    (mounted / "work/temp").rename(mounted / "work/saved")
    (mounted / "work/mode").chmod(0o600)
    os.utime(mounted / "still/0", (1, 1))
    (mounted / "work/remade").rmdir()
    (mounted / "work/remade").mkdir(0o700)
    was = (mounted / "work/quiet").stat()
    (mounted / "work/quiet").write_text("new")
    os.utime(mounted / "work/quiet", ns=(was.st_atime_ns, was.st_mtime_ns))
    take(mounted, "second")
    expected = [
        ("removed", "/gone", None),
        ("removed", "/gone/a", None),
        ("added", "/new", None),
        ("renamed", "/new/here", "/moved"),
        ("modified", "/new/here/deep/1", None),
        ("attributes", "/still/0", None),
        ("modified", "/work/edited", None),
        ("renamed", "/work/line\\x0abreak", "/gone/kept"),
        ("attributes", "/work/mode", None),
        ("modified", "/work/quiet", None),
        ("modified", "/work/remade", None),
        ("modified", "/work/saved", None),
    ]
    mounted.remount()
    before = mounted.status()["calls"]
    assert diff(mounted, "first", "second") == expected
    assert mounted.status()["calls"] - before < 80
    assert diff(mounted, "first") == diff(mounted, "first", "--all") == expected
    lines = mounted.rtnfs("snapshot", "diff", mounted, "first").stdout.splitlines()
    assert len(lines) == len(expected) and lines[3] == "renamed    /moved -> /new/here/"
    assert "earlier one first" in refused(mounted, "diff", "second", "first", code=2)
    Slots(volume, scratch).rotate()
    mounted.rtnfs("rekey", mounted)
    assert diff(mounted, "second") == []


def facts_of(root):
    """Leave out what follows from changes to other names."""
    return {
        os.fsdecode(path): {
            name: value
            for name, value in facts.items()
            if name not in ("links", "same as") and (name != "mtime" or "contents" in facts)
        }
        for path, facts in snapshot(root).items()
    }


def unexplained(old, new, changes):
    """Give the paths that differ, though no change is listed for them or a folder above."""
    listed = {path for _, path, _ in changes} | {source for *_, source in changes}
    moved = tuple(f"{each}/" for kind, *paths in changes if kind == "renamed" for each in paths)
    differing = (path for path in old | new if old.get(path) != new.get(path))
    return [path for path in differing if path not in listed and not path.startswith(moved)]


def normalised(changes, moved):
    """Which of a file's names a rename is put down to depends on the order of the walk."""
    return {
        (path, None if path in moved else kind)
        for kind, *paths in changes
        for path in filter(None, paths)
    }


@pytest.mark.tsan
def test_the_servers_word_leads_to_all_that_a_whole_walk_finds(mounted, scratch, long):
    (scratch / "local").mkdir()
    local, chance = LocalSide(scratch / "local"), random.Random("diff")
    play(chance, local, Side(mounted), 300)
    found = 0
    for number in range(150 if long else 8):
        old = facts_of(take(mounted, str(number)))
        play(chance, local, Side(mounted), 40)
        changes = diff(mounted, str(number))
        assert unexplained(old, facts_of(mounted), changes) == []
        for name in {"0", str(number)}:
            quick, whole = (diff(mounted, name, *more) for more in ([], ["--all"]))
            moved = {path for kind, *paths in quick + whole if kind == "renamed" for path in paths}
            assert normalised(quick, moved) == normalised(whole, moved)
        found += len(changes)
    assert found > 8


@pytest.mark.long
def test_diff_stays_quick_after_a_writer_has_forgotten_its_folder(volume, mount, open_fd):
    mounted = mount(volume, options="cache=8M")
    for folder in ("logs", "many"):
        (mounted / folder).mkdir()
    log = open_fd(mounted / "logs/log", os.O_WRONLY | os.O_CREAT)
    for number in range(2000):  # which push that folder's header out of memory
        os.mknod(mounted / f"many/{number}")
    take(mounted, "before")
    os.write(log, b"more")
    os.fsync(log)
    fresh = mount(volume)
    assert diff(fresh, "before") == [("modified", "/logs/log", None)]
    assert fresh.status()["calls"] < 60
