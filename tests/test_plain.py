"""`-o plain`, and through it the NFS client's sessions, locks and recovery."""

import fcntl
import os
import random
import signal
import stat
import struct
import time
import uuid

import pytest

from support.commands import refusal, run
from support.descriptors import lock, obstacle
from support.trees import error_of
from support.waiting import wait_until

MIB = 1 << 20

# Offsets in a reply under sec=sys, from its record mark on.
REPLY_STATUS = 28
REPLY_SLOT = 68
OP_SEQUENCE = 53
NFS4ERR_DELAY = 10008
NFS4ERR_BADSESSION = 10052
NFS4ERR_BADSLOT = 10053


@pytest.fixture
def name():
    """A name of this test's own in the shared export."""
    return uuid.uuid4().hex


def describe(root):
    """Map each path under root to its mode, modification time and contents or target."""
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        if path.is_symlink():  # FSAL_VFS ignores a time that is set on one
            details = os.readlink(path)
        else:
            details = (status.st_mtime_ns, path.is_file() and path.read_bytes())
        found[path.relative_to(root)] = (status.st_mode, details)
    return found


@pytest.mark.parametrize("sec", ["sys", "krb5p"])
def test_a_tree_round_trips(server, mount_plain, scratch, name, sec):
    source = scratch / "source"
    (source / "deep/er").mkdir(parents=True)
    chance = random.Random(1)
    for size in (0, 1, 4095, 4097, MIB, 3 * MIB + 1):
        (source / "deep" / f"size {size}").write_bytes(chance.randbytes(size))
    (source / "deep/size 1").chmod(0o444)
    (source / ("é" * 127)).write_text("a name of 254 bytes")
    (source / "link").symlink_to("deep/er")
    os.mkfifo(source / "pipe")
    mount = mount_plain(sec, options="nconnect=2")

    run("cp", "-R", "--preserve=mode,timestamps", source, mount / name)
    mount.remount()

    assert describe(server.plain / name) == describe(source)
    assert describe(mount / name) == describe(source)
    run("rm", "-r", mount / name)
    assert not (server.plain / name).exists()


def test_a_long_directory_is_listed_whole(server, mount_plain, name):
    (server.plain / name).mkdir()
    names = [f"{number:0200}" for number in range(1500)]
    for entry in names:
        (server.plain / name / entry).touch()

    assert sorted(os.listdir(mount_plain() / name)) == names


def test_names_and_sizes_change_as_on_a_local_disk(server, mount_plain, open_fd, name):
    folder = mount_plain() / name
    folder.mkdir()
    fd = open_fd(folder / "a")
    os.pwrite(fd, b"data", 2 * MIB)
    os.fsync(fd)
    assert os.lseek(fd, 0, os.SEEK_DATA) == 2 * MIB
    os.ftruncate(fd, 2 * MIB + 2)
    os.link(folder / "a", folder / "b")
    assert (folder / "a").stat().st_nlink == 2
    (folder / "c").write_text("replaced")
    os.rename(folder / "b", folder / "c")
    os.mknod(folder / "device", stat.S_IFCHR | 0o600, os.makedev(240, 7))

    assert (folder / "c").read_bytes() == bytes(2 * MIB) + b"da"
    assert (server.plain / name / "device").stat().st_rdev == os.makedev(240, 7)
    assert error_of(folder.rmdir) == "ENOTEMPTY"
    assert error_of(os.setxattr, folder / "a", "user.colour", b"red") == "ENOTSUP"
    for entry in ("a", "c", "device"):
        (folder / entry).unlink()
    assert os.listdir(folder) == []
    os.pwrite(fd, b"still open", 0)
    os.fsync(fd)
    assert os.pread(fd, 10, 0) == b"still open"


def test_clients_see_each_other(mount_plain, open_fd, name):
    here, there = mount_plain() / name, mount_plain() / name
    assert not there.exists()
    here.write_text("one")
    wait_until(there.exists)
    assert there.read_text() == "one"
    here.write_text("two")
    assert there.read_text() == "two"

    appenders = [open_fd(path, os.O_WRONLY | os.O_APPEND) for path in (here, there)]
    for number in range(6):
        os.write(appenders[number % 2], b"%d" % number)
        os.fsync(appenders[number % 2])
    assert here.read_text() == "two012345"


def test_one_owner_locks_through_opens_with_different_access(mount_plain, open_fd, name):
    here, there = mount_plain() / name, mount_plain() / name
    other = open_fd(there)
    reader, writer = open_fd(here, os.O_RDONLY), open_fd(here, os.O_WRONLY)

    lock(reader, fcntl.F_RDLCK, 0, 100)
    lock(writer, fcntl.F_WRLCK, 50, 0)
    lock(writer, fcntl.F_UNLCK, 0, 10)

    assert obstacle(reader) == fcntl.F_UNLCK
    assert obstacle(other, 0, 10) == fcntl.F_UNLCK
    assert obstacle(other, 10, 40) == fcntl.F_RDLCK
    assert obstacle(other, 1 << 40, 1) == fcntl.F_WRLCK
    assert error_of(lock, other, fcntl.F_RDLCK, 50, 1) == "EAGAIN"
    lock(reader, fcntl.F_UNLCK)
    lock(other, fcntl.F_WRLCK)


def test_lost_replies_are_replayed_exactly_once(server, mount_plain, make_proxy, open_fd, name):
    proxy = make_proxy(server)
    mount = mount_plain("krb5p", via=proxy)
    folder = mount / name
    folder.mkdir()
    held = open_fd(folder / "held")
    lock(held, fcntl.F_WRLCK)

    def lose_next_reply():
        def lose(_):
            proxy.on_received = None
            proxy.cut()
            return b""

        proxy.on_received = lose

    for step in (
        lambda: (folder / "a").mkdir(),
        lambda: os.rename(folder / "a", folder / "b"),
        lambda: os.pwrite(held, b"kept", 0) and os.fsync(held),
        lambda: os.statvfs(folder),
    ):
        lose_next_reply()
        step()
        assert not proxy.on_received, "no reply was lost"

    wait_until(lambda: len(proxy.connections) >= 5)  # statvfs does not wait for the last
    assert sorted(os.listdir(server.plain / name)) == ["b", "held"]
    assert (server.plain / name / "held").read_bytes() == b"kept"
    assert obstacle(open_fd(mount_plain() / name / "held")) == fcntl.F_WRLCK
    assert "lost the connection" in mount.log()


def records(data):
    """Split small replies that arrived together."""
    while data:
        size = 4 + (int.from_bytes(data[:4], "big") & ~(1 << 31))
        yield data[:size]
        data = data[size:]


def refuse_sequence(status):
    def rewrite(reply):
        body = reply[4:REPLY_STATUS] + struct.pack(">5I", status, 0, 1, OP_SEQUENCE, status)
        return struct.pack(">I", 1 << 31 | len(body)) + body

    return rewrite


def name_another_slot(reply):
    return reply[:REPLY_SLOT] + b"\xff" * 4 + reply[REPLY_SLOT + 4 :]


@pytest.mark.parametrize(
    ("rewrite", "times", "succeeds"),
    [
        (refuse_sequence(NFS4ERR_DELAY), 3, True),
        (refuse_sequence(NFS4ERR_BADSESSION), 1, True),
        (refuse_sequence(NFS4ERR_BADSLOT), 1, True),
        (refuse_sequence(NFS4ERR_BADSLOT), 1000, False),
        (name_another_slot, 1, False),
    ],
    ids=["delay", "bad session", "bad slot", "always a bad slot", "another slot"],
)
def test_a_refused_call_is_repeated_or_fails_alone(
    server, mount_plain, make_proxy, name, rewrite, times, succeeds
):
    (server.plain / name).symlink_to(f"target {name}")
    proxy = make_proxy(server)
    link = mount_plain(via=proxy) / name
    link.lstat()
    rewritten = []

    def on_reply(reply):
        if len(rewritten) == times or f"target {name}".encode() not in reply:
            return reply
        rewritten.append(reply)
        return rewrite(reply)

    proxy.on_received = lambda data: b"".join(map(on_reply, records(data)))
    if succeeds:
        assert os.readlink(link) == f"target {name}"
    else:
        assert error_of(os.readlink, link) == "EIO"
    assert rewritten
    proxy.on_received = None
    assert os.readlink(link) == f"target {name}"


def test_opens_and_locks_survive_a_restart(private_server, mount_plain, open_fd):
    here = mount_plain("krb5p", server=private_server)
    there = mount_plain(server=private_server)
    held, unsaved = open_fd(here / "held"), open_fd(here / "unsaved")
    lock(held, fcntl.F_WRLCK, 10, 10)
    os.write(held, b"before")
    os.fsync(held)
    os.write(unsaved, b"never committed")
    os.close(os.dup(unsaved))
    assert (private_server.plain / "unsaved").read_bytes() == b"never committed"

    private_server.kill()
    # Writing must wait: a child that inherits a dirty descriptor would hang flushing it.
    private_server.start()
    os.write(held, b" after")
    os.fsync(held)

    assert (there / "held").read_bytes() == b"before after"
    other = open_fd(there / "held")
    assert obstacle(other, 10, 10) == fcntl.F_WRLCK
    lock(held, fcntl.F_UNLCK)
    assert obstacle(other) == fcntl.F_UNLCK
    assert error_of(os.fsync, unsaved) == "EIO"


def test_a_lock_that_went_with_the_lease_is_not_retaken(private_server, mount_plain, open_fd):
    here, there = (mount_plain(server=private_server) for _ in range(2))
    held, other = open_fd(here / "file"), open_fd(there / "file")
    lock(held, fcntl.F_WRLCK)

    os.kill(here.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: obstacle(other) == fcntl.F_UNLCK, 40, "the lease to run out")
    finally:
        os.kill(here.pid, signal.SIGCONT)

    assert error_of(lock, held, fcntl.F_WRLCK) == "EIO"
    assert obstacle(other) == fcntl.F_UNLCK
    wait_until(lambda: "no longer holds a file lock" in here.log())
    fresh = open_fd(here / "file")
    os.dup2(fresh, held)  # unlike close, this does not report the loss once more
    lock(fresh, fcntl.F_WRLCK)
    assert obstacle(other) == fcntl.F_WRLCK


def test_tickets_are_replaced_under_load(private_server, mount_plain, open_fd):
    principal = private_server.users["alice"].principal
    settings = private_server.dir / "run" / "krb5.conf"
    run(
        *("kadmin.local", "-p", "rtnfs/admin", "modprinc", "-maxlife", "4s", principal),
        cwd=private_server.dir,
        env={"KRB5_CONFIG": settings, "KRB5_KDC_PROFILE": settings},
    )
    mount = mount_plain("krb5p", server=private_server)
    fd = open_fd(mount / "file")
    first_ticket_ends = time.time() + 4

    while time.time() < first_ticket_ends + 1:
        data = os.urandom(64 * 1024)
        os.pwrite(fd, data, 0)
        os.fsync(fd)
        assert (private_server.plain / "file").read_bytes() == data

    # Once for the first ticket, and again for its successor. No context was refused on the way.
    assert private_server.log("kdc").count("AS_REQ") >= 2
    assert "warning" not in mount.log()


def test_a_missing_export_is_named(server, scratch):
    profile = server.users["alice"].profile
    share = f"{server.host}:/absent"

    line = refusal("mount", share, scratch, "--profile", profile, "-o", "plain,sec=sys")

    assert "no folder /absent" in line
