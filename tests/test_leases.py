"""Read leases: what they save, and that they hide nothing."""

import errno
import fcntl
import os
import threading
import time

import pytest

from support.batches import HELD, JOIN, LEAVE, LISTEN, RENEW, START_WRITING, WRITE, Holder
from support.transactions import COMMIT, Writer
from support.trees import error_of
from support.waiting import wait_until, within
from support.wire import Status, getxattr, putfh

pytest_plugins = ["support.transaction_fixtures"]

SHORT = "actimeo=0.05"


def fill(root, count=30):
    for n in range(count):
        (root / f"folder{n % 3}").mkdir(exist_ok=True)
        (root / f"folder{n % 3}/file{n}").write_text(f"text {n}\n" * 100)


def walk(root):
    return sum("text" in path.read_text() for path in root.path.glob("*/*"))


def test_unchanged_files_cost_no_call_however_old(mounted, mount, volume):
    fill(mounted)
    mounted.unmount()
    reader = mount(volume, options=SHORT)

    def calls_for_walking():
        before, began = reader.status()["calls"], time.monotonic()
        while time.monotonic() - began < 0.5:
            assert walk(reader) == 30
            assert not (reader / "absent").exists()
        return reader.status()["calls"] - before

    wait_until(lambda: calls_for_walking() == 0)


@pytest.mark.tsan
def test_an_open_sees_what_was_closed_before_it(mounted, mount, volume):
    reader = mount(volume, options="actimeo=3600")
    for n in range(20):
        (mounted / str(n)).write_text("old")
        mounted.sync()
    for n in range(20):
        assert (reader / str(n)).read_text() == "old"
        (mounted / str(n)).write_text("newer")
        assert (reader / str(n)).read_text() == "newer"


def test_a_file_that_was_opened_under_a_lease_outlives_its_name(mounted, mount, volume, open_fd):
    data = os.urandom(1 << 20)
    (mounted / "file").write_bytes(data)
    fd = open_fd(mount(volume) / "file", os.O_RDONLY)
    (mounted / "file").unlink()
    assert os.pread(fd, 4096, 900_000) == data[900_000:904_096]


def test_a_file_that_was_opened_under_a_lease_can_be_locked(mounted, mount, volume, open_fd):
    (mounted / "file").touch()
    fcntl.lockf(open_fd(mount(volume) / "file", os.O_RDONLY), fcntl.LOCK_SH)
    error = error_of(fcntl.lockf, open_fd(mounted / "file"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert error == "EAGAIN"


def test_a_lease_grants_no_right_and_outlasts_none(mounted, mount, volume):
    for name in ("by mode", "by rule"):
        (mounted / name).write_text("secret")
    bob = mount(volume, "bob", options="actimeo=3600")
    assert (bob / "by mode").read_text() == (bob / "by rule").read_text()
    (mounted / "by mode").chmod(0o600)
    mounted.rtnfs("acl", "set", mounted / "by rule")
    for _ in range(2):
        assert error_of((bob / "by mode").read_text) == "EACCES"
        assert error_of((bob / "by rule").read_text) == "EACCES"


def test_closing_a_directory_shuts_out_those_who_have_leases_below(mounted, mount, volume):
    (mounted / "folder").mkdir()
    (mounted / "folder/file").write_text("text")
    bob = mount(volume, "bob", options=SHORT)
    assert (bob / "folder/file").read_text() == "text"
    (mounted / "folder").chmod(0o700)
    wait_until(lambda: error_of((bob / "folder/file").read_text) == "EACCES", timeout=5)


def test_an_open_that_races_a_removal_keeps_the_file_or_fails(volume, mount, make_proxy):
    link, data = make_proxy(volume.server, delay=0.1), os.urandom(1 << 20)
    mounted = mount(volume, via=link)
    (mounted / "file").write_bytes(data)
    path = os.open(mounted / "file", os.O_PATH)
    os.close(os.open(mounted / "file", os.O_RDONLY))
    link.clear()
    remover = threading.Thread(target=(mounted / "file").unlink)
    remover.start()
    wait_until(lambda: link.sent)
    try:
        fd = os.open(f"/proc/self/fd/{path}", os.O_RDONLY)
    except OSError as error:
        assert error.errno in (errno.ESTALE, errno.ENOENT)
    else:
        with open(fd, "rb") as file:
            remover.join()
            assert file.read() == data
    finally:
        remover.join()
        os.close(path)


def test_a_holder_that_is_cut_off_stops_trusting_before_others_go_on(
    private_server, make_volume, mount, make_proxy
):
    volume, link = make_volume(server=private_server), make_proxy(private_server)
    writer, holder = mount(volume), mount(volume, via=link, options="soft,timeo=10")
    (writer / "file").write_text("old")
    assert (holder / "file").read_text() == "old"
    link.pause()
    (writer / "file").write_text("new")
    assert error_of((holder / "file").read_text) == "ETIMEDOUT"
    link.resume()
    wait_until(lambda: not error_of((holder / "file").read_text))
    assert (holder / "file").read_text() == "new"


def test_a_restart_ends_every_lease(private_server, make_volume, mount):
    volume = make_volume(server=private_server)
    writer, holder = mount(volume), mount(volume, options="actimeo=3600")
    (writer / "file").write_text("old")
    assert (holder / "file").read_text() == "old"
    private_server.kill()
    private_server.start()
    (writer / "file").write_text("new")
    assert (holder / "file").read_text() == "new"


def test_a_restarted_server_waits_for_a_burst(private_server, make_volume, mount, make_proxy):
    volume, link = make_volume(server=private_server), make_proxy(private_server)
    writer, reader = mount(volume, via=link), mount(volume, options="actimeo=0")
    (writer / "file").write_text("old")
    writer.begin_burst(writer / "file")
    writer.sync()
    with link.paused(at_most=3):
        (writer / "file").write_text("new")
        private_server.kill()
        private_server.start()
        assert (reader / "file").read_text() == "new"


def test_a_holder_that_never_gives_a_lease_back_is_overruled(private_server, cleanup):
    alice, bob = (cleanup.enter_context(Writer(private_server, name)) for name in ("alice", "bob"))
    top = alice.make_volume()
    file, holder, done = alice.make_file(top), Holder(bob, top.handle), threading.Event()
    assert holder.take(file.handle) & HELD
    heard = set()

    def renew():
        while not done.wait(0.1):
            heard.update(holder.report(LISTEN)[1])

    renewer = threading.Thread(target=renew)
    renewer.start()
    cleanup.callback(renewer.join)
    cleanup.callback(done.set)
    assert alice.refusal(top, *file.update(), COMMIT) == Status.DELAY
    # Two terms of this server's, and a moment.
    wait_until(lambda: alice.status(*file.update(), COMMIT) == Status.OK, timeout=10)
    assert heard == {file.header.object_id}


def test_what_was_recalled_gets_no_lease_for_a_while_but_its_inode_s_next_object_does(
    alice, bob, top
):
    holder = Holder(bob, top.handle)

    def attempt():
        file = alice.make_file(top)
        assert holder.take(file.handle) & HELD
        alice.run(putfh(file.handle), getxattr("rtnfs.ahead.write"))
        holder.report(JOIN)
        assert not holder.take(file.handle)
        os.setxattr(file.path, "user.rtnfs", bytes(file.header.next(object_id=os.urandom(16))))
        assert holder.take(file.handle) & HELD

    Holder(alice, top.handle).report(START_WRITING)
    within(2, attempt)


def test_a_write_lease_takes_the_right_to_write_and_hides_the_object(alice, bob, top):
    open_file, closed = alice.make_file(top), alice.make_file(top, mode=0o644)
    holder = Holder(bob, top.handle)
    assert not holder.take(open_file.handle, "rtnfs.ahead.write") & WRITE
    holder.report(START_WRITING)
    assert not holder.take(closed.handle, "rtnfs.lease.write") & WRITE
    assert holder.take(open_file.handle, "rtnfs.lease.write") & WRITE

    assert alice.run(putfh(open_file.handle), getxattr("rtnfs.ahead.read"))[-1] == bytes(17)
    assert holder.report(RENEW)[1] == []
    assert alice.status(putfh(open_file.handle), getxattr("rtnfs")) == Status.DELAY
    assert holder.report(RENEW)[1] == [open_file.header.object_id]
    holder.report(LEAVE)
    assert alice.status(putfh(open_file.handle), getxattr("rtnfs")) == Status.OK
