"""A server whose disk, with the log on it, is full."""

import itertools
import os
import random
import shutil

import pytest

from support.acl import PolicyClient
from support.commands import rtnfs
from support.disk import fill, use_up_inodes
from support.trees import error_of

pytest_plugins = ["support.disk_fixtures"]

KIB, MIB = 1 << 10, 1 << 20
DATA = random.Random(1).randbytes(2 * MIB)


def write_synced(path, data=DATA, times=1):
    with open(path, "wb", buffering=0) as file:
        for _ in range(times):
            file.write(data)
        os.fsync(file.fileno())


@pytest.mark.parametrize("crash", [pytest.param(None, marks=pytest.mark.long), "cut_power"])
def test_a_full_disk_can_be_read_and_emptied(make_disk_server, make_volume, mount, crash):
    server = make_disk_server(size="64M")
    volume = make_volume(server=server)
    mounted = mount(volume)
    (mounted / "directory").mkdir()
    for name in ("kept", "cut", "removed"):
        write_synced(mounted / name)
    # Its spill lies at its end, so a cut moves that into a hole, which takes space.
    write_synced(mounted / "sparse", b"")
    os.truncate(mounted / "sparse", 100 * MIB)
    os.setxattr(mounted / "sparse", "user.long", DATA[: 40 * KIB])

    assert error_of(write_synced, mounted / "big", times=32) == "ENOSPC"
    fill(server.disk / "filler")
    assert error_of(os.mkdir, mounted / "more") == "ENOSPC"
    if crash:
        mounted.unmount()
        server.cut_power()
        fill(server.disk / "filler after the cut")
        server.start()
        mounted.start()
    assert (mounted / "kept").read_bytes() == DATA

    for number, freeing in enumerate(
        [
            lambda: os.truncate(mounted / "sparse", 50 * MIB),
            lambda: os.truncate(mounted / "cut", 5000),
            (mounted / "directory").rmdir,
            (mounted / "removed").unlink,
            (mounted / "big").unlink,
        ]
    ):
        server.sync()
        fill(server.disk / f"filler {number}")
        freeing()
    write_synced(mounted / "new")

    mounted.remount()
    assert sorted(os.listdir(mounted)) == ["cut", "kept", "new", "sparse"]
    for name, expected in [("cut", DATA[:5000]), ("kept", DATA), ("new", DATA)]:
        assert (mounted / name).read_bytes() == expected
    rtnfs("verify", volume.share, *volume.quick_access())


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_a_full_disk_stops_no_start_and_no_mount(make_disk_server, make_volume, mount, what):
    server = make_disk_server(size="64M", inodes=500)
    volume = make_volume(server=server)
    mounted = mount(volume)
    write_synced(mounted / "file")
    rtnfs("acl", "set", mounted / "file")
    numbers = itertools.count()

    def use_up():
        server.sync()
        fill(server.disk / f"{next(numbers)}") if what == "blocks" else use_up_inodes(server.disk)

    for _ in range(3):
        mounted.unmount()
        use_up()
        server.stop()
        use_up()
        server.start()
        use_up()
        for _ in range(4):
            PolicyClient(server, "alice").close()
        mounted.start()
        assert (mounted / "file").read_bytes() == DATA
    (mounted / "file").unlink()


def test_what_df_calls_free_fits(make_disk_server, make_volume, mount):
    server = make_disk_server(size="128M")
    mounted = mount(make_volume(server=server))
    space = os.statvfs(mounted)
    free = space.f_bavail * space.f_frsize
    write_synced(mounted / "file", bytes(free))
    assert shutil.disk_usage(server.disk).free < free / 50


def test_a_quota_reaches_the_writer(disk_server, make_volume, mount):
    """strace stands in for the quota, since not every kernel has them."""
    volume = make_volume(server=disk_server)
    mounted = mount(volume)
    write_synced(mounted / "file")
    over_quota = disk_server.traced("pwritev", inject="error=EDQUOT")
    with open(mounted / "file", "ab", buffering=0) as file, over_quota:
        assert (error_of(file.write, DATA[:KIB]) or error_of(os.fsync, file)) == "EDQUOT"
    assert (mounted / "file").read_bytes() == DATA
    write_synced(mounted / "new")
    rtnfs("verify", volume.share, *volume.quick_access())
