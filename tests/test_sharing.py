"""Several mounts of one volume at once."""

import fcntl
import os
import random
import signal
import sqlite3
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.trees import error_of, snapshot
from support.waiting import wait_until


@pytest.fixture
def pair(volume, mount):
    return mount(volume), mount(volume)


def appears(path):
    """Give another client's new name the time that it is allowed."""
    wait_until(path.exists)
    return path


def on_each(function, mounts):
    """Call function(number, mount) for all the mounts at once."""
    with ThreadPoolExecutor(len(mounts)) as pool:
        return list(pool.map(function, range(len(mounts)), mounts))


def test_what_was_closed_is_seen_by_the_next_open(volume, mount):
    writer = mount(volume)
    (writer / "file").touch()
    reader = mount(volume, options="actimeo=3600")
    for text in ("first", "other", "longer" * 100_000, "short", ""):
        (writer / "file").write_text(text)
        assert (reader / "file").read_text() == text
        (writer / "new").write_text("replaced " + text)
        (writer / "new").rename(writer / "file")
        assert (reader / "file").read_text() == "replaced " + text


def test_names_show_within_actimeo(pair):
    one, two = pair
    assert not (two / "name").exists()
    (one / "name").mkdir()
    wait_until((two / "name").exists, 5)
    (one / "name").rmdir()
    wait_until(lambda: not (two / "name").exists(), 5)


def test_a_near_server_is_always_asked_before_a_name_is_called_absent(volume, mount):
    one, two = (mount(volume, options="actimeo=3600") for _ in range(2))
    for _ in range(10):  # each of these is timed, and one quick round trip is enough
        assert os.listdir(two) == []
    assert not (two / "name").exists()
    (one / "name").write_text("new")
    assert (two / "name").read_text() == "new"


def test_a_directory_that_another_client_moved_can_be_moved_again(volume, mount):
    one, two = (mount(volume, options="actimeo=0") for _ in range(2))
    for name in ("a/moving", "b", "c"):
        (one / name).mkdir(parents=True)
    held = os.open(two / "a/moving", os.O_RDONLY)
    (one / "a/moving").rename(one / "b/moving")
    (two / "b/moving").rename(two / "c/moving")
    os.mkdir("child", dir_fd=held)
    os.close(held)
    assert os.listdir(one / "c/moving") == ["child"]


def test_a_file_stays_open_when_another_client_replaces_it(pair):
    one, two = pair
    (one / "file").write_bytes(b"o" * 2**20)
    with open(appears(two / "file"), "rb", buffering=0) as held:
        (one / "new").write_text("new")
        (one / "new").rename(one / "file")
        assert (two / "file").read_text() == "new"
        assert held.read() == b"o" * 2**20


@pytest.mark.tsan
def test_alternate_ranges_from_two_mounts_are_all_kept(pair):
    (pair[0] / "file").touch()

    def write(number, mounted):
        with open(appears(mounted / "file"), "r+b", buffering=0) as file:
            for i in range(number, 400, 2):
                os.pwrite(file.fileno(), b"%010d" % i * 100, i * 1000)
                if i % 5 == 0:
                    os.fsync(file.fileno())

    on_each(write, pair)
    for mounted in pair:
        assert (mounted / "file").read_bytes() == b"".join(b"%010d" % i * 100 for i in range(400))


@pytest.mark.tsan
def test_appends_from_several_mounts_lose_nothing(volume, mount):
    mounts = [mount(volume) for _ in range(3)]

    def line(number, i):
        return b"%d %d %s\n" % (number, i, b"".join(b"%d," % n for n in range(i * 997 % 5000)))

    def append(number, mounted):
        for first in range(0, 200, 10):
            with open(mounted / "log", "ab", buffering=0) as file:
                for i in range(first, first + 10):
                    file.write(line(number, i))

    on_each(append, mounts)
    lines = (mounts[0] / "log").read_bytes().splitlines(keepends=True)
    assert len(lines) == 600
    for number in range(3):
        own = [each for each in lines if each.startswith(b"%d " % number)]
        assert own == [line(number, i) for i in range(200)]


def test_an_append_that_is_placed_again_keeps_its_bytes(pair):
    data = random.Random(10).randbytes(10_000)
    (pair[0] / "log").write_bytes(b"a" * 100)
    with open(pair[0] / "log", "ab", buffering=0) as late:
        with open(appears(pair[1] / "log"), "ab") as early:
            early.write(b"b" * 50)
        late.write(data)
    assert (pair[1] / "log").read_bytes() == b"a" * 100 + b"b" * 50 + data


@pytest.mark.tsan
@pytest.mark.parametrize("reading", ["rb", "a+b"])
def test_a_reader_that_follows_an_appender_sees_no_zeros(mounted, reading):
    def append(file):
        for _ in range(5000):
            file.write(b"z" * 100)

    with (
        open(mounted / "log", "ab", buffering=0) as writer,
        open(mounted / "log", reading, buffering=0) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        appended = pool.submit(append, writer)
        seen = 0
        while seen < 500_000 and not (appended.done() and appended.exception()):
            data = os.pread(reader.fileno(), 65536, seen)
            assert data.strip(b"z") == b""
            seen += len(data)
        appended.result()


@pytest.mark.tsan
def test_two_streams_into_one_file_both_finish(pair):
    (pair[0] / "file").touch()
    size = 24 * 2**20

    def stream(number, mounted):
        with open(appears(mounted / "file"), "r+b", buffering=0) as file:
            file.seek(number * size)
            file.write(bytes([65 + number]) * size)

    on_each(stream, pair)
    assert (pair[0] / "file").read_bytes() == b"A" * size + b"B" * size


@pytest.mark.tsan
def test_a_reader_that_races_a_writer_sees_old_or_new_bytes(pair):
    writer, reader = pair
    (writer / "file").write_bytes(b"\1" * 300_000)
    done = threading.Event()

    def rewrite():
        try:
            for turn in range(2, 30):
                with open(writer / "file", "r+b", buffering=0) as file:
                    file.write(bytes([turn]) * (turn * 150_001))
        finally:
            done.set()

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(rewrite)
        while not done.is_set():
            data = appears(reader / "file").read_bytes()
            assert len(data) >= 300_000
            assert data.find(0) == -1
        written.result()
    assert (reader / "file").read_bytes() == bytes([29]) * (29 * 150_001)
    assert "integrity" not in reader.log()


@pytest.mark.tsan
def test_races_for_a_name_have_one_winner(volume, mount):
    mounts = [mount(volume) for _ in range(3)]
    start = threading.Barrier(3)
    for i in range(20):
        (mounts[0] / f"source{i}").touch()

    def race(number, mounted):
        outcomes = []
        for i in range(20):
            for attempt in (
                lambda i: open(mounted / f"file{i}", "x").close(),
                lambda i: os.mkdir(mounted / f"folder{i}"),
                lambda i: os.rename(mounted / f"source{i}", mounted / f"folder{i}" / str(number)),
                lambda i: os.unlink(mounted / f"file{i}"),
            ):
                start.wait(30)
                outcomes.append(error_of(attempt, i))
            start.wait(30)
            open(mounted / f"shared{i}", "a").close()  # without O_EXCL, all of them succeed
        return outcomes

    for step, outcomes in enumerate(zip(*on_each(race, mounts), strict=True)):
        loss = "EEXIST" if step % 4 < 2 else "ENOENT"
        assert sorted(outcomes, key=str) == [loss, loss, None]
    assert len(snapshot(mount(volume))) == 60


def test_crossed_renames_cannot_detach_a_loop(volume, mount):
    one, two = (mount(volume, options="actimeo=3600") for _ in range(2))
    for name in "ab":
        (one / name).mkdir()
    assert sorted(os.listdir(two)) == ["a", "b"]
    (one / "a").rename(one / "b/a")
    assert error_of(os.rename, two / "b", two / "a/b") in ("EINVAL", "ENOENT")
    assert list(snapshot(mount(volume))) == [b"/b", b"/b/a"]


def test_a_directory_that_another_client_filled_is_not_removed(volume, mount):
    one, two = (mount(volume, options="actimeo=3600") for _ in range(2))
    (one / "folder").mkdir()
    (two / "folder").mkdir(exist_ok=True)
    (two / "folder/child").touch()
    assert error_of(os.rmdir, one / "folder") == "ENOTEMPTY"
    (two / "folder/child").unlink()
    (one / "folder").rmdir()
    assert error_of(os.mkdir, two / "folder/new") in ("ESTALE", "ENOENT")
    assert error_of(open, two / "folder/new", "w") == "ENOENT"


def try_range(file, kind, start, length):
    return error_of(fcntl.lockf, file, kind | fcntl.LOCK_NB, length, start)


def try_flock(file, kind):
    return error_of(fcntl.flock, file, kind | fcntl.LOCK_NB)


@pytest.fixture
def opened(pair, cleanup):
    """One file, open on each of two mounts."""
    (pair[0] / "file").write_bytes(b"." * 100)
    return [
        cleanup.enter_context(open(appears(each / "file"), "r+b", buffering=0)) for each in pair
    ]


def test_fcntl_locks_exclude_another_client(pair, opened):
    one, two = opened
    assert try_range(one, fcntl.LOCK_EX, 10, 10) is None
    assert try_range(one, fcntl.LOCK_SH, 2**40, 0) is None
    assert [try_range(two, fcntl.LOCK_EX, at, 1) for at in (9, 10, 19, 20, 2**62)] == [
        None,
        "EAGAIN",
        "EAGAIN",
        None,
        "EAGAIN",
    ]
    assert try_range(two, fcntl.LOCK_SH, 2**41, 5) is None
    found = fcntl.fcntl(two, fcntl.F_GETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0))
    assert struct.unpack("hhqqi", found)[:4] == (fcntl.F_WRLCK, 0, 10, 10)
    assert try_flock(two, fcntl.LOCK_EX) is None
    open(pair[0] / "file").close()  # closing any descriptor drops the process's locks
    assert try_range(two, fcntl.LOCK_EX, 0, 0) is None


def test_flock_needs_no_access_and_ends_with_the_last_close(pair, opened):
    with open(pair[0] / "file") as reading, open(pair[0] / "file", "a") as appending:
        assert try_flock(appending, fcntl.LOCK_SH) is None
        assert try_flock(opened[1], fcntl.LOCK_EX) == try_flock(reading, fcntl.LOCK_EX) == "EAGAIN"
        fcntl.flock(appending, fcntl.LOCK_UN)
        assert try_flock(reading, fcntl.LOCK_EX) is None
        os.close(os.dup(reading.fileno()))
        assert try_flock(opened[1], fcntl.LOCK_SH) == "EAGAIN"
    for _ in range(30):
        with open(pair[0] / "file") as again:
            assert try_flock(again, fcntl.LOCK_EX) is None
    fcntl.flock(opened[1], fcntl.LOCK_EX)


@pytest.mark.parametrize("lock", [fcntl.lockf, fcntl.flock])
@pytest.mark.tsan
def test_a_lock_carries_the_data_with_it(opened, lock):
    os.pwrite(opened[0].fileno(), b"%08d" % 0, 0)
    os.fsync(opened[0].fileno())

    def count(_, file):
        for _ in range(50):
            lock(file, fcntl.LOCK_EX)
            os.pwrite(file.fileno(), b"%08d" % (int(os.pread(file.fileno(), 8, 0)) + 1), 0)
            lock(file, fcntl.LOCK_UN)

    on_each(count, opened)
    assert Path(opened[0].name).read_bytes()[:8] == b"%08d" % 100


WAITER = """
import fcntl, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
fcntl.lockf(open(sys.argv[1], "r+"), fcntl.LOCK_EX)
"""


def is_waiting_for_a_lock(process):
    call = Path(f"/proc/{process.pid}/syscall").read_text().split()
    return len(call) > 2 and call[2] == hex(fcntl.F_SETLKW)


def test_waiting_for_a_lock_can_be_interrupted_and_blocks_nobody(pair, opened, cleanup):
    fcntl.lockf(opened[0], fcntl.LOCK_EX)
    waiters = [
        subprocess.Popen([sys.executable, "-c", WAITER, pair[1] / "file"]) for _ in range(12)
    ]
    for waiter in waiters:
        cleanup.callback(waiter.kill)
        wait_until(lambda waiter=waiter: is_waiting_for_a_lock(waiter))
    (pair[1] / "other").write_text("the mount still answers")
    waiters[0].send_signal(signal.SIGUSR1)
    waiters[1].kill()
    assert [waiter.wait(10) for waiter in waiters[:2]] == [7, -signal.SIGKILL]
    assert [waiter.poll() for waiter in waiters[2:]] == [None] * 10
    fcntl.lockf(opened[0], fcntl.LOCK_UN)
    assert [waiter.wait(30) for waiter in waiters[2:]] == [0] * 10


@pytest.mark.unsanitized
def test_two_mounts_commit_to_one_sqlite_database(pair, server, long):
    commits = 500 if long and not server.file_system else 50
    with closing(sqlite3.connect(pair[0] / "db")) as database:
        database.execute("create table commits (client, number)")

    def commit(number, mounted):
        with closing(sqlite3.connect(appears(mounted / "db"), timeout=100)) as database:
            assert database.execute("pragma journal_mode").fetchone() == ("delete",)
            for i in range(commits):
                with database:
                    database.execute("insert into commits values (?, ?)", (number, i))

    on_each(commit, pair)
    pair[1].remount(forget=True)
    with closing(sqlite3.connect(pair[1] / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        rows = database.execute("select * from commits order by 1, 2").fetchall()
    assert rows == [(number, i) for number in range(2) for i in range(commits)]
