"""Removing and listing a server's users."""

import fcntl
import json
import os
import re
import time
from contextlib import suppress

import pytest

from support import rpc, wire
from support.acl import PolicyClient, invented_file
from support.commands import refusal, rtnfs
from support.rpc import Denied, opaque, u32, u64
from support.waiting import wait_until
from support.wire import Client, Status, walk


def listed(server):
    users = json.loads(rtnfs("server", "list-users", server.dir, "--json").stdout)["users"]
    return {user.pop("principal"): user for user in users}


def status_of_denial(connection):
    with pytest.raises(Denied) as caught:
        connection.run(connection.encode(procedure=0))
    return caught.value.status


def leaver(server):
    return server.add_user(f"leaver{os.urandom(4).hex()}")


def test_removal_ends_contexts_and_tickets(server, cleanup):
    user = leaver(server)
    first, second = (rpc.Connection(server.host, server.port, "krb5rt", user.profile) for _ in "ab")
    policy = PolicyClient(server, user.name)
    stock = cleanup.enter_context(Client(server, user.name, "krb5p"))
    other = cleanup.enter_context(Client(server, "alice"))
    ((_, unused_token),) = rpc.start_contexts(user.profile, server.host, 1)
    for connection in (first, second, policy):
        cleanup.callback(connection.close)
        connection.run(connection.encode(procedure=0))

    assert "rtnfs key remove" in rtnfs("server", "remove-user", server.dir, user.name).stdout
    assert status_of_denial(first) == status_of_denial(policy) == rpc.CTXPROBLEM
    assert status_of_denial(second) == rpc.CREDPROBLEM  # it ended with the first
    assert stock.status(*walk("/plain")) == Status.ACCESS
    assert other.status(*walk("/rtnfs")) == Status.OK
    with pytest.raises(Denied) as caught:
        first.run(first.encode_init(unused_token))
    assert caught.value.status == rpc.TOOWEAK
    line = refusal("verify", f"{server.host}:/any", "--profile", user.profile, code=4)
    assert "the user was removed" in line


def delete_row(server, user):
    rows = server.users_file.read_text().splitlines(keepends=True)
    edited = server.users_file.with_suffix(".new")
    edited.write_text("".join(row for row in rows if user.principal not in row))
    edited.replace(server.users_file)


@pytest.mark.parametrize("way", ["reissue", "reinstate", "delete", "remove and delete"])
def test_a_new_profile_ends_the_contexts_and_tickets_of_the_old(server, scratch, cleanup, way):
    user = leaver(server)
    as_policy = scratch / "policy.profile"
    as_policy.write_text(user.profile.read_text().replace("= nfs/", "= rtnfs-policy/"))
    old = [rpc.Connection(server.host, server.port, "krb5rt", user.profile)]
    old.append(PolicyClient(server, user.name))
    stock = cleanup.enter_context(Client(server, user.name, "krb5p"))
    tokens = [rpc.start_contexts(path, server.host, 1)[0][1] for path in (user.profile, as_policy)]
    for connection in old:
        cleanup.callback(connection.close)

    if way in ("reinstate", "remove and delete"):
        rtnfs("server", "remove-user", server.dir, user.name)
    if "delete" in way:
        delete_row(server, user)
    user.profile.unlink()
    flags = [] if "delete" in way else [f"--{way}"]
    rtnfs("server", "add-user", server.dir, user.name, "--profile", user.profile, *flags)
    new = [rpc.Connection(server.host, server.port, "krb5rt", user.profile)]
    new.append(PolicyClient(server, user.name))
    for connection in new:
        cleanup.callback(connection.close)

    for connection, token in zip(old, tokens, strict=True):
        assert status_of_denial(connection) == rpc.CTXPROBLEM
        with pytest.raises(Denied) as caught:
            connection.run(connection.encode_init(token))
        assert caught.value.status == rpc.TOOWEAK
    assert stock.status(*walk("/plain")) == Status.ACCESS
    for connection in new:
        connection.run(connection.encode(procedure=0))
    with Client(server, user.name, "krb5p") as stock:
        assert stock.status(*walk("/plain")) == Status.OK


@pytest.mark.unsanitized
def test_the_mount_of_a_replaced_profile_writes_no_more(private_server, make_volume, mount):
    server = private_server
    volume = make_volume(server=server)
    old = mount(volume, options="soft,timeo=10")
    (old / "before").write_text("text")
    profile = server.users["alice"].profile
    rtnfs("server", "add-user", server.dir, "alice", "--profile", profile, "--reissue")
    for _ in ("at once", "after a restart"):
        with pytest.raises(TimeoutError):
            (old / "after").mkdir()
        server.stop()
        server.forget_clients()
        server.start()
    assert os.listdir(mount(volume)) == ["before"]
    assert "newest profile" in old.log()
    old.kill()


@pytest.mark.unsanitized
def test_two_users_with_one_uid_are_both_refused(private_server):
    server = private_server
    alice, bob = server.users["alice"], server.users["bob"]
    sound = server.users_file.read_text()
    shared = sound.replace(f"{bob.uid} {bob.gid}", f"{alice.uid} {bob.gid}")
    for table in (shared, shared.replace(f"{alice.gid}\n", f"{alice.gid} removed\n")):
        server.users_file.write_text(table)
        for command in ("list-users", "start"):
            assert "users, lines 1 and 2: two users" in refusal("server", command, server.dir)
        for connect in (Client, PolicyClient):
            with connect(server, "carol"):
                pass
            for name in ("alice", "bob"):
                with pytest.raises(Denied):
                    connect(server, name)
    assert "lines 1 and 2" in server.log()
    server.users_file.write_text(sound)
    server.start()
    with Client(server, "bob") as client:
        assert client.status(*walk("/rtnfs")) == Status.OK


def try_lock(file):
    with suppress(BlockingIOError, PermissionError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def assert_locked_out(file, since):
    """A stalled machine can outlast the other's lease: 4 seconds, counted in whole ones."""
    assert not try_lock(file) or time.monotonic() - since > 3


@pytest.mark.unsanitized
@pytest.mark.long
def test_a_removed_users_mount_says_so_and_its_locks_end(private_server, make_volume, mount):
    volume = make_volume(server=private_server)
    alice, bob = mount(volume), mount(volume, "bob", options="soft,timeo=100")
    (alice / "file").write_text("text")
    (alice / "file").chmod(0o666)
    theirs = os.open(bob / "file", os.O_RDWR)
    began = time.monotonic()
    assert try_lock(theirs)
    with (alice / "file").open("r+") as mine:
        assert_locked_out(mine, began)
        rtnfs("server", "remove-user", private_server.dir, "bob")
        wait_until(lambda: re.search("has removed them|was removed", json.dumps(bob.status())), 60)
        with pytest.raises(TimeoutError):
            (bob / "new").touch()
        wait_until(lambda: try_lock(mine), 60, "the lock")
    with suppress(OSError):
        os.close(theirs)
    bob.rtnfs("unmount", "--force", bob.path)
    bob.process.wait(30)
    bob.kill()
    assert "has removed them" in bob.log()


@pytest.mark.unsanitized
def test_bytes_of_an_unfinished_call_keep_no_lock(private_server, mount_plain, cleanup):
    server = private_server
    alice = mount_plain(server=server)
    (alice / "file").touch()
    (alice / "file").chmod(0o666)
    mine = cleanup.enter_context((alice / "file").open("r+"))
    bob = Client(server, "bob")
    cleanup.callback(bob.rpc.close)
    owner = (u32(1, 0), wire.CURRENT, u32(0), u64(0), opaque("owner"))
    lock = wire.Op(12, (u32(2, 0), u64(0), u64(1), *owner), lambda reader: reader.take(16))
    began = time.monotonic()
    bob.run(*walk("/plain"), wire.open_file("file"), lock)
    assert_locked_out(mine, began)

    rtnfs("server", "remove-user", server.dir, "bob")
    assert status_of_denial(bob.rpc) == rpc.CTXPROBLEM
    bob.rpc.socket.sendall(u32(rpc.LAST_FRAGMENT | 1 << 20))
    wait_until(lambda: bob.rpc.socket.send(b"x") and try_lock(mine), 60, "the lock")


@pytest.mark.unsanitized
def test_neither_name_nor_uid_passes_to_another(server, scratch):
    user = leaver(server)
    file = invented_file(server.users["alice"])
    with PolicyClient(server, "alice") as alice:
        about = {"file": file, "blocks": [0, 9], "entries": [[user.name, "read"]]}
        alice.must("grant", **about)
        alice.must("group-create", group=user.name, members=[user.name])
        for name in (user.name, user.principal):
            rtnfs("server", "remove-user", server.dir, name)
        assert "has been removed" in alice.ask("grant", **about)["error"]
        alice.must("revoke", **about)
        alice.must("group-remove", group=user.name, members=[user.name])
        assert alice.items("show", file=file, blocks=[0, 9])[0]["acl"] == []
        assert alice.items("group-show", group=user.name) == []
    assert listed(server)[user.principal] == {"uid": user.uid, "gid": user.gid, "removed": True}
    assert leaver(server).uid > user.uid

    add = ["server", "add-user", server.dir, user.name, "--profile", scratch / "new"]
    assert "--reinstate" in refusal(*add)
    assert "--reinstate" in refusal(*add, "--reissue")
    rtnfs(*add, "--reinstate")
    assert "already exists" in refusal(*add, "--reinstate")
    assert listed(server)[user.principal] == {"uid": user.uid, "gid": user.gid, "removed": False}
    rpc.Connection(server.host, server.port, "krb5rt", scratch / "new").close()
    refusal("verify", f"{server.host}:/any", "--profile", user.profile, code=4)


def test_a_table_behind_a_link_is_followed(closed_server, scratch, cleanup):
    server, target = closed_server, scratch / "table"
    users = [server.users["alice"], server.add_user("bob")]
    link = server.dir / "users"
    target.write_text(link.read_text())
    (server.dir / "new").symlink_to(target)
    (server.dir / "new").replace(link)
    alice, bob = (rpc.Connection(server.host, server.port, "krb5rt", u.profile) for u in users)
    for connection in (alice, bob):
        cleanup.callback(connection.close)

    def remove(user):
        with target.open("a") as table:
            table.write(f"{user.principal} {user.uid} {user.gid} removed\n")

    def is_denied(connection):
        with suppress(Denied):
            connection.run(connection.encode(procedure=0))
            return False
        return True

    remove(users[0])
    wait_until(lambda: is_denied(alice))
    with pytest.raises(rpc.NotExecuted):  # a ticket alone makes no session, under any service
        Client(server, "alice", "krb5p")
    remove(users[1])
    os.utime(link, ns=(1, 1), follow_symlinks=False)  # as the commands do
    assert is_denied(bob)


@pytest.mark.unsanitized
def test_the_table_as_people_edit_it(make_server):
    server = make_server()
    alice, bob = server.add_user("alice"), server.add_user("bob")
    table = server.users_file
    first, second = (f"{user.principal}\t{user.uid}  {user.gid}" for user in (alice, bob))
    table.write_bytes(f"\ufeff# staff\r\n\r\n  {first} # on leave\r\n{second} ".encode())
    rtnfs("server", "remove-user", server.dir, "alice")
    removed = f"{alice.principal} {alice.uid} {alice.gid} removed"
    assert table.read_bytes() == f"# staff\r\n\r\n  {removed} # on leave\r\n{second} ".encode()
    rows = [line.split() for line in rtnfs("server", "list-users", server.dir).stdout.splitlines()]
    assert rows[1:] == [
        [alice.principal, str(alice.uid), "removed"],
        [bob.principal, str(bob.uid), "active"],
    ]
    assert "no user carol" in refusal("server", "remove-user", server.dir, "carol")
    assert "cannot be a user name" in refusal("server", "remove-user", server.dir, "a b", code=2)
    assert "realm of its own" in refusal("server", "set-keytab", server.dir, table, code=2)
    for bad in (f"{second} remove", "bob 7 7", f"{bob.principal} 0 0", f"{bob.principal} 7"):
        table.write_text(f"{first}\r\n\r\n{bad}")
        for command in (["list-users", server.dir], ["remove-user", server.dir, "alice"]):
            assert f"{server.dir}/users, line 3:" in refusal("server", *command)
        assert table.read_bytes() == f"{first}\r\n\r\n{bad}".encode()
