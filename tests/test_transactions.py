"""What one transaction does to bodies and headers, and the rules that it must keep."""

import os
import random
import stat
from dataclasses import replace

import pytest

from support import wire
from support.transactions import (
    BLOCK,
    COMMIT,
    CONFLICT,
    SET_MODE,
    Header,
    blocks_of,
    new_name,
    stage,
    volume_ops,
)
from support.wire import Client, Status, getxattr, putfh, read, setxattr, write

pytest_plugins = ["support.transaction_fixtures"]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_header_and_its_writes_apply_together(alice, top):
    file = alice.make_file(top, "ab")
    old = file.header
    new = old.next(blocks=3, sealed=os.urandom(3000))
    alice.run(putfh(file.body), stage(old, new), write(BLOCK, blocks_of("cd")), COMMIT)
    _, header, data, _, attributes = alice.run(
        putfh(file.body), getxattr("rtnfs"), read(0, 1 << 20), wire.commit(), wire.getattrs()
    )
    assert (header, data, attributes["size"]) == (bytes(new), blocks_of("acd"), 3 * BLOCK)


def test_a_stable_write_is_applied(alice, top):
    file = alice.make_file(top, "a")
    alice.run(*file.update(), write(0, blocks_of("b"), wire.FILE_SYNC), COMMIT)
    assert file.path.read_bytes() == blocks_of("b")


def test_edits_apply_in_order_on_both_sides_of_the_old_end(alice, top):
    chance = random.Random(1)
    file, model = alice.make_file(top), bytearray()
    for _ in range(150):
        blocks = chance.randint(1, 16)
        ops = file.update(blocks=blocks)
        for _ in range(chance.randint(0, 6)):
            first = chance.randrange(blocks)
            start, size = first * BLOCK, chance.randint(1, blocks - first) * BLOCK
            kind = chance.choice([write, wire.allocate, wire.deallocate])
            if kind is wire.deallocate:
                model[start : start + size] = bytes(len(model[start : start + size]))
            else:
                model += bytes(max(0, start + size - len(model)))
            if kind is write:
                model[start : start + size] = data = chance.randbytes(size)
            ops.append(kind(start, data if kind is write else size))
        del model[blocks * BLOCK :]
        alice.run(*ops, COMMIT)
        assert file.path.read_bytes() == model


def test_a_directory_stands_for_its_body(alice, top):
    old = top.header
    new = old.next()
    alice.run(putfh(top.handle), stage(old, new), COMMIT)
    assert alice.run(putfh(top.handle), getxattr("rtnfs"))[1] == bytes(new) == bytes(top.header)


@pytest.mark.parametrize("stale", range(4))
def test_one_stale_header_changes_nothing(alice, top, stale):
    ops = []
    for index in range(4):
        file = alice.make_file(top, "a")
        update = file.stale_update if index == stale else file.update
        ops += [*update(blocks=2), write(0, blocks_of("bc"))]
    assert alice.refusal(top, *ops, COMMIT) == CONFLICT


def test_a_transaction_sent_twice_applies_once(alice, top):
    ops = [*alice.make_file(top, "a").update(), write(0, blocks_of("b")), COMMIT]
    alice.run(*ops)
    assert alice.refusal(top, *ops) == CONFLICT


def test_an_unfinished_transaction_changes_nothing(alice, top):
    file = alice.make_file(top, "a")
    ops = [*file.update(), write(0, blocks_of("b"))]
    assert alice.refusal(top, *ops) == Status.OK
    assert alice.refusal(top, putfh(file.body), COMMIT) == Status.PERM
    assert alice.refusal(top, *ops, wire.lookup("x"), COMMIT) == Status.NOTDIR
    alice.run(*ops, COMMIT)


def test_nothing_changes_outside_a_transaction(alice, top):
    file = alice.make_file(top, "a")
    on_file = [
        write(0, blocks_of("b")),
        wire.allocate(0, 2 * BLOCK),
        wire.deallocate(0, BLOCK),
        wire.setattrs(size=0),
        wire.setattrs(mode=0o777),
        setxattr("rtnfs", bytes(file.header.next())),
        wire.removexattr("rtnfs"),
        COMMIT,
    ]
    for op in on_file:
        assert alice.refusal(top, putfh(file.body), op) == Status.PERM, op
    on_directory = [
        wire.open_file(new_name(), wire.GUARDED),
        wire.open_file(new_name(), wire.UNCHECKED),
        wire.open_file(file.name, wire.UNCHECKED, size=0),
        wire.create(new_name()),
        wire.link(new_name()),
        wire.remove(file.name),
    ]
    for op in on_directory:
        ops = [putfh(file.body), wire.savefh(), putfh(top.handle), op]
        assert alice.refusal(top, *ops) == Status.PERM, op
    ops = [putfh(top.handle), wire.savefh(), wire.rename(file.name, new_name())]
    assert alice.refusal(top, *ops) == Status.PERM


def test_a_compound_holds_one_transaction(alice, top):
    first, second = alice.make_file(top, "a"), alice.make_file(top, "a")
    for extra in ([write(0, blocks_of("b"))], second.update(), [COMMIT]):
        assert alice.status(*first.update(), COMMIT, *extra, COMMIT) == Status.PERM
    assert (first.header.generation, second.header.generation) == (4, 1)
    assert first.path.read_bytes() == blocks_of("a")


def test_a_file_with_no_header_is_neither_read_nor_written(alice, top):
    file = alice.make_file(top, "a")
    ops = [*file.update(), write(0, blocks_of("b")), COMMIT]
    os.removexattr(file.path, "user.rtnfs")
    assert alice.refusal(top, *ops) == CONFLICT
    assert alice.status(putfh(file.body), getxattr("rtnfs")) == Status.NOXATTR
    assert alice.status(putfh(file.body), read(0, BLOCK)) == Status.PERM


def test_an_edit_belongs_to_the_last_object_and_its_new_body(alice, top):
    first, last = alice.make_file(top, "ab"), alice.make_file(top, "ab")
    staged = [*first.update(), *last.update(blocks=2)]
    elsewhere = [putfh(first.body), write(0, blocks_of("c"))]
    assert alice.refusal(top, *staged, *elsewhere, COMMIT) == Status.PERM
    for edit in (
        write(1, blocks_of("c")),
        write(0, b"short"),
        write(BLOCK, blocks_of("cd")),
        wire.allocate(2 * BLOCK, BLOCK),
        wire.deallocate(BLOCK, 2**64 - BLOCK),
    ):
        assert alice.refusal(top, *staged, edit, COMMIT) == Status.INVAL


def test_malformed_staging_is_refused(alice, top):
    files = [alice.make_file(top) for _ in range(5)]
    old = files[0].header
    for op in (
        setxattr("rtnfs.stage"),
        setxattr("rtnfs.stage", bytes(43)),
        stage(old, b"not a header"),
        stage(old, old.next(sealed=bytes(3584))),
        stage(old, old.next(), flags=1 << 30),
        stage(old, old.next(), SET_MODE, 0o4755),
    ):
        assert alice.refusal(top, putfh(files[0].body), op, COMMIT) == Status.INVAL
    assert alice.refusal(top, *files[0].update(version=2), COMMIT) == Status.NOTSUPP
    assert alice.refusal(top, *files[0].update(), setxattr("rtnfs.commit", b"x")) == Status.INVAL
    assert alice.refusal(top, *files[0].update() * 2, COMMIT) == Status.INVAL
    five = [op for file in files for op in file.update()]
    assert alice.refusal(top, *five, COMMIT) == Status.INVAL


@pytest.mark.parametrize(
    "change",
    [
        {"generation": 1},
        {"generation": 3},
        {"volume": bytes(32)},
        {"object_id": bytes(16)},
        {"principal": "bob@ELSEWHERE"},
    ],
)
def test_a_header_must_succeed_the_stored_one(alice, top, change):
    assert alice.refusal(top, *alice.make_file(top).update(**change), COMMIT) == Status.INVAL


def test_all_objects_belong_to_one_volume(alice, top):
    other = alice.make_volume()
    assert alice.refusal(top, *top.update(), *other.update(), COMMIT) == Status.XDEV


def test_writing_takes_the_right_to_write(alice, bob, top):
    private, shared = alice.make_file(top, "a", 0o600), alice.make_file(top, "a", 0o666)
    assert bob.run(putfh(private.body), getxattr("rtnfs"))[1] == bytes(private.header)
    assert bob.status(putfh(private.body), getxattr("rtnfs"), read(0, BLOCK)) == Status.ACCESS
    assert bob.refusal(top, *private.update(), COMMIT) == Status.ACCESS
    assert bob.refusal(top, *shared.update(), *private.update(), COMMIT) == Status.ACCESS
    bob.run(*shared.update(), write(0, blocks_of("b")), COMMIT)
    assert shared.path.read_bytes() == blocks_of("b")


def test_only_the_owner_sets_the_mode_and_it_counts_at_once(alice, bob, top):
    file = alice.make_file(top, "a", 0o666)
    bob.run(putfh(file.body), read(0, BLOCK))
    assert bob.refusal(top, *file.update(SET_MODE, 0o777), COMMIT) == Status.PERM
    alice.run(*file.update(SET_MODE, 0o000), COMMIT)
    assert mode_of(file.path) == 0o600
    assert bob.status(putfh(file.body), read(0, BLOCK)) == Status.ACCESS


@pytest.mark.parametrize("through", ["handle", "body"])
def test_a_directory_and_its_body_share_a_mode(alice, bob, top, through):
    directory = alice.make_directory(top, "a")
    reading = [putfh(directory.handle), wire.lookup("rtnfs.dir"), read(0, BLOCK)]
    for mode, outcome in [(0o1055, Status.OK), (0, Status.ACCESS)]:
        _, staging = directory.update(SET_MODE, mode)
        alice.run(putfh(getattr(directory, through)), staging, COMMIT)
        assert mode_of(directory.path) == mode | 0o700
        assert mode_of(directory.body_path) == mode & 0o777 | 0o700
        assert bob.status(*reading) == outcome


def test_a_new_volume_has_its_record_and_root(alice, bob):
    header, record = alice.new_root(slots=2000)
    name = new_name()
    alice.run(*volume_ops(name, header, record, 0o055))
    root = alice.node(alice.export / name)
    assert root.header == header
    assert (mode_of(root.path), root.path.stat().st_uid) == (0o755, alice.user.uid)
    assert bob.run(*wire.walk(f"/rtnfs/{name}/rtnfs.volume"), read(0, 1 << 20))[-1] == record
    assert bob.status(*volume_ops(name, *bob.new_root())) == Status.EXIST
    assert root.header == header


def test_a_new_volume_needs_a_record_that_names_it(alice):
    header, record = alice.new_root()
    forged = record[:-5] + bytes([record[-5] ^ 1]) + record[-4:]
    for bad, status in [
        ((header, b""), Status.INVAL),
        ((header, forged), Status.INVAL),
        (alice.new_root(serial=2), Status.INVAL),
        ((replace(header, volume=bytes(32)), record), Status.INVAL),
        ((replace(header, object_id=bytes(16)), record), Status.INVAL),
        ((replace(header, generation=2), record), Status.INVAL),
        ((replace(header, principal="bob@ELSEWHERE"), record), Status.PERM),
        ((header, bytes(728000)), Status.INVAL),
    ]:
        assert alice.status(*volume_ops("refused", *bad)) == status
    assert alice.status(*volume_ops("rtnfs.dir", header, record)) == Status.PERM
    as_file = [*volume_ops("refused", header, record)[:-1], wire.open_file("refused", wire.GUARDED)]
    assert alice.status(*as_file) == Status.PERM
    assert not {"refused", "rtnfs.dir"} & set(os.listdir(alice.export))


def test_a_record_goes_only_with_a_new_volume(alice, top):
    piece = setxattr("rtnfs.record", b"x")
    assert alice.refusal(top, *top.update(), piece, COMMIT) == Status.INVAL
    assert alice.refusal(top, *top.update(), *wire.walk("/rtnfs"), piece, COMMIT) == Status.INVAL
    orphan = stage(None, Header(top.header.volume, alice.user.principal))
    ops = [*top.update(), *wire.walk("/rtnfs"), orphan, putfh(top.handle), wire.create(new_name())]
    assert alice.refusal(top, *ops) == Status.INVAL


@pytest.mark.parametrize("sec", ["sys", "krb5p"])
def test_other_flavours_do_not_get_in(server, top, sec):
    with Client(server, "alice", sec) as client:
        assert client.status(putfh(top.body), getxattr("rtnfs")) == Status.WRONGSEC


def test_ordinary_xattrs(alice, top):
    for node in (alice.make_file(top), top):
        here = putfh(node.handle)
        for value in (b"", b"\0", b"\0\0", b"text", os.urandom(2000)):
            assert alice.run(here, setxattr("note", value), getxattr("note"))[2] == value
        assert alice.status(here, setxattr("note", b"x", option=1)) == Status.EXIST
        assert alice.status(here, setxattr("other", b"x", option=2)) == Status.NOXATTR
        assert alice.run(here, wire.listxattrs())[1] == ["note"]
        assert alice.status(here, wire.removexattr("note"), getxattr("note")) == Status.NOXATTR
        assert alice.status(here, wire.removexattr("note")) == Status.NOXATTR


def test_a_long_list_of_xattrs(alice, top):
    keys = [f"key{number:02}" for number in range(70)]
    *_, listed = alice.run(putfh(top.body), *map(setxattr, keys), wire.listxattrs())
    assert sorted(listed) == keys


def test_xattr_keys_are_checked(alice, top):
    for key, status in [
        ("", Status.INVAL),
        ("rtnfs\0x", Status.INVAL),
        ("k" * 251, Status.NAMETOOLONG),
        ("rtnfs.dir", Status.PERM),
        ("rtnfs-anything", Status.PERM),
    ]:
        assert alice.refusal(top, putfh(top.body), setxattr(key, b"x")) == status
        assert alice.refusal(top, putfh(top.body), wire.removexattr(key)) == status
    assert alice.status(putfh(top.body), getxattr("rtnfs.dir")) == Status.NOXATTR


@pytest.mark.parametrize(
    ("mode", "reads", "writes"), [(0o600, False, False), (0o644, True, False), (0o622, False, True)]
)
def test_xattrs_have_the_permissions_of_the_data(alice, bob, top, mode, reads, writes):
    here = putfh(alice.make_file(top, mode=mode).body)
    alice.run(here, setxattr("note", b"x"))
    for op in (getxattr("note"), wire.listxattrs()):
        assert bob.status(here, op) == (Status.OK if reads else Status.ACCESS)
    for op in (setxattr("note", b"y"), wire.removexattr("note")):
        assert bob.status(here, op) == (Status.OK if writes else Status.ACCESS)


def test_the_export_root_takes_no_xattrs_from_users(alice):
    assert alice.status(*wire.walk("/rtnfs"), setxattr("note", b"x")) == Status.PERM
    assert alice.status(*wire.walk("/rtnfs"), getxattr("rtnfs")) == Status.NOXATTR
