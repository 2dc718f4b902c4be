"""No user can take more volumes, opens, locks or audit lines than the server allows."""

import fcntl
import os
from contextlib import ExitStack

import pytest

from support.acl import DENIED, PolicyClient, audit_lines, invented_file
from support.commands import refusal, rtnfs
from support.trees import error_of
from support.waiting import wait_until


@pytest.fixture
def limited_server(make_server):
    def make(**limits):
        server = make_server(options=())
        server.configure(**limits)
        for name in ("alice", "bob"):
            server.add_user(name)
        server.start()
        return server

    return make


def test_bad_limits_are_refused(make_server):
    server = make_server()
    for name in ("volumes", "opens", "locks", "audit_lines"):
        server.configure(**{f"{name}_per_user": "-1"})
        assert f"{name}_per_user cannot be '-1'" in refusal("server", "start", server.dir)
        server.configure(**{f"{name}_per_user": "1"})
    server.configure(plain="no", ganesha="no")
    if not server.file_system:
        assert "FSAL block" in refusal("server", "start", server.dir)


def test_volumes(limited_server, make_volume):
    server = limited_server(volumes_per_user=1)
    volume = make_volume(server=server)
    second = ("init", f"{server.host}:/second", *volume.access())
    assert "as many volumes as this server allows" in refusal(*second, code=DENIED)
    make_volume(server=server, user="bob")
    rtnfs("server", "remove-volume", server.dir, volume.name, "--yes")
    rtnfs(*second)


def lock_byte(file, at, how=fcntl.LOCK_EX | fcntl.LOCK_NB):
    return error_of(fcntl.lockf, file, how, 1, at)


def test_opens_and_locks(limited_server, make_volume, mount):
    server = limited_server(opens_per_user=5, locks_per_user=10)
    volume = make_volume(server=server)
    alice, bob = (mount(volume, user, options="actimeo=0") for user in ("alice", "bob"))
    for name in "abcdef":
        wait_until(lambda name=name: error_of((alice / name).touch) is None)
    (alice / "a").chmod(0o666)

    with ExitStack() as stack:
        opened = []

        def open_file(name):
            opened.append(stack.enter_context((alice / name).open("rb", buffering=0)))

        for name in "abcde":  # the server hears of a close a moment after the program
            wait_until(lambda name=name: error_of(open_file, name) is None)
        first = opened[0]
        assert error_of(open_file, "f") == error_of((alice / "new").touch) == "ENFILE"
        assert (bob / "f").read_bytes() == b""
        shared = fcntl.LOCK_SH | fcntl.LOCK_NB
        assert [lock_byte(first, 2 * at, shared) for at in range(11)] == [None] * 10 + ["ENOLCK"]
        assert lock_byte(first, 2, fcntl.LOCK_UN) is None
        assert lock_byte(first, 20, shared) is None

        server.configure(opens_per_user=2, locks_per_user=4)
        server.restart()
        with open(bob / "a", "r+b") as rival:
            assert [lock_byte(rival, at) for at in (0, 18, 20, 21)] == ["EAGAIN"] * 3 + [None]
        assert os.pread(first.fileno(), 1, 0) == b""
    assert "has reached opens_per_user" in server.log()

    wait_until(lambda: error_of((alice / "f").read_bytes) is None)
    with open(alice / "f", "rb") as file:
        wait_until(lambda: error_of(fcntl.lockf, file, shared, 1000, 1) is None)
        splits = [lock_byte(file, 10 * at, fcntl.LOCK_UN) for at in range(1, 10)]
        assert splits == [None] * 7 + ["ENOLCK"] * 2
        fcntl.lockf(file, fcntl.LOCK_UN)
        assert lock_byte(file, 0, shared) is None


def test_audit_lines(limited_server, make_volume, mount):
    server = limited_server(audit_lines_per_user=7)
    mounted = mount(make_volume(server=server))
    guarded, new = mounted / "guarded", mounted / "new"
    guarded.write_text("old")
    rtnfs("acl", "set", guarded, "bob:read")
    with PolicyClient(server, "alice") as alice, PolicyClient(server, "bob") as bob:
        file = invented_file(alice.user)
        change = {"file": file, "blocks": [0, 0], "entries": [["bob", "read"]]}
        alice.must("set", **change)
        alice.must("set", **change, padding="x" * 1300)
        alice.must("group-create", group="last", members=[])
        for reply in (
            alice.ask("clear", file=file, blocks=[0, 0]),
            alice.ask("group-add", group="last", members=["bob"]),
        ):
            assert reply["exit"] == DENIED and "audit_lines_per_user" in reply["error"]
        assert alice.items("show", file=file, blocks=[0, 0])[0]["acl"]
        assert alice.items("group-show", group="last") == []
        assert bob.ask("clear", file=file, blocks=[0, 0])["exit"] == DENIED
        bob.must("group-create", group="other", members=[])
    new.write_text("new")
    assert error_of(new.rename, guarded) == "EACCES"
    assert guarded.read_text() == "old"
    guarded.unlink()
    authors = [line["who"].partition("@")[0] for line in audit_lines(server) if "who" in line]
    assert authors == ["alice"] * 4 + ["bob"] * 2
