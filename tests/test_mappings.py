"""One machine's shared mapping never undoes another's bytes."""

import mmap
import os
import random
import signal
import sqlite3
import uuid
from contextlib import closing

import pytest

from support.commands import run
from support.trees import error_of
from support.waiting import wait_until

PAGE, MIB = 4096, 1 << 20


@pytest.fixture
def both(volume, mount):
    """One file's path on two machines."""
    return [mount(volume) / "file" for _ in "ab"]


def overwrite(path, offset, data):
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        os.pwrite(file.fileno(), data, offset)


@pytest.fixture(params=["volume", "plain"])
def either(request, mount_plain):
    """The same, on a volume and on an ordinary export."""
    if request.param == "volume":
        return request.getfixturevalue("both")
    name = uuid.uuid4().hex
    return [mount_plain() / name for _ in "ab"]


def is_mappable(path):
    with path.open("r+b") as file:
        return error_of(lambda: mmap.mmap(file.fileno(), 0).close()) is None


def test_sqlite_in_wal_mode_refuses_a_second_machine(either):
    def connect(path):
        return closing(sqlite3.connect(path, isolation_level=None))

    with connect(either[0]) as first, connect(either[1]) as second:
        first.executescript("pragma journal_mode=wal; create table t(n); insert into t values (0)")
        with pytest.raises(sqlite3.OperationalError, match="disk I/O error"):
            second.execute("insert into t values (-1)")
        second.close()
        first.execute("insert into t values (1)")
    with connect(either[1]) as second:
        second.execute("insert into t values (2)")
        assert second.execute("select * from t").fetchall() == [(0,), (1,), (2,)]


def test_one_machine_at_a_time_maps_a_file(both, open_fd):
    both[0].write_bytes(bytes(PAGE))
    with both[0].open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    assert is_mappable(both[0])
    other = open_fd(both[1])
    assert error_of(mmap.mmap, other, 0) == "ENODEV"
    assert os.pwrite(other, b"written", 9) == 7
    assert os.pread(other, 7, 9) == b"written"
    os.lockf(other, os.F_TLOCK, 0)
    mmap.mmap(open_fd(both[1], os.O_RDONLY), 0, prot=mmap.PROT_READ).close()
    mapping.close()
    wait_until(lambda: is_mappable(both[1]))


def test_the_right_to_map_goes_with_the_lease(private_server, make_volume, mount, open_fd):
    volume = make_volume(server=private_server)
    away, other = mount(volume), mount(volume)
    (away / "file").write_bytes(bytes(PAGE))
    open_fd(away / "file")
    pid = away.pid
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: is_mappable(other / "file"), 40)
        open_fd(other / "file")
    finally:
        os.kill(pid, signal.SIGCONT)
    (away / "back").touch()
    assert not is_mappable(away / "file")


@pytest.mark.tsan
def test_a_mapping_writes_only_the_bytes_that_it_changed(either, open_fd):
    here, there = either
    chance = random.Random(1)
    model = bytearray(chance.randbytes(3 * PAGE) + bytes(2 * PAGE) + chance.randbytes(100))
    here.write_bytes(model)
    assert here.read_bytes() == model  # the kernel has pages from before the mapping
    fd = open_fd(here)
    with mmap.mmap(fd, 0) as mapping:
        for _ in range(12):
            # Each side keeps to its own bytes: blocks of 64, which alternate.
            for side in chance.choices(["map", "map", "pwrite", "other", "other"], k=12):
                offset = 128 * chance.randrange(len(model) // 128) + 64 * (side == "other")
                data = chance.randbytes(chance.randint(1, 64))
                model[offset : offset + len(data)] = data
                if side == "map":
                    mapping[offset : offset + len(data)] = data
                elif side == "pwrite":
                    os.pwrite(fd, data, offset)
                else:
                    overwrite(there, offset, data)
            mapping.flush()
            assert there.read_bytes() == model


def test_a_byte_is_written_again_after_a_hole_or_a_truncation_took_it(both, open_fd):
    both[0].write_bytes(b"x" * 2 * PAGE)
    fd = open_fd(both[0])
    with mmap.mmap(fd, 0) as mapping:
        assert mapping[:] == b"x" * 2 * PAGE
        run("fallocate", "--punch-hole", "--offset", 100, "--length", PAGE, both[0])
        mapping[200] = mapping[PAGE + 50] = ord("x")
        os.ftruncate(fd, PAGE + 200)
        os.ftruncate(fd, 2 * PAGE)
        mapping[PAGE + 300] = ord("x")
        mapping.flush()
        assert mapping[:].count(b"x") == 203
        assert both[1].read_bytes() == mapping[:]


def test_a_page_that_cannot_be_merged_is_refused(volume, mount):
    """The daemon has copies of the first 8 MiB that were read, and digests of the rest."""
    both = [mount(volume, options="disk_cache=0") / "file" for _ in "ab"]
    model = bytearray(random.Random(2).randbytes(12 * MIB))
    both[0].write_bytes(model)
    with both[0].open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapping:
        assert file.read() == model
        mine, theirs, shared = (11 * MIB + n * PAGE for n in range(3))
        mapping[mine : mine + 4] = model[mine : mine + 4] = b"mine"
        mapping[shared : shared + 4] = b"lost"
        for offset in (theirs, shared + 10):
            overwrite(both[1], offset, b"theirs")
            model[offset : offset + 6] = b"theirs"
        assert error_of(mapping.flush) == "EIO"
    assert both[1].read_bytes() == model
