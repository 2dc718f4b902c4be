"""After open, every way of reading sees the size and bytes that another mount has closed."""

import ctypes
import fcntl
import mmap
import os
import random
import uuid
from functools import partial

import pytest

PAGE = mmap.PAGESIZE
# Within a page, to a page's first byte and to its last, by many pages, and down and up again.
SIZES = [2, 100, PAGE + 1, 2 * PAGE, 300_000, 5000, 0, 70_000]


def drain(move):
    """Give what move(descriptor) puts into a pipe until it reports the end."""
    source, sink = os.pipe()
    with open(source, "rb") as taken, open(sink, "wb"):
        return b"".join(taken.read(count) for count in iter(lambda: move(sink), 0))


def by_sendfile(fd, size, folder):
    return drain(lambda sink: os.sendfile(sink, fd, None, PAGE))


def by_splice(fd, size, folder):
    return drain(lambda sink: os.splice(fd, sink, PAGE))


def by_copy_file_range(fd, size, folder):
    with open(folder / "copy", "wb") as copy:
        while os.copy_file_range(fd, copy.fileno(), 1 << 20):
            pass
    return (folder / "copy").read_bytes()


def by_mapping(fd, size, folder):
    """Python's mmap would call fstat. Writing from the mapping turns SIGBUS into EFAULT."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    length = ctypes.c_size_t(size + 1)
    address = libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    with open(os.memfd_create("copy"), "r+b", buffering=0) as copy:
        libc.write(copy.fileno(), ctypes.c_void_p(address), ctypes.c_size_t(size))
        libc.munmap(ctypes.c_void_p(address), length)
        return os.pread(copy.fileno(), size, 0)


def by_seeking(fd, size, folder):
    return os.pread(fd, os.lseek(fd, 0, os.SEEK_END), 0)


@pytest.fixture(params=["volume", "plain"])
def folders(request):
    """One folder through two mounts, of which the second lets no attribute expire."""
    if request.param == "plain":
        make = request.getfixturevalue("mount_plain")
    else:
        volume, mount = map(request.getfixturevalue, ("volume", "mount"))
        make = partial(mount, volume)
    writer, name = make(), uuid.uuid4().hex
    (writer / name).mkdir()
    (writer / name / "file").write_bytes(b"a")
    return writer / name, make(options="actimeo=3600") / name


def test_every_way_of_reading_sees_what_was_closed(folders):
    writer, reader = folders
    for read in (by_sendfile, by_splice, by_copy_file_range, by_mapping, by_seeking):
        for size in SIZES:
            (reader / "file").read_bytes()
            (reader / "file").stat()
            data = random.Random(size).randbytes(size)
            (writer / "file").write_bytes(data)
            fd = os.open(reader / "file", os.O_RDONLY)
            try:
                assert read(fd, size, reader) == data, (read.__name__, size)
            finally:
                os.close(fd)


def test_taking_a_lock_shows_growth_to_sendfile(folders):
    writer, reader = folders
    with open(reader / "file", "rb") as file:
        (writer / "file").write_bytes(b"grown" * PAGE)
        fcntl.lockf(file, fcntl.LOCK_SH)
        assert by_sendfile(file.fileno(), 0, reader) == b"grown" * PAGE


def test_an_append_follows_what_was_closed(folders):
    writer, reader = folders
    for size in SIZES:
        (reader / "file").stat()
        (writer / "file").write_bytes(b"w" * size)
        fd = os.open(reader / "file", os.O_WRONLY | os.O_APPEND)
        try:
            os.write(fd, b"end")
            assert os.fstat(fd).st_size == size + 3
        finally:
            os.close(fd)
        assert (writer / "file").read_bytes() == b"w" * size + b"end"
