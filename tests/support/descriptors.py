"""Open files and their fcntl locks."""

import fcntl
import os
import struct

import pytest

FLOCK = struct.Struct("hhqqi4x")


@pytest.fixture
def open_fd(cleanup):
    """open_fd(path, flags) gives a descriptor, closed before the mounts that were made earlier."""

    def make(path, flags=os.O_RDWR | os.O_CREAT):
        fd = os.open(path, flags, 0o666)
        cleanup.callback(os.close, fd)
        return fd

    return make


def lock(fd, kind, start=0, length=0):
    fcntl.fcntl(fd, fcntl.F_SETLK, FLOCK.pack(kind, os.SEEK_SET, start, length, 0))


def obstacle(fd, start=0, length=0):
    """Give the kind of lock that is in the way of a write lock, or F_UNLCK."""
    wanted = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    return FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, wanted))[0]
