"""`-o plain` against Linux's nfsd. The tests share one virtual machine."""

import fcntl
import hashlib
import os
import random
import uuid
from contextlib import closing

import pytest

from support.commands import run
from support.descriptors import lock, obstacle
from support.nfsd import Nfsd
from support.trees import error_of
from support.waiting import wait_until

pytestmark = [pytest.mark.nfsd, pytest.mark.time_limit(300)]

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture(scope="module")
def nfsd():
    with closing(Nfsd()) as machine:
        machine.boot()
        yield machine


class Folder:
    """A test's own folder in the export."""

    def __init__(self, nfsd, mount_share):
        self._nfsd, self._mount_share, self._name = nfsd, mount_share, uuid.uuid4().hex
        nfsd.run(f"mkdir /export/{self._name}")

    def run(self, script):
        return self._nfsd.run(f"cd /export/{self._name}\n{script}")

    def mount(self, below="", **more):
        options = f"plain,sec=sys,port={self._nfsd.port}"
        return self._mount_share(f"{self._nfsd.share}{self._name}{below}", [], options, **more)

    def holds(self, name, data):
        """Whether the server's own file has these bytes."""
        return self.run(f"sha256sum {name}").split()[0] == hashlib.sha256(data).hexdigest()


@pytest.fixture
def folder(nfsd, mount_share, cleanup):
    folder = Folder(nfsd, mount_share)
    cleanup.callback(folder.run, "rm -rf ./*")
    return folder


def test_scattered_writes_land_where_they_belong(folder, open_fd):
    fd = open_fd(folder.mount() / "file")
    chance, expected = random.Random(1), bytearray(4 * MIB)
    os.ftruncate(fd, len(expected))
    for sizes in ([4096, 4096], [1, 5000, 3] * 20, [600 * KIB, 7, MIB + 1]):
        for size in sizes:
            offset = chance.randrange(len(expected) - size)
            expected[offset : offset + size] = data = chance.randbytes(size)
            os.pwrite(fd, data, offset)
        os.fsync(fd)
        assert folder.holds("file", expected)

    assert (folder.mount() / "file").read_bytes() == expected


def test_appends_follow_each_other(folder, open_fd):
    ends = [open_fd(folder.mount() / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in "ab"]
    parts = [os.urandom(size) for size in (10, MIB + 3, 700 * KIB, 1)]
    for number, part in enumerate(parts):
        os.write(ends[number % 2], part)
        os.fsync(ends[number % 2])

    assert folder.holds("log", b"".join(parts))


def test_a_tree_round_trips_far_below_the_root(folder, scratch):
    below = "/d" * 60
    folder.run(f"mkdir -p .{below}")
    source = scratch / "source"
    (source / "many").mkdir(parents=True)
    for number in range(50):
        (source / "many" / f"{number:0200}").write_bytes(os.urandom(number))
    (source / "link").symlink_to("many")
    (source / "read-only").write_text("kept")
    (source / "read-only").chmod(0o444)
    mounted = folder.mount(below)

    run("cp", "-R", "--preserve=mode,timestamps", source, mounted / "first", timeout=None)
    os.rename(mounted / "first", mounted / "copy")
    os.link(mounted / "copy/read-only", mounted / "linked")
    mounted.remount()

    run("diff", "-r", "--no-dereference", source, mounted / "copy", timeout=None)
    original, linked = (source / "read-only").stat(), (mounted / "linked").stat()
    assert (linked.st_mode, linked.st_mtime_ns) == (original.st_mode, original.st_mtime_ns)
    run("rm", "-r", mounted / "copy", timeout=None)
    assert folder.run(f"ls .{below}") == "linked\n"


def test_holes_are_found(folder, open_fd):
    fd = open_fd(folder.mount() / "file")
    os.pwrite(fd, b"x" * 4096, MIB)
    os.ftruncate(fd, 2 * MIB)

    assert os.lseek(fd, 0, os.SEEK_DATA) == MIB
    assert os.lseek(fd, MIB, os.SEEK_HOLE) == MIB + 4096
    assert error_of(os.lseek, fd, MIB + 4096, os.SEEK_DATA) == "ENXIO"


def test_a_full_disk_is_named_after_a_short_write(nfsd, folder, open_fd, cleanup):
    fd = open_fd(folder.mount() / "file")
    cleanup.callback(nfsd.run, "mount -o remount,size=64m /export")
    used_kib = int(nfsd.run("df -k /export").splitlines()[1].split()[2])
    nfsd.run(f"mount -o remount,size={used_kib + 100}k /export")
    os.write(fd, bytes(200 * KIB))

    assert error_of(os.fsync, fd) == "ENOSPC"


def test_a_file_that_is_open_for_reading_takes_an_exclusive_flock(folder, open_fd):
    folder.run("touch file")
    here, there = (open_fd(folder.mount() / "file", os.O_RDONLY) for _ in "ab")

    fcntl.flock(here, fcntl.LOCK_EX)
    assert error_of(fcntl.flock, there, fcntl.LOCK_SH | fcntl.LOCK_NB) == "EAGAIN"
    fcntl.flock(here, fcntl.LOCK_UN)
    fcntl.flock(there, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_an_ordinary_user_is_told_of_the_reserved_port(folder, make_account):
    with pytest.raises(AssertionError, match="reserved port"):
        folder.mount(account=make_account())


@pytest.mark.parametrize("size", [2 * MIB, 16 * MIB])
def test_locks_and_writes_outlast_a_restart_with_lower_limits(nfsd, folder, open_fd, size):
    nfsd.stop()
    nfsd.start()
    nfsd.run("echo Y >/proc/fs/nfsd/v4_end_grace")
    here = folder.mount()
    held = [open_fd(here / str(number)) for number in range(100)]
    for fd in held:
        lock(fd, fcntl.F_WRLCK, 0, 1)
        lock(fd, fcntl.F_RDLCK, 2, 1)
    data = os.urandom(size)

    nfsd.stop()
    os.write(held[0], data)
    nfsd.start(block_bytes=64 * KIB)
    # The third lock of each file is the right to map it.
    wait_until(lambda: int(nfsd.run("wc -l </proc/locks")) == 3 * len(held), 60, "the locks")
    nfsd.run("echo Y >/proc/fs/nfsd/v4_end_grace")
    os.fsync(held[0])

    assert folder.holds("0", data)
    other = open_fd(folder.mount() / "99")
    assert [obstacle(other, start, 1) for start in (0, 2)] == [fcntl.F_WRLCK, fcntl.F_RDLCK]
