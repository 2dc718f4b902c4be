"""Files that are made with O_TMPFILE."""

import os

import pytest

from support.commands import rtnfs
from support.trees import error_of
from support.waiting import wait_until


def link(fd, folder, name):
    directory = os.open(folder, os.O_PATH)
    try:
        os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=directory)
    finally:
        os.close(directory)


@pytest.mark.parametrize("in_burst", [False, True])
def test_it_has_no_name_until_it_is_linked(mounted, mount, volume, in_burst):
    other, data = mount(volume, options="actimeo=0"), os.urandom(100_000)
    if in_burst:
        mounted.begin_burst()
    with open(os.open(mounted, os.O_TMPFILE | os.O_RDWR, 0o640), "r+b", buffering=0) as file:
        file.write(data)
        assert os.fstat(file.fileno()).st_nlink == 0
        assert os.listdir(mounted) == os.listdir(other) == []
        link(file.fileno(), mounted, "file")
        file.write(b"more")
    status = (other / "file").stat()
    assert (status.st_nlink, status.st_mode & 0o777) == (1, 0o640)
    assert (other / "file").read_bytes() == data + b"more"
    mounted.unmount()
    mounted.rtnfs("verify", volume.share, *volume.quick_access())


@pytest.mark.parametrize("end", ["close", "crash"])
def test_one_that_is_never_linked_leaves_nothing(private_server, make_volume, mount, end):
    volume, temp = make_volume(server=private_server), private_server.export / "rtnfs.new"
    mounted = mount(volume)
    fd = os.open(mounted, os.O_TMPFILE | os.O_WRONLY)
    os.write(fd, b"bytes")
    os.fsync(fd)
    assert list(temp.glob("kept-*"))
    if end == "crash":
        private_server.kill()
        private_server.start()
        assert error_of(link, fd, mounted, "file") in ("ESTALE", "ENOENT")
    error_of(os.close, fd)
    wait_until(lambda: not list(temp.glob("kept-*")))
    assert os.listdir(mounted) == []
    rtnfs("verify", volume.share, *volume.quick_access())


def test_one_that_is_exclusive_cannot_be_linked(mounted, open_fd):
    fd = open_fd(mounted, os.O_TMPFILE | os.O_RDWR | os.O_EXCL)
    os.write(fd, b"bytes")
    assert os.pread(fd, 9, 0) == b"bytes"
    assert error_of(link, fd, mounted, "file") == "ENOENT"


def test_a_plain_export_has_none(mount_plain):
    assert error_of(os.open, mount_plain(), os.O_TMPFILE | os.O_RDWR) == "ENOTSUP"
