"""Copies of stored volumes, and the two readers of them."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.commands import CHECKOUT, rtnfs, run
from support.mount import Mount, Volume

# With these names, the plain path and the stored one are both longer than PATH_MAX.
DEEP_NAME, DEPTH = "d" * 40, 130


@contextmanager
def sample_volume(server, scratch_root):
    """Give a new Volume, its Mount and their folder, for a fixture that outlasts one test."""
    folder = Path(tempfile.mkdtemp(prefix="sample", dir=scratch_root))
    volume = Volume(server, folder, "alice", ())
    mount = Mount(folder, volume.share, volume.quick_access())
    mount.start()
    try:
        yield volume, mount, folder
    finally:
        mount.close()


def decrypt(stored, destination, key, *options, code=0):
    """Run rtnfs decrypt with a passfile, and give its lines of findings."""
    result = rtnfs("decrypt", stored, destination, "--passfile", key, *options, code=code)
    *findings, summary = result.stdout.splitlines()
    assert summary.startswith("Wrote ")
    assert len(result.stderr.splitlines()) == (code != 0)
    return findings


def second_reader(*arguments, **options):
    return run(sys.executable, "-B", CHECKOUT / "tests/reader.py", *arguments, **options)


@contextmanager
def bottom(top, make=False):
    """Give a short path to the last of DEPTH nested directories."""
    fd = os.open(top, os.O_RDONLY)
    try:
        for _ in range(DEPTH):
            if make:
                os.mkdir(DEEP_NAME, dir_fd=fd)
            fd, parent = os.open(DEEP_NAME, os.O_RDONLY, dir_fd=fd), fd
            os.close(parent)
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)
