"""A volume never holds more than its quota, and whoever would pass it hears so."""

import itertools
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support import wire
from support.batches import RENEW, START_WRITING, Batch, Holder
from support.batches import number as spool_number
from support.commands import refusal, rtnfs, run
from support.damage import report, spoil
from support.stored import stored_root
from support.transactions import COMMIT, PIPELINED, Writer, new_name, renewal, stage, volume_ops
from support.trees import error_of
from support.usage import KIB, MIB, SIZE_XATTR, check_count, listing, recount, reported, set_quota
from support.waiting import wait_until
from support.wire import Status, putfh, setxattr

BLOCK = 4096
PROMISE = 16 * MIB
IS_WRITER, MUST_STOP = 1, 2


def fill(folder, data):
    """Write files until one meets the quota. Give those that were closed with success."""
    written = []
    while not (error := error_of((folder / str(len(written))).write_bytes, data)):
        written.append(str(len(written)))
    assert error == "EDQUOT"
    return written


def check_delivered(mounted):
    mounted.sync()
    assert mounted.status()["spooled_operations"] == 0


def test_past_a_quota_nothing_grows_and_all_else_works(volume, mount):
    mounted, data = mount(volume), os.urandom(100 * KIB)
    old = mounted / "old"
    old.write_bytes(data)
    (mounted / "folder").mkdir()
    (mounted / "other").write_bytes(data)
    used, _ = check_count(volume)
    set_quota(volume, used)

    def append():
        with open(old, "ab") as file:
            file.write(data)

    def allocate():
        with open(old, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, MIB)

    for action in (
        append,
        allocate,
        lambda: os.truncate(old, MIB),
        (mounted / "new").touch,
        (mounted / "new").mkdir,
        lambda: os.symlink("old", mounted / "new"),
        lambda: os.link(old, mounted / "new"),
        lambda: os.setxattr(old, "user.large", bytes(20000)),
    ):
        assert error_of(action) == "EDQUOT", action
    assert check_count(volume)[0] == used

    set_quota(volume, "4K")
    assert (mount(volume) / "old").read_bytes() == data
    with open(old, "r+b") as file:
        file.write(b"in place")
    old.chmod(0o600)
    old.rename(mounted / "renamed")
    os.truncate(mounted / "renamed", 8)
    assert (mounted / "renamed").read_bytes() == b"in place"
    (mounted / "renamed").rename(mounted / "other")
    (mounted / "folder").rmdir()
    (mounted / "other").unlink()
    assert check_count(volume)[1] == 1
    set_quota(volume, "none")
    (mounted / "new").write_bytes(data)


@pytest.mark.parametrize("size", ["0", "4095", "3K", "-1", "", "1.5G", "9999999T", "lots"])
def test_a_bad_quota_is_refused(server, size):
    line = refusal("server", "quota", server.dir, "any", "--", size, code=2)
    assert f"a quota cannot be '{size}'" in line


def test_a_refusal_that_only_shortens_a_write_still_fails_the_sync(volume, mounted, open_fd):
    set_quota(volume, "100K")
    fd = open_fd(mounted / "file", os.O_WRONLY | os.O_CREAT)
    assert 0 < os.write(fd, bytes(64 * MIB)) < 64 * MIB
    assert error_of(os.fsync, fd) == "EDQUOT"
    assert error_of(os.fsync, fd) is None


def test_a_burst_keeps_every_file_that_was_closed(volume, mount):
    set_quota(volume, "24M")
    mounted, data = mount(volume), os.urandom(64 * KIB)
    mounted.begin_burst()
    written = fill(mounted, data)
    check_delivered(mounted)
    assert 24 * MIB - 80 * KIB < check_count(volume)[0] <= 24 * MIB
    mounted.remount()
    assert all((mounted / name).read_bytes() == data for name in written)


def test_a_burst_cannot_run_past_the_quota_by_truncating(volume, mount):
    set_quota(volume, "100M")
    mounted = mount(volume)
    names = [str(number) for number in range(40)]
    for name in names:
        (mounted / name).touch()
    mounted.begin_burst(*(mounted / name for name in names))
    assert error_of(os.truncate, mounted / "0", 200 * MIB) == "EDQUOT"
    errors = [error_of(os.truncate, mounted / name, 3 * MIB) for name in names]
    assert errors == [None] * 33 + ["EDQUOT"] * 7
    check_delivered(mounted)
    assert check_count(volume)[0] <= 100 * MIB


def test_a_large_change_gets_the_room_of_its_own_mounts_burst(volume, mount):
    set_quota(volume, "40M")
    mounted = mount(volume)
    (mounted / "large").touch()
    (mounted / "busy").mkdir()
    mounted.begin_burst(mounted / "busy")
    with ThreadPoolExecutor() as pool:
        growing = pool.submit(os.truncate, mounted / "large", 36 * MIB)
        wait_until(lambda: os.utime(mounted / "busy") or growing.done())
        growing.result()


def test_a_lower_quota_ends_a_burst_and_loses_nothing(volume, mounted):
    mounted.begin_burst()
    for number in range(20):
        (mounted / str(number)).write_bytes(bytes(BLOCK))
    set_quota(volume, "4K")
    assert error_of((mounted / "new").touch) == "EDQUOT"
    check_delivered(mounted)
    assert check_count(volume)[1] == 21


@pytest.mark.parametrize("how", ["unlink", "O_TMPFILE"])
def test_an_open_file_with_no_name_counts_until_it_is_closed(volume, mount, how):
    set_quota(volume, "1M")
    mounted = mount(volume)
    if how == "unlink":
        fd = os.open(mounted / "file", os.O_RDWR | os.O_CREAT)
        (mounted / "file").unlink()
    else:
        fd = os.open(mounted, os.O_RDWR | os.O_TMPFILE)
    with open(fd, "r+b", buffering=0):
        os.ftruncate(fd, 800 * KIB)
        assert error_of(os.ftruncate, fd, 2 * MIB) == "EDQUOT"
        assert error_of((mounted / "other").write_bytes, bytes(400 * KIB)) == "EDQUOT"
        assert listing(volume.server.dir)[volume.name]["nameless_bytes"] > 800 * KIB
        check_count(volume)
    wait_until(lambda: listing(volume.server.dir)[volume.name]["nameless_bytes"] == 0)
    (mounted / "other").write_bytes(bytes(400 * KIB))
    check_count(volume)


def test_naming_a_temporary_file_counts_it_once(volume, mount, open_fd):
    set_quota(volume, "1M")
    mounted = mount(volume)
    fd = open_fd(mounted, os.O_RDWR | os.O_TMPFILE)
    os.ftruncate(fd, 800 * KIB)
    folder = open_fd(mounted, os.O_PATH)
    os.link(f"/proc/self/fd/{fd}", "file", dst_dir_fd=folder, follow_symlinks=True)
    os.ftruncate(fd, 900 * KIB)
    assert check_count(volume)[0] > 900 * KIB
    assert listing(volume.server.dir)[volume.name]["nameless_bytes"] == 0


@pytest.mark.local_disk
def test_emptied_directories_take_little_more_disk_than_the_quota(volume, mounted):
    quota = 96 * KIB
    set_quota(volume, quota)
    (mounted / "file").touch()
    for folder in (mounted / str(number) for number in itertools.count()):
        if error_of(folder.mkdir):
            break
        links = 0
        while not (error := error_of(os.link, mounted / "file", folder / str(links))):
            links += 1
        assert error == "EDQUOT"
        for link in range(links):
            (folder / str(link)).unlink()
    assert check_count(volume)[0] <= quota
    assert int(run("du", "-sB1", volume.stored).stdout.split()[0]) <= 1.5 * quota

    set_quota(volume, "4K")
    for folder in filter(os.path.isdir, mounted.path.iterdir()):
        folder.rmdir()
    assert check_count(volume)[0] <= 16 * KIB


@pytest.mark.local_disk
def test_a_burst_pays_for_the_directories_that_it_fills(volume, mounted):
    set_quota(volume, "20M")
    (mounted / "file").touch()
    mounted.begin_burst(mounted.path, mounted / "file")
    (mounted / "folder").mkdir()
    links = [mounted / "folder" / str(number) for number in range(1500)]
    for link in links:
        os.link(mounted / "file", link)
    check_delivered(mounted)
    for link in links:
        link.unlink()
    check_delivered(mounted)
    assert check_count(volume)[0] > (stored_root(volume) / "folder").path.stat().st_size / 2


def test_df_shows_the_quota_and_what_it_calls_free_fits(volume, mounted):
    whole_disk = shutil.disk_usage(mounted).total
    set_quota(volume, "3M")
    (mounted / "first").write_bytes(bytes(MIB))
    used, files = check_count(volume)
    space, inodes = shutil.disk_usage(mounted), os.statvfs(mounted)
    assert (space.total, space.used) == (3 * MIB, used)
    assert (inodes.f_files - inodes.f_ffree, inodes.f_ffree) == (files, (3 * MIB - used) // BLOCK)
    (mounted / "second").write_bytes(bytes(space.free))
    assert check_count(volume)[0] > 3 * MIB - 32 * KIB
    set_quota(volume, "1M")
    assert shutil.disk_usage(mounted).free == 0
    set_quota(volume, "none")
    assert shutil.disk_usage(mounted).total == pytest.approx(whole_disk, rel=0.5)  # Ceph's wanders


def test_a_repair_past_the_quota_says_so(volume, mounted):
    (mounted / "file").write_bytes(os.urandom(100 * KIB))
    mounted.unmount()
    spoil(stored_root(volume) / "file", 0)
    set_quota(volume, "4K")
    assert "rtnfs server quota" in report(volume, "--repair", code=1)["error"]


def test_the_default_holds_for_volumes_with_no_quota_of_their_own(make_server, make_volume, mount):
    server = make_server(options=())
    server.configure(quota="100")
    assert "quota cannot be '100'" in refusal("server", "start", server.dir)
    server.configure(quota="1m")
    server.add_user("alice")
    server.start()
    volume = make_volume(server=server)
    file = mount(volume) / "file"
    file.touch()
    for size, quota in ((None, MIB), ("none", None), ("8M", 8 * MIB), ("default", MIB)):
        if size:
            set_quota(volume, size)
        item = listing(server.dir)[volume.name]
        assert (item["quota"], item["quota_is_default"]) == (quota, quota == MIB)
        assert error_of(os.truncate, file, 2 * MIB) == ("EDQUOT" if quota == MIB else None)
        os.truncate(file, 0)


def test_eight_mounts_race_for_the_last_of_a_quota(volume, mount, long):
    quota = (400 if long else 40) * MIB
    set_quota(volume, quota)
    mounts, data = [mount(volume) for _ in range(8)], os.urandom(200 * KIB)
    for number, mounted in enumerate(mounts):
        (mounted / str(number)).mkdir()
    mounts[0].begin_burst(mounts[0] / "0")
    with ThreadPoolExecutor(8) as pool:
        racers = [pool.submit(fill, each / str(number), data) for number, each in enumerate(mounts)]

        def all_have_ended():
            assert listing(volume.server.dir)[volume.name]["bytes"] <= quota
            return all(racer.done() for racer in racers)

        wait_until(all_have_ended, 600 if long else 60)
    for mounted in mounts:
        check_delivered(mounted)
    assert quota - 2 * len(data) < check_count(volume)[0] <= quota
    for number, racer in enumerate(racers):
        folder = mounts[number - 1] / str(number)
        assert all((folder / name).read_bytes() == data for name in racer.result())


@pytest.fixture
def limited(server, cleanup):
    """limited(quota, server=server) gives a client that checks nothing, and its volume's root."""

    def make(quota, server=server):
        client = cleanup.enter_context(Writer(server))
        top = client.make_volume()
        rtnfs("server", "quota", server.dir, top.name, quota)
        return client, top

    return make


def test_no_request_gets_round_a_quota(server, limited):
    alice, top = limited("16K")
    file = alice.make_file(top, "a")
    batch = Batch(alice, top)
    batch.name(0, new_name(), after=batch.new())
    renewing = renewal(top, top.header, top.header.next())
    for ops in (
        batch.ops(),
        [*file.update(blocks=2), setxattr("rtnfs.commit")],
        [putfh(file.handle), setxattr("ballast", bytes(1000))],
        renewing,
    ):
        assert alice.refusal(top, *ops) == Status.DQUOT
    for op in (setxattr("rtnfs.quota", b"none"), wire.removexattr("rtnfs.quota")):
        assert alice.refusal(top, putfh(top.handle), op) == Status.PERM

    rtnfs("server", "quota", server.dir, top.name, "20K")
    alice.run(*renewing)
    item = listing(server.dir)[top.name]
    assert (item["bytes"], item["files"]) == recount(top.path) == (20 * KIB, 3)


def add_links(client, top, file, count, doomed=None):
    """Give the status of a batch that links the file into `top`, and removes `doomed` from it."""
    batch = Batch(client, top)
    linked = batch.old(file)
    for _ in range(count):
        batch.name(0, new_name(), after=linked)
    if doomed:
        batch.name(0, doomed.name, before=batch.old(doomed))
    return client.status(*batch.ops())


@pytest.mark.local_disk
def test_the_charge_for_a_directorys_size_is_always_that_of_a_recount(closed_server, limited):
    server = closed_server
    alice, top = limited("1M", server)
    file, full = alice.make_file(top), alice.make_directory(top)
    alice.make_file(full)

    def used():
        counted = recount(top.path)
        assert reported(server.dir, top.name) == counted
        return counted[0]

    before = used()
    assert add_links(alice, top, file, 640, doomed=full) == Status.NOTEMPTY
    assert used() == before
    alice.run(*top.update(), COMMIT)  # which has the generation of the one that was refused
    assert used() == before
    assert add_links(alice, top, file, 640) == Status.OK
    after = used()
    assert after >= before + 640 * (128 + 64)

    old = set(top.path.iterdir())
    alice.run(*renewal(top, top.header, top.header.next()))
    (old_body,) = set(top.path.iterdir()) - old
    assert used() == after + BLOCK
    assert SIZE_XATTR not in os.listxattr(old_body)

    assert add_links(alice, full, file, 640) == Status.OK
    after = used()
    server.kill()
    assert used() == after
    os.removexattr(full.body_path, SIZE_XATTR)  # as a power cut may
    server.forget_clients()
    server.start()
    assert used() == reported(server.dir, top.name, "--recount")[0] == after
    server.stop()
    assert reported(server.dir, top.name, "--recount")[0] == after
    server.forget_clients()
    server.start()


@pytest.mark.local_disk
def test_a_directory_that_was_never_charged_catches_up_by_a_block_for_each_name(server, limited):
    alice, top = limited("1M")
    file = alice.make_file(top)
    assert add_links(alice, top, file, 640) == Status.OK
    os.removexattr(top.body_path, SIZE_XATTR)
    before, _ = reported(server.dir, top.name, "--recount")
    assert add_links(alice, top, file, 2) == Status.OK
    assert reported(server.dir, top.name)[0] == before + 2 * (128 + BLOCK)


def test_a_new_volume_starts_with_no_body(server):
    with Writer(server) as alice:
        header, record = alice.new_root()
        at = 68 + len(header.principal) + 16
        spilling = bytes(header)[:at] + BLOCK.to_bytes(4) + bytes(header)[at + 4 :]
        for root in (replace(header, blocks=1 << 30), spilling):
            assert alice.status(*volume_ops(new_name(), root, record)) == Status.INVAL


@pytest.mark.local_disk
@pytest.mark.parametrize("updates", [1, 6])
def test_refused_updates_give_their_growth_back(server, limited, updates):
    alice, top = limited("100M")
    file = alice.make_file(top, "a")
    old, pending = file.header, []
    with server.traced("fsetxattr", inject="error=ENOSPC", paths=[file.path]):
        for count in range(1, updates + 1):
            new = old.next(blocks=256 * count)
            growth = stage(old, new, PIPELINED * (count > 1)), wire.allocate(0, count * MIB)
            pending.append(alice.prepare(putfh(file.body), *growth, COMMIT))
            old = new
        for each in pending:
            alice.rpc.send(each.call)
        statuses = [alice.wait(each).status for each in pending]
    assert statuses[0] == Status.NOSPC and Status.OK not in statuses
    assert file.path.read_bytes() == b"a" * BLOCK


@pytest.mark.local_disk
def test_a_quota_takes_effect_though_its_command_has_gone(server, limited, open_fd):
    _, top = limited("1M")
    path = f"/proc/self/fd/{open_fd(server.dir / 'journal', os.O_PATH)}/control"
    os.setxattr(top.path, "user.rtnfs.quota", b"2M")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as ahead:
        ahead.connect(path)
        for kind in (3, 4):  # take up the quota, and detach
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as command:
                command.connect(path)
                command.send(bytes([kind, len(top.name)]) + top.name.encode() + b"\0")
    assert listing(server.dir)[top.name]["quota"] == 2 * MIB


def test_a_promise_outlasts_a_crash_and_a_lower_quota(closed_server, limited, cleanup):
    server = closed_server
    alice, top = limited("1G", server)
    holder = Holder(alice, top.handle)
    assert holder.report(START_WRITING)[0] == IS_WRITER
    server.kill()
    rtnfs("server", "quota", server.dir, top.name, "4K")
    server.forget_clients()
    server.start()
    alice = cleanup.enter_context(Writer(server))

    def deliver(mount_id, serial):
        batch = Batch(alice, top)
        batch.number = spool_number(mount_id, serial)
        batch.name(0, new_name(), after=batch.new(blocks=7 * MIB // BLOCK))
        return alice.status(*batch.ops())

    assert deliver(holder.id ^ 1, 1) == Status.DQUOT
    assert [deliver(holder.id, n) for n in (1, 2, 3)] == [Status.OK, Status.OK, Status.DQUOT]


@pytest.mark.parametrize("holder_is", ["silent", "stubborn"])
def test_a_promise_that_is_not_given_back_lapses(make_server, limited, holder_is):
    server = make_server(options=())
    server.configure(lease=2)
    server.add_user("alice")
    server.start()
    alice, top = limited(PROMISE + MIB, server)
    file = alice.make_file(top)
    holder = Holder(alice, top.handle)
    assert holder.report(START_WRITING)[0] == IS_WRITER
    growth = [*file.update(blocks=PROMISE // BLOCK), setxattr("rtnfs.commit")]
    assert alice.status(*growth) == Status.DELAY
    assert holder.report(RENEW)[0] == IS_WRITER | MUST_STOP

    def grows():
        if holder_is == "stubborn":
            holder.report(RENEW)
        return alice.status(*growth) == Status.OK

    wait_until(grows)
