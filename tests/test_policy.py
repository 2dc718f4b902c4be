"""The policy service: its protocol, its limits, and what survives its death."""

import hashlib
import itertools
import os
import random
import shutil
import socket
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from support import wire
from support.acl import BLOCK, PolicyClient, audit_lines, identity, invented_file, marks
from support.commands import refusal, rtnfs, run
from support.rpc import LAST_FRAGMENT, NotExecuted, opaque, u32
from support.transactions import COMMIT, Writer, new_name, removal
from support.waiting import wait_until
from support.wire import Status, getxattr, putfh

pytest_plugins = ["support.acl_fixtures", "support.transaction_fixtures"]


def key_of(file):
    creator = file["creator"].encode()
    ids = bytes.fromhex(file["volume"] + file["object"])
    return hashlib.sha256(ids + bytes([len(creator)]) + creator).hexdigest()


def database(server):
    """SQLite shares memory with the service, which on Ceph takes the server's own mount."""
    is_mounted = (server.dir / "policy").exists()
    path = (server.dir if is_mounted else server.store) / "policy/state/rules.db"
    connection = sqlite3.connect(path, isolation_level=None)
    if not is_mounted:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return closing(connection)


def reads(client, node):
    return client.status(putfh(node.body), wire.read(0, BLOCK))


def test_it_runs_unprivileged_with_a_key_of_its_own(server):
    status = Path(f"/proc/{server.pids()['policy']}/status").read_text()
    fields = dict(line.split(":", 1) for line in status.splitlines())
    assert set((fields["Uid"] + fields["Gid"]).split()) == {"1899999999"}
    assert not fields["Groups"].split()
    assert int(fields["CapPrm"], 16) == 0
    assert "nfs/" not in run("klist", "-k", server.dir / "policy/keytab").stdout
    with pytest.raises(AssertionError):
        PolicyClient(server, "alice", service="nfs/")


def test_malformed_requests_change_nothing(server, policy):
    alice = policy("alice")
    file, before = invented_file(alice.user), marks(server)
    for text in ("", "[]", "{", '{"op": 1}', '{"op": "seize"}', b"\xff", "[" * 30000):
        assert alice.ask_text(text)["exit"] == 2
    for fields in (
        {"file": None},
        {"file": file | {"object": "00"}},
        {"file": file | {"creator": "x" * 256}},
        {"blocks": [2, 1]},
        {"blocks": [-1, 1]},
        {"blocks": [0, 2**39]},
        {"length": -1},
        {"entries": [["bob", "own"]]},
        {"entries": None},
        {"until": "soon"},
        {"until": 1},
    ):
        assert alice.ask("set", **{"file": file, "entries": []} | fields)["exit"] == 2, fields
    with pytest.raises(NotExecuted):
        alice.run(alice.encode([opaque(" " * 40000)], chunks=False))
    assert policy("bob").ask("set", file=file, entries=[])["exit"] == 7
    assert marks(server) <= before  # those of other tests' deleted files may go at any time


def test_idle_and_garbled_peers_keep_nobody_out(server, policy, cleanup):
    alice, address = policy("alice"), (server.host, server.port + 2)
    for _ in range(600):
        cleanup.enter_context(socket.create_connection(address)).sendall(b"\x80\0\1")
    for garbage in (u32(LAST_FRAGMENT | 1 << 30), u32(LAST_FRAGMENT), u32(LAST_FRAGMENT | 4, 7)):
        with socket.create_connection(address, timeout=20) as peer:
            peer.sendall(garbage)
            assert peer.recv(1) == b""
    for client in (alice, policy("bob")):
        assert client.items("show", file=invented_file(client.user)) == []


def test_the_limit_on_entries(policy):
    alice = policy("alice")
    file, groups = invented_file(alice.user), [new_name() for _ in range(32)]
    for group in groups:
        alice.must("group-create", group=group, members=[])
    entries = [[f"@{group}", right] for group in groups for right in ("read", "write")]
    alice.must("set", file=file, blocks=[5, 5], entries=entries)
    before = alice.items("show", file=file)
    assert "at most 64 entries" in alice.ask("grant", file=file, entries=[["bob", "read"]])["error"]
    assert alice.items("show", file=file) == before


def fill(server, file, count):
    """Give a file that has one range, with no end, so many more behind the service's back."""
    with database(server) as db:
        db.execute("BEGIN IMMEDIATE")
        key = bytes.fromhex(key_of(file))
        ((number,),) = db.execute(
            "UPDATE files SET ranges = ranges + ? WHERE key = ? RETURNING id", (count, key)
        )
        rows = ((number, first, None if first % 2 else "[]") for first in range(1, count + 1))
        db.executemany("INSERT INTO ranges (file, first, acl) VALUES (?, ?, ?)", rows)
        db.execute("COMMIT")


def test_the_limit_on_ranges(server, alice, bob, top, policy):
    node, owner = alice.make_file(top, "ab"), policy("alice")
    file = identity(node)
    owner.must("set", file=file, entries=[])
    fill(server, file, 249_997)
    owner.must("set", file=file, blocks=[300_000, 300_000], entries=[])
    assert "250000 ranges" in owner.ask("set", file=file, blocks=[400_000] * 2, entries=[])["error"]
    assert reads(bob, node) == Status.ACCESS
    assert bob.run(putfh(node.body), wire.read(BLOCK, 1))[-1] == b"b"
    owner.must("clear", file=file)
    assert key_of(file) not in marks(server)


def test_a_long_list_comes_in_pages(team):
    alice, _, _ = team.file()
    alice.acl("set")
    fill(team.server, alice.show()["file"], 5999)
    assert [rule["first"] for rule in alice.rules()] == list(range(0, 6000, 2))


def test_a_flood_of_denials_is_counted_not_kept(server, policy):
    flooder = policy(server.add_user(f"u{new_name()}").name)
    file = invented_file(server.users["alice"])
    for _ in range(60):
        assert flooder.ask("clear", file=file, padding="x" * 30000)["exit"] == 7
    assert 9 <= sum(line.get("who") == flooder.user.principal for line in audit_lines(server)) <= 18


def test_killing_it_loses_no_acknowledged_rule(private_server, long):
    server, chance = private_server, random.Random(4)
    acknowledged, blocks = {}, itertools.count(0, 2)

    def make_rules(client):
        with client, suppress(OSError):
            for _ in itertools.count():
                file = invented_file(client.user)
                for block in itertools.islice(blocks, 3):
                    client.must("set", file=file, blocks=[block, block], entries=[["bob", "read"]])
                    acknowledged.setdefault(key_of(file), (file, set()))[1].add(block)

    for _ in range(100 if long else 10):
        known = len(acknowledged)
        writer = threading.Thread(target=make_rules, args=(PolicyClient(server, "alice"),))
        writer.start()
        wait_until(lambda known=known: len(acknowledged) > known)
        writer.join(chance.uniform(0, 0.03))
        server.kill("policy")
        writer.join()
        assert marks(server) >= set(acknowledged)
        server.start()

    with PolicyClient(server, "alice") as client:
        for file, made in acknowledged.values():
            assert {rule["first"] for rule in client.items("show", file=file)} >= made
    with database(server) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert marks(server) == {
            key.hex() for (key,) in db.execute("SELECT key FROM files WHERE ranges")
        }


def test_while_it_is_down(private_server, make_volume, mount, policy):
    server = private_server
    with Writer(server, "alice") as alice:
        top = alice.make_volume()
        ruled, free = alice.make_file(top, "a"), alice.make_file(top, "b")
        policy("alice", server).must("set", file=identity(ruled), entries=[["bob", "read"]])
        assert reads(alice, ruled) == Status.OK

        def check(client):
            assert reads(client, ruled) == Status.ACCESS
            assert client.refusal(top, *ruled.update(), COMMIT) == Status.ACCESS
            assert client.refusal(top, *removal(top, ruled.name)) == Status.ACCESS
            assert client.run(putfh(ruled.body), getxattr("rtnfs.guard"))[-1] == b"\1"
            client.run(*free.update(), wire.write(0, bytes(BLOCK)), COMMIT, wire.read(0, 1))
            client.run(*removal(top, client.make_file(top, "c").name))

        server.kill("policy")
        check(alice)

    server.stop()
    stored = server.store / "policy/state/rules.db"
    with database(server) as db:
        db.execute("PRAGMA user_version = 2")
    assert "a later version" in refusal("server", "start", server.dir)
    with Writer(server, "carol") as carol:
        check(carol)
    home = mount(make_volume(server=server))
    (home / "file").write_text("text")
    assert "policy service" in refusal("acl", "show", home / "file", code=5)

    with database(server) as db:
        db.execute("PRAGMA user_version = 1")
    server.start()
    assert stored.stat().st_uid == 1899999999
    with Writer(server, "bob") as bob:
        assert reads(bob, ruled) == Status.OK


def test_rules_end_even_if_both_daemons_die_first(private_server, policy):
    server = private_server
    with Writer(server, "alice") as alice:
        top = alice.make_volume()
        going, staying = alice.make_file(top, "a"), alice.make_file(top, "b")
        keys = [key_of(identity(node)) for node in (going, staying)]
        for node in (going, staying):
            policy("alice", server).must("set", file=identity(node), entries=[])
        second_name = new_name()
        os.link(staying.path, top.path / second_name)
        with going.path.open("rb"):
            alice.run(*removal(top, going.name))
            alice.run(*removal(top, second_name))
            server.kill("policy")
    server.kill("nfs")
    server.start()
    with Writer(server, "bob") as bob:
        wait_until(lambda: reads(bob, staying) == Status.ACCESS and keys[0] not in marks(server))
    assert marks(server) == {keys[1]}


def test_backing_up_and_restoring(private_server, policy, scratch):
    server, backup = private_server, scratch / "backup.db"
    with Writer(server, "alice") as alice:
        top = alice.make_volume()
        early, late, free = (alice.make_file(top, "a") for _ in range(3))
    owner = policy("alice", server)
    owner.must("group-create", group="staff", members=["bob"])
    owner.must("set", file=identity(early), entries=[["@staff", "read"]])
    rtnfs("server", "backup-policy", server.dir, backup)
    assert "name a new file" in refusal("server", "backup-policy", server.dir, backup)
    assert backup.stat().st_mode & 0o777 == 0o600
    owner.must("set", file=identity(late), entries=[["bob", "read"]])

    def restore(*lost):
        server.stop()
        for path in lost:
            run("rm", "-r", path)
        (server.store / "policy/state").mkdir(parents=True, exist_ok=True)
        shutil.copy(backup, server.store / "policy/state/rules.db")
        run("cp", "-a", server.export, server.store / "copy")
        shutil.rmtree(server.export)
        (server.store / "copy").rename(server.export)
        server.start()

    def outcomes(user, *nodes):
        with Writer(server, user) as client:
            return [reads(client, client.node(node.path)) == Status.OK for node in nodes]

    restore(server.store / "policy/state/rules.db")
    assert outcomes("alice", early, late, free) == [True, True, True]
    assert outcomes("bob", early, late, free) == [True, False, True]
    assert outcomes("carol", early, late, free) == [False, False, True]
    assert "only its creator has access" in server.log("policy")

    restore(server.store / "policy")
    assert outcomes("bob", early) + outcomes("carol", early) == [True, False]
