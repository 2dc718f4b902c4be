"""Snapshots as their users meet them: the folder, the commands, the schedule and the room."""

import fcntl
import itertools
import json
import mmap
import os
import sqlite3
import time
from contextlib import closing

import pytest

from support.commands import rtnfs, run
from support.ledgers import alarms, ledger
from support.metrics import of_server
from support.slots import Slots
from support.snapshots import HISTORY, as_root, await_room_back, listed, refused, take
from support.stored import BLOCK
from support.trees import error_of, snapshot
from support.usage import KIB, MIB, listing, set_quota
from support.waiting import wait_until

DEFAULT = "10m:2h,1h:2d,1d:2w"


def policy(mounted, *rules):
    return json.loads(mounted.rtnfs("snapshot", "policy", mounted, *rules, "--json").stdout)


def overwrite(path, offset, data):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def test_the_folder_is_unlisted_and_takes_no_change(volume, mounted, mount, scratch):
    (mounted / "folder").mkdir()
    (mounted / "folder/file").write_text("then")
    old = take(mounted, "first")
    file, before = old / "folder/file", snapshot(mounted)
    attempts = [
        (open, file, "a"),
        (os.truncate, file, 0),
        (os.unlink, file),
        (os.chmod, file, 0o600),
        (os.utime, file),
        (os.setxattr, file, "user.a", b""),
        (os.rename, file, old / "other"),
        (os.rename, file, mounted / "other"),
        (os.rename, mounted / "folder", old / "other"),
        (os.link, mounted / "folder/file", old / "other"),
        (os.symlink, "target", old / "other"),
        (os.open, old, os.O_TMPFILE | os.O_RDWR),
        (os.mkdir, old / "other"),
        (os.mkdir, old.parent / "other"),
        (os.rmdir, old),
        (os.rmdir, old.parent),
        (os.rename, old.parent, mounted / "other"),
    ]
    assert [error_of(*attempt) for attempt in attempts] == ["EROFS"] * len(attempts)
    assert error_of(os.link, file, mounted / "other") == "EXDEV"
    assert not os.access(file, os.W_OK)
    assert os.listdir(mounted) == ["folder"] and os.listdir(old.parent) == ["first"]
    assert not file.samefile(mounted / "folder/file")
    with open(file) as opened:
        fcntl.flock(opened, fcntl.LOCK_SH)
        assert mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)[:] == b"then"
    run("find", mounted, "-mindepth", "1", "-delete")
    assert snapshot(old) == before

    renamed, without = (mount(volume, options=f"snapdir={name}") for name in ("past", ""))
    assert (renamed / "past/first/folder/file").read_text() == "then"
    assert not (renamed / ".snapshots").exists() and not (without / ".snapshots").exists()
    (without / ".snapshots").write_text("real")
    mounted.remount()
    assert (mounted / ".snapshots").read_text() == "real"


def test_a_kept_file_that_another_client_replaces_opens_at_once(volume, mounted, mount):
    other = mount(volume)
    (mounted / "file").write_text("then")
    take(mounted, "first")
    (other / "new").write_text("now")
    assert (mounted / "file").read_text() == "then"
    (other / "new").rename(other / "file")
    assert (mounted / "file").read_text() == "now"


def test_new_files_under_an_old_name_soon_leave_the_catalog_alone(volume, mount):
    mounted = mount(volume, options="nowritebehind")
    for name in ("saved", "spool"):
        (mounted / name).touch()
    take(mounted, "first")

    def churn(rounds):
        for number in range(rounds):
            (mounted / "temp").touch(0o640)
            (mounted / "temp").rename(mounted / "saved")
            (mounted / "spool").touch()
            (mounted / "spool").rename(mounted / str(number))
            (mounted / str(number)).unlink()
        return (volume.stored / HISTORY / "catalog-wal").stat().st_mtime_ns

    churn(34)  # past the number of names that the server follows
    assert churn(5) == churn(5)


def test_locking_a_mount_closes_its_snapshots_too(volume, mounted):
    (mounted / "file").write_text("then")
    file = take(mounted, "first") / "file"
    assert file.read_text() == "then"
    mounted.rtnfs("lock", mounted)
    assert error_of(file.read_text) == "ENOKEY"
    mounted.rtnfs("unlock", mounted, "--passfile", volume.recovery_file)
    assert file.read_text() == "then"


def test_an_order_whose_reply_is_lost_succeeds_only_if_the_name_was_free(volume, mount, make_proxy):
    proxy = make_proxy(volume.server)
    mounted = mount(volume, via=proxy)

    def lose_reply(place):
        places = itertools.count()

        def lose(data):
            if next(places) != place:
                return data
            proxy.cut()
            return b""

        proxy.on_received = lose

    for place in range(3):  # the order is encrypted, and among the first calls
        for code in (0, 1):
            lose_reply(place)
            mounted.rtnfs("snapshot", "create", mounted, f"lost{place}", code=code)
    proxy.on_received = None


def test_bad_orders_are_refused_by_name(mounted):
    began = time.time()
    take(mounted, "held", "--keep", "30d")
    item = listed(mounted)["held"]
    assert began - 2 < item["time"] == pytest.approx(item["keep_until"] - 30 * 86400, abs=2)
    date = time.strftime("%F", time.localtime(item["keep_until"]))
    assert date in refused(mounted, "delete", "held", code=7)
    assert "'held' already" in refused(mounted, "create", "held", code=1)
    assert "no snapshot 'absent'" in refused(mounted, "delete", "absent", code=1)
    for name in ("a/b", ".hidden", "a b", "x" * 65, "2031-05-30T170000Z"):
        assert f"'{name}'" in refused(mounted, "create", name, code=2)
    assert "366 days" in refused(mounted, "create", "--keep", "367d", code=2)
    assert "366 days" in refused(mounted, "keep", "held", "367d", code=2)
    assert "no snapshot 'absent'" in refused(mounted, "keep", "absent", "1d", code=1)
    assert date in mounted.rtnfs("snapshot", "keep", mounted, "held", "1s").stdout
    for rules in ("10:2h", "2h:10m", "1s:2h", "1d:53w", "often", "1h:2d," * 9):
        assert "rule" in refused(mounted, "policy", rules, code=2)
    assert list(listed(mounted)) == ["held"]
    made = [mounted.rtnfs("snapshot", "create", mounted).stdout.strip() for _ in "12"]
    assert list(listed(mounted)) == ["held", *made]


@pytest.mark.long
def test_their_number_has_a_limit(volume, mounted):
    names = [f"{number:064}" for number in range(500)]
    for name in names:
        take(mounted, name)
    assert "limit of 500" in refused(mounted, "create", "more", code=7)
    assert list(listed(mounted)) == sorted(os.listdir(mounted / ".snapshots")) == names
    assert len(json.loads(as_root("list", volume, "--json").stdout)["snapshots"]) == 500


@pytest.mark.long
def test_so_has_the_number_of_scheduled_ones_that_are_kept(private_server, make_volume, mount):
    volume = make_volume("--snapshots", "off", server=private_server)
    mounted = mount(volume)
    policy(mounted, "1h:1h")
    (name,) = listed(mounted)
    mounted.unmount()
    private_server.stop()
    with closing(sqlite3.connect(volume.stored / HISTORY / "catalog")) as catalog, catalog:
        catalog.executemany(
            "INSERT INTO snapshots (number, name, kind, maker, time, ends, epoch)"
            " VALUES (?, ?, 0, 'bob', 1, 1 << 32, 1)",
            [(number, f"kept{number}") for number in range(1, 501)],
        )
    private_server.start()
    mounted.start()
    assert "limit of 500" in refused(mounted, "keep", name, "1d", code=7)
    as_root("delete", volume, "kept1")
    for hold in ("1d", "2d"):
        mounted.rtnfs("snapshot", "keep", mounted, name, hold)


def test_a_rollback_tells_whose_keys_it_has_undone(volume, mounted, scratch):
    def roll_back(name):
        mounted.unmount()
        as_root("rollback", volume, name, "--yes")
        ledger("accept", volume, mounted.state, "--yes")
        mounted.start()

    (mounted / "file").write_text("same")
    take(mounted, "a")
    Slots(volume, scratch).rotate()
    take(mounted, "b")
    roll_back("a")
    take(mounted, "c")
    roll_back("c")
    readable = [item["readable"] for item in listed(mounted).values()]
    assert readable == [True, False, False, True, True]
    assert [path.read_text() for path in (mounted / ".snapshots").glob("*/file")] == ["same"] * 3


def test_the_server_follows_the_schedule_with_no_client(private_server, make_volume, mount):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    assert policy(mounted) == {"schedule": DEFAULT, "ending": []}
    assert policy(mounted, "off") == {"schedule": "off", "ending": []}
    assert not (mounted / ".snapshots").exists()
    (mounted / "file").write_bytes(os.urandom(MIB))
    policy(mounted, "1s:3s")
    (first,) = listed(mounted)
    (mounted / "file").write_text("second")
    mounted.unmount()
    private_server.restart()

    def names():
        return [
            each["name"]
            for each in json.loads(as_root("list", volume, "--json").stdout)["snapshots"]
        ]

    wait_until(lambda: first not in names() and len(names()) == 1, what="the first to expire")
    (last,) = names()
    time.sleep(1.2)
    assert names() == [last], "nothing has changed"
    wait_until(lambda: listing(private_server.dir)[volume.name]["snapshot_bytes"] < 64 * KIB)
    mounted.start()
    assert (mounted / ".snapshots" / last / "file").read_text() == "second"
    as_root("policy", volume, "off")
    await_room_back(volume, mounted)


def test_they_count_towards_the_quota_and_say_so(volume, mounted):
    data = os.urandom(2 * MIB)
    for name in "ab":
        (mounted / name).write_bytes(data)
    old = take(mounted, "held", "--keep", "1h")
    set_quota(volume, "5M")
    assert error_of(overwrite, mounted / "a", 0, bytes(2 * MIB)) == "EDQUOT"
    (mounted / "b").unlink()
    assert error_of((mounted / "c").write_bytes, data) == "EDQUOT"
    assert os.statvfs(mounted).f_bavail * os.statvfs(mounted).f_frsize < MIB
    ends = listed(mounted)["held"]["keep_until"]
    until = time.strftime("%F %T", time.localtime(ends))
    wait_until(lambda: mounted.status()["snapshots"]["bytes"] > 2 * MIB)
    assert until in mounted.rtnfs("status", mounted).stdout
    assert of_server(volume.server)("server_volume_snapshot_bytes", volume=volume.name) > 2 * MIB
    assert "its snapshots hold" in mounted.log() and until in mounted.log()
    assert [(old / name).read_bytes() for name in "ab"] == [data, data]
    as_root("delete", volume, "held")
    await_room_back(volume, mounted)
    (mounted / "c").write_bytes(data)


@pytest.mark.local_disk
def test_a_small_write_saves_little_and_a_deletion_copies_nothing(volume, mounted):
    def on_disk():
        return int(run("du", "-sk", volume.stored).stdout.split()[0]) * KIB

    (mounted / "large").write_bytes(os.urandom(24 * MIB))
    take(mounted, "first")
    before = on_disk()
    overwrite(mounted / "large", 9 * MIB, bytes(BLOCK))
    assert 0 < on_disk() - before < 64 * KIB
    (mounted / "large").unlink()
    assert on_disk() - before < 192 * KIB
    assert listed(mounted)["first"]["bytes"] > 24 * MIB


@pytest.mark.alarms
@pytest.mark.parametrize("what", ["blocks", "catalog"])
def test_damage_gives_eio_there_and_leaves_the_rest(private_server, make_volume, mount, what):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    for name in ("changed", "same"):
        (mounted / name).write_bytes(b"a" * 3 * BLOCK)
    old = take(mounted, "first")
    overwrite(mounted / "changed", 0, b"b" * BLOCK)
    mounted.unmount()
    private_server.stop()
    for path in (volume.stored / HISTORY).glob(f"{what}*"):
        path.write_bytes(os.urandom(path.stat().st_size))
    private_server.start()
    mounted.start()
    assert error_of((old / "changed").read_bytes) == "EIO"
    assert (mounted / "changed").read_bytes() == b"b" * BLOCK + b"a" * 2 * BLOCK
    overwrite(mounted / "same", 0, b"c")
    rtnfs("verify", volume.share, *volume.quick_access())
    checked = rtnfs("verify", volume.share, "--snapshot", "first", *volume.quick_access(), code=6)
    if what == "blocks":
        assert alarms(mounted) == [("damage", "/.snapshots/first/changed")]
        assert "/changed" in checked.stdout and "/same" not in checked.stdout
        assert (old / "same").read_bytes() == b"a" * 3 * BLOCK
    else:
        assert "cannot read" in refused(mounted, "create", "second", code=6)
        assert "damaged" in mounted.rtnfs("status", mounted).stdout
        as_root("reset", volume, code=2)
        as_root("reset", volume, "--yes")
        assert (take(mounted, "second") / "same").read_bytes()[:2] == b"ca"


@pytest.mark.alarms
def test_a_server_cannot_pass_one_moment_off_as_another(
    private_server, make_volume, mount, scratch
):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    for name in ("first", "second"):
        (mounted / "file").write_text(name)
        take(mounted, name)
    (mounted / "file").write_text("third")
    mounted.unmount()
    private_server.stop()
    # SQLite fails on the tests' mount of CephFS, so it works on a copy.
    for file in (volume.stored / HISTORY).glob("catalog*"):
        (scratch / file.name).write_bytes(file.read_bytes())
        file.write_bytes(b"")
    with closing(sqlite3.connect(scratch / "catalog")) as catalog, catalog:
        for table in ("states", "places"):
            catalog.execute(f"DELETE FROM {table} WHERE until = (SELECT max(until) FROM {table})")
            catalog.execute(f"UPDATE {table} SET until = (SELECT max(number) FROM snapshots)")
    (volume.stored / HISTORY / "catalog").write_bytes((scratch / "catalog").read_bytes())
    private_server.start()
    mounted.remount(forget=True)
    assert (mounted / ".snapshots/first/file").read_text() == "first"
    assert error_of((mounted / ".snapshots/second/file").read_text) == "EIO"


def test_a_volume_with_snapshots_can_be_removed(volume, mounted):
    take(mounted, "kept")
    mounted.unmount()
    rtnfs("server", "remove-volume", volume.server.dir, volume.name, "--yes")
    assert not list(volume.server.export.glob("rtnfs.new/removed-*"))
