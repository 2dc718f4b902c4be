"""How the server replaces a volume's record, and holds writers to its epoch."""

import hashlib
import hmac
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from support import wire
from support.disk import fill
from support.transactions import (
    BLOCK,
    COMMIT,
    CONFLICT,
    EPOCH_IN_USE,
    WRONG_EPOCH,
    Header,
    Record,
    Writer,
    new_name,
    public_key,
    renaming,
    replacing,
    volume_ops,
)
from support.waiting import wait_until
from support.wire import Status, getxattr, putfh

pytest_plugins = ["support.transaction_fixtures", "support.disk_fixtures"]


def create(writer, record):
    name = f"volume-{os.urandom(4).hex()}"
    root = Header(record.volume, writer.user.principal, record.root_id)
    writer.run(*volume_ops(name, root, bytes(record)))
    return writer.node(writer.export / name)


def stored(root):
    return (root.path / "rtnfs.volume").read_bytes()


def convert(writer, *nodes):
    for node in nodes:
        writer.run(*node.update(epoch=2, key_epoch=2), COMMIT)


def test_a_record_must_follow_the_stored_one(alice, bob):
    first = Record(slots=alice.everyone)
    root = create(alice, first)
    folder = alice.make_directory(root)
    second = first.next(admins=(*first.admins, Ed25519PrivateKey.generate()), epoch=2)
    bob.run(*replacing(root, first, second))
    assert stored(root) == bytes(second)
    third = second.next()
    for wrong in [
        first,
        second.next(serial=4),
        second.next(admins=first.admins),
        second.next(admins=(*first.admins, Ed25519PrivateKey.generate())),
        second.next(epoch=1),
        second.next(root_id=bytes(16)),
        replace(second, epoch=3),
        Record(first.root_id, serial=3, epoch=2),
        bytes(third)[:-1],
        bytes(third)[:-5] + bytes([bytes(third)[-5] ^ 1]) + bytes(4),
    ]:
        assert alice.refusal(root, *replacing(root, second, wrong)) == Status.INVAL
    assert alice.refusal(root, *replacing(root, first, third)) == CONFLICT
    assert alice.refusal(root, *replacing(folder, second, third)) == Status.INVAL
    assert alice.refusal(root, *root.update(), *replacing(root, second, third)) == Status.INVAL
    # Other tests share this server, and a mount in a burst has a note there.
    assert not [
        name for name in os.listdir(alice.export / "rtnfs.new") if not name.startswith("writer-")
    ]
    # Its former admin could otherwise move the volume on to an epoch that it does not have.
    again = Header(first.volume, bob.user.principal, first.root_id)
    assert bob.status(*volume_ops(new_name(), again, bytes(first))) == Status.PERM


def test_a_protected_key_changes_only_by_its_principal_with_proof_of_its_key(alice, bob):
    def with_keys(*protected):
        return replace(first, slots=tuple(zip(principals, protected, strict=True)))

    def proof(key, new):
        challenge = bob.run(putfh(root.handle), getxattr("rtnfs.challenge"))[-1]
        shared = key.exchange(X25519PublicKey.from_public_bytes(challenge))
        digests = b"".join(hashlib.sha256(bytes(record)).digest() for record in (first, new))
        return challenge + hmac.digest(shared, b"rtnfs slot proof\0" + digests, "sha256")

    principals, key = [alice.user.principal, bob.user.principal], X25519PrivateKey.generate()
    first = Record(slots=tuple((name, b"old") for name in principals), slot_key=public_key(key))
    root, own = create(alice, first), with_keys(b"old", b"new")
    for wrong in (b"", proof(X25519PrivateKey.generate(), own), proof(key, with_keys(b"old", b""))):
        assert bob.refusal(root, *replacing(root, first, own, wrong)) == Status.PERM
    for wrong in (with_keys(b"new", b"old"), with_keys(b"", b"new")):
        assert bob.refusal(root, *replacing(root, first, wrong, proof(key, wrong))) == Status.PERM
    bob.run(*replacing(root, first, own, proof(key, own)))
    # An admin who had not seen that would undo it.
    assert alice.refusal(root, *replacing(root, first, first.next())) == CONFLICT


def test_only_headers_of_the_current_epoch_are_taken(alice):
    first = Record(slots=alice.everyone)
    root = create(alice, first)
    file = alice.make_file(root)
    assert alice.refusal(root, *file.update(epoch=2), COMMIT) == WRONG_EPOCH
    alice.run(*replacing(root, first, first.next(epoch=2)))
    assert alice.refusal(root, *file.update(), COMMIT) == WRONG_EPOCH
    assert alice.refusal(root, *root.update(epoch=2), *file.update(), COMMIT) == WRONG_EPOCH
    convert(alice, root, file)
    assert alice.refusal(root, *alice.creation(root, new_name())) == WRONG_EPOCH

    # A copy from before, beside the volume, does not open it to the old epoch again.
    copy = root.path.with_name(new_name())
    copy.mkdir()
    (copy / "rtnfs.volume").write_bytes(bytes(first))
    assert alice.refusal(root, *file.update(epoch=1, key_epoch=1), COMMIT) == WRONG_EPOCH
    shutil.rmtree(copy)
    # A restore of the volume itself does.
    (root.path / "rtnfs.volume").write_bytes(bytes(first))
    alice.run(*file.update(epoch=1, key_epoch=1), COMMIT)


def test_an_epoch_is_retired_only_when_no_header_uses_it(server, alice, connect):
    first = Record(slots=alice.everyone)
    root = create(alice, first)
    left, right = (alice.make_directory(root) for _ in range(2))
    moving = alice.make_directory(left)
    file = alice.make_file(moving)
    second = first.next(epoch=2)
    retiring = replacing(root, second, second.next(min_epoch=2))
    alice.run(*replacing(root, first, second))
    convert(alice, root, left, right, moving)
    assert alice.refusal(root, *retiring) == EPOCH_IN_USE
    alice.run(*file.update(epoch=2), COMMIT)
    assert alice.refusal(root, *retiring) == EPOCH_IN_USE

    def shuffle():
        for _ in range(20):
            mover.run(*renaming(left, moving.name, right, moving.name))
            mover.run(*renaming(right, moving.name, left, moving.name))

    # These keep the server busy between its look at one side and its look at the other.
    for parent in (left, right) * (20 if server.file_system else 200):
        (parent.path / new_name()).mkdir()
    mover = connect("alice")
    with ThreadPoolExecutor() as pool:
        shuffling = pool.submit(shuffle)
        while not shuffling.done():
            assert alice.status(*retiring) == EPOCH_IN_USE
        shuffling.result()
    # In repair's quarantine, only a name that starts with 1 counts.
    quarantine = root.path / ("0" * 32) / new_name()
    quarantine.mkdir(parents=True)
    held = (left.path / moving.name).rename(quarantine / ("1" * 32))
    assert alice.status(*retiring) == EPOCH_IN_USE
    shutil.copytree(held, quarantine / ("0" * 32))
    convert(alice, replace(file, path=held / file.name))
    alice.run(*retiring)
    third = second.next(min_epoch=2)
    assert alice.refusal(root, *replacing(root, third, third.next(min_epoch=1))) == Status.INVAL


def test_readers_see_one_whole_record_of_the_largest_size(alice, bob):
    def slots(number):
        return alice.everyone + (("", bytes([number]) * 230),) * (2048 - len(alice.everyone))

    records = [Record(slots=slots(0))]
    for number in range(1, 6):
        records.append(records[-1].next(slots=slots(number)))
    versions = [bytes(record) for record in records]
    assert 89 * 8000 < len(versions[0]) <= 720000
    root = create(alice, records[0])
    reading = [wire.putfh(root.handle), wire.lookup("rtnfs.volume"), wire.read(0, 1 << 20)]
    done = threading.Event()

    def read():
        while not done.is_set():
            reply = bob.call(*reading)
            assert reply.status == Status.STALE or reply.results[-1] in versions

    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        reader = pool.submit(read)
        stack.callback(done.set)
        for old, new in pairwise(versions):
            alice.run(*replacing(root, old, new))
            assert alice.run(*reading)[-1] == new
    reader.result()


def test_a_record_outlasts_crashes_a_full_disk_and_writes_in_flight(disk_server):
    def reconnect():
        server.forget_clients()
        server.start()
        assert not os.listdir(server.export / "rtnfs.new")
        return Writer(server)

    server = disk_server
    record = Record(slots=((server.users["alice"].principal, b""),))
    alice = Writer(server)
    root = create(alice, record)
    file = alice.make_file(root, "ab")

    with Writer(server) as other, server.traced("ftruncate", "delay_enter=500ms") as made:
        cutting = other.send(*file.update(blocks=1), COMMIT)
        wait_until(lambda: file.header.blocks == 1)
        alice.run(*replacing(root, record, record := record.next(epoch=2)))
        assert file.path.stat().st_size == BLOCK
        assert other.wait(cutting).status == Status.OK
    assert made

    for calls in ("fsync,fdatasync", "rename,renameat,renameat2"):
        with server.traced(calls, "signal=KILL"):
            alice.send(*replacing(root, record, record.next(epoch=3)))
            server.await_crash()
        alice.rpc.close()
        alice = reconnect()
        assert stored(root) == bytes(record)

    fill(server.disk / "filler")
    alice.run(*replacing(root, record, record := record.next(epoch=3)))
    server.cut_power()
    alice.rpc.close()
    (server.disk / "filler").unlink()
    with reconnect() as alice:
        assert stored(root) == bytes(record)
        assert alice.refusal(root, *alice.node(file.path).update(epoch=2), COMMIT) == WRONG_EPOCH
