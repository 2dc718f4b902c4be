"""fcntl locks."""

import fcntl
import os
import struct

FLOCK = struct.Struct("hhqqi4x")


def lock(fd, kind, start=0, length=0):
    fcntl.fcntl(fd, fcntl.F_SETLK, FLOCK.pack(kind, os.SEEK_SET, start, length, 0))


def obstacle(fd, start=0, length=0):
    """Give the kind of lock that is in the way of a write lock, or F_UNLCK."""
    wanted = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    return FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, wanted))[0]
