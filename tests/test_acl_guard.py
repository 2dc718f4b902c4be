"""A client that holds the volume's key and skips every check of its own, against the guard."""

import os
import struct

import pytest

from support import wire
from support.acl import BLOCK, identity, pattern
from support.forgery import Forgery
from support.rpc import u32, u64
from support.stored import HOLE, place, stored_root
from support.transactions import SET_MODE, new_name, removal, stored_state
from support.wire import ANONYMOUS, Op, Status, getxattr, putfh

pytest_plugins = ["support.acl_fixtures", "support.transaction_fixtures"]

JUNK = b"j" * BLOCK


class Scene:
    """A file of alice's, and bob's raw client."""

    def __init__(self, team, raw, **shape):
        self.team, self.raw = team, raw
        self.owner = team.file(**shape)[0]
        self.root = raw.node(self.stored_folder().path)
        self.node = raw.node(self.stored().path)

    def stored_folder(self):
        return stored_root(self.team.volume) / self.team.folder

    def stored(self):
        return self.stored_folder() / "file"

    def stage_root(self):
        return Forgery(self.stored_folder(), self.root.body).staging()

    def forge(self, edits=(), late_edits=()):
        forgery = Forgery(self.stored(), self.node.body)
        return forgery.change(edits=list(edits), late_edits=list(late_edits))

    def refusal(self, *ops):
        before = stored_state(self.root.path)
        status = self.raw.status(putfh(self.node.body), *ops)
        assert stored_state(self.root.path) == before
        return status

    def refusals(self, attempts):
        return {name: self.refusal(*ops) for name, ops in attempts.items()}

    def assert_denied(self, attempts):
        assert self.refusals(attempts) == dict.fromkeys(attempts, Status.ACCESS)


@pytest.fixture(params=[0o600, 0o666], ids=["granted", "fenced"])
def scene(request, team, bob):
    """Of 300 blocks, bob may write 100-200 alone, whether the mode would let him or not."""
    scene = Scene(team, bob, blocks=300, mode=request.param)
    scene.owner.acl("set", blocks="0-299")
    scene.owner.acl("set", "bob:write", blocks="100-200")
    return scene


def at(block, level=0):
    return place(level, block) * BLOCK


def test_reading(scene):
    stored, handle = scene.stored(), putfh(scene.node.body)
    for snapshot in ([], [getxattr("rtnfs")]):
        size = at(201) - at(100)
        assert scene.raw.run(handle, *snapshot, wire.read(at(100), size))[-1] == stored.stored(
            place(0, 100), size
        )
        assert scene.raw.run(handle, *snapshot, wire.read(at(2, 1), BLOCK))[-1]
        reads = {
            "before": wire.read(at(99), BLOCK),
            "after": wire.read(at(201), BLOCK),
            "a byte before": wire.read(at(100) - 1, BLOCK),
            "a byte after": wire.read(at(200), BLOCK + 1),
            "past a page": wire.read(at(2, 1), BLOCK + 1),
            "before a page": wire.read(at(2, 1) - 1, BLOCK),
            "everything": wire.read(0, 2 << 20),
        }
        scene.assert_denied({name: [*snapshot, read] for name, read in reads.items()})
    scene.assert_denied({"second": [getxattr("rtnfs"), wire.read(at(100), 1), wire.read(0, 1)]})

    read_plus = Op(68, (ANONYMOUS, u64(at(99)), u32(BLOCK)))
    assert scene.refusal(read_plus) == Status.NOTSUPP

    def seek(stateid):
        return Op(69, (stateid, u64(at(99)), u32(0)), lambda reader: reader.take(12))

    # With no open, Ganesha answers by itself, and looks at nothing.
    assert scene.raw.run(handle, seek(ANONYMOUS))[-1] == bytes(12)
    opened = scene.raw.run(putfh(scene.root.handle), wire.open_file(scene.node.name))[-1]
    assert scene.refusal(seek(opened)) == Status.NOTSUPP
    scene.raw.run(handle, wire.close(opened))


def test_bytes_past_the_end_stay_hidden(scene):
    scene.stored().overwrite(at(300), JUNK)
    assert scene.raw.run(putfh(scene.node.body), wire.read(at(300), BLOCK))[-1] == b""


def test_a_stranger_gets_the_header_and_no_more(team, connect):
    scene = Scene(team, connect("carol"), blocks=300)
    guard = [putfh(scene.node.body), getxattr("rtnfs.guard")]
    assert scene.raw.run(*guard)[-1] == b"\0"
    scene.owner.acl("set", "bob:write", blocks="100-200")
    assert scene.raw.run(*guard)[-1] == b"\1"
    assert scene.raw.run(putfh(scene.node.body), getxattr("rtnfs"))[-1] == scene.stored().header
    scene.assert_denied(
        {
            "page": [wire.read(at(0, 1), BLOCK)],
            "block": [wire.read(at(100), BLOCK)],
            "header": scene.forge().change(size=1).ops(),
            "open": [putfh(scene.root.handle), wire.open_file(scene.node.name)],
            "link": [
                *scene.stage_root(),
                *scene.forge().staging(),
                wire.savefh(),
                putfh(scene.root.handle),
                wire.link(new_name()),
            ],
        }
    )


def test_access_follows_the_rules(scene):
    def access(client):
        return client.run(putfh(scene.node.body), Op(3, (u32(0x25),), lambda r: r.take(8)[7]))[-1]

    assert access(scene.raw) == 0x05
    scene.owner.acl("revoke", "bob:write")
    assert access(scene.raw) == 0x01
    scene.owner.acl("revoke", "bob")
    assert access(scene.raw) == 0


def test_writing(scene):
    def edit(op):
        return scene.forge([op]).ops()

    attempts = {}
    for block in (99, 201):
        attempts |= {
            f"sealed {block}": scene.forge().put(block, JUNK).ops(),
            f"with its own {block}": scene.forge().put(150, JUNK).put(block, JUNK).ops(),
            f"bytes of {block}": edit(wire.write(at(block), JUNK)),
            f"allocate {block}": edit(wire.allocate(at(block), BLOCK)),
            f"deallocate {block}": edit(wire.deallocate(at(block), BLOCK)),
            f"entry of {block}": scene.forge().set_entry(block, scene.stored().entry(150)).ops(),
            f"hole for {block}": scene.forge().set_entry(block, HOLE).ops(),
        }
    attempts |= {
        "over the edge": edit(wire.write(at(200), JUNK * 2)),
        "shorter": scene.forge().resize(299).ops(),
        "emptied": scene.forge().resize(0).ops(),
        "longer": scene.forge().resize(301).ops(),
        "mode": scene.forge().ops(flags=SET_MODE, mode=0o777),
    }
    scene.assert_denied(attempts)

    scene.raw.run(*scene.forge().put(100, JUNK).put(200, JUNK).ops())
    assert [scene.owner.read(n) for n in (99, 100, 200, 201)] == [
        pattern(99),
        JUNK,
        JUNK,
        pattern(201),
    ]


def test_changes_outside_a_transaction(scene):
    attempts = {
        "write": [wire.write(at(99), JUNK)],
        "allocate": [wire.allocate(at(99), BLOCK)],
        "deallocate": [wire.deallocate(at(99), BLOCK)],
        "size": [wire.setattrs(size=0)],
        "mode": [wire.setattrs(mode=0o777)],
        "owner": [wire.setattrs(owner=str(scene.raw.user.uid))],
        "truncating open": [
            putfh(scene.root.handle),
            wire.open_file(scene.node.name, wire.UNCHECKED, size=0),
        ],
        "header": [wire.setxattr("rtnfs", scene.stored().header)],
        "no header": [wire.removexattr("rtnfs")],
        "guard": [wire.setxattr("rtnfs.guard", b"\0")],
        "pass for a directory": [wire.setxattr("rtnfs.dir", b"x")],
    }
    assert set(scene.refusals(attempts).values()) <= {Status.PERM, Status.ACCESS}
    renamed = scene.forge().change(id=os.urandom(16)).ops()
    assert scene.refusal(*renamed) == Status.INVAL


def test_tree_pages(scene):
    own_page = at(1, 1)  # for blocks 128-255, so partly bob's
    scene.assert_denied(
        {
            "junk in another's page": scene.forge([wire.write(at(2, 1), JUNK)]).ops(),
            "junk in the first page": scene.forge([wire.write(at(0, 1), JUNK)]).ops(),
            "page punched": scene.forge([wire.deallocate(own_page, BLOCK)]).ops(),
            "punched with the blocks": scene.forge([wire.deallocate(at(127), 3 * BLOCK)]).ops(),
            "page withheld": scene.forge().put(150, JUNK).ops(pages=False),
            "page spoilt later": scene.forge([], [wire.write(own_page, JUNK)]).put(150, JUNK).ops(),
            "page punched later": scene.forge([], [wire.deallocate(own_page, BLOCK)])
            .put(150, JUNK)
            .ops(),
        }
    )
    punch = scene.forge([wire.deallocate(at(127), 3 * BLOCK)])
    scene.raw.run(*punch.set_entry(127, HOLE).set_entry(128, HOLE).ops())
    assert scene.owner.rights(126, 129, 255) == "www"


@pytest.mark.parametrize(
    ("old", "new"), [(10, 16), (10, 17), (10, 3000), (300, 3000), (300, 300_000)]
)
def test_a_tree_that_grows(team, bob, old, new):
    scene = Scene(team, bob, blocks=old)
    scene.owner.acl("set", "bob:write", blocks=f"{old}-{new - 1}")

    def grown():
        return scene.forge().resize(new).put(new - 1, JUNK)

    attempts = {
        "first": grown().set_entry(0, HOLE).ops(),
        "last": grown().set_entry(old - 1, scene.stored().entry(0)).ops(),
        "one more": grown().resize(new + 1).ops(),
    }
    if new > 16:
        attempts["pages withheld"] = grown().ops(pages=False)
        attempts["entry in wait"] = grown().set_entry(new, scene.stored().entry(0)).ops()
    scene.assert_denied(attempts)
    bob.run(*grown().ops())
    assert [scene.owner.read(n) for n in (0, old - 1, new - 1)] == [
        pattern(0),
        pattern(old - 1),
        JUNK,
    ]


def test_a_writer_of_all_there_is_plants_nothing_beyond(team, bob):
    scene = Scene(team, bob, blocks=20)
    scene.owner.acl("set", "bob:write", blocks="0-19")
    scene.assert_denied({"entry": scene.forge().set_entry(20, scene.stored().entry(0)).ops()})


def test_the_key_table(scene):
    key = scene.stored().data_keys[0]
    fresh = key._replace(uses=0, live=0)

    def table(data_keys):
        return scene.forge().change(data_keys=data_keys).ops()

    unknown_key = scene.stored().entry(150)[:28] + struct.pack(">BBH", 9, 0, BLOCK)
    scene.assert_denied(
        {
            "dropped": table({1: fresh}),
            "replaced": table({0: key._replace(wrapped=bytes(40))}),
            "moved to another epoch": table({0: key._replace(epoch=0)}),
            "doubled": table({0: key, 256: fresh}),
            "undercounted": table({0: key._replace(live=key.live - 1), 1: fresh}),
            "about to wrap": table({0: key._replace(live=2**64 - 1)}),
            "made young": table({0: key._replace(uses=0)}),
            "entry of no key": scene.forge().set_entry(150, unknown_key).ops(),
            "another suite": scene.forge().change(suite=2).ops(),
        }
    )
    scene.raw.run(*scene.forge().change(data_keys={0: key, 1: fresh}).put(150, JUNK).ops())
    kept = scene.stored().data_keys[0]
    scene.assert_denied({"still in use": table({0: kept})})
    scene.raw.run(*scene.forge().set_entry(150, HOLE).change(data_keys={0: kept}).ops())
    assert scene.owner.rights(0, 299) == "ww"


def test_names(scene):
    root, name = scene.root, scene.node.name

    (scene.owner.folder / "spare").touch()
    spare = (scene.stored_folder() / "spare").path.name
    rename = [putfh(root.handle), wire.savefh()]
    scene.assert_denied(
        {
            "delete": [*scene.stage_root(), putfh(root.handle), wire.remove(name)],
            "delete, staged": [
                *scene.stage_root(),
                *scene.forge().staging(),
                putfh(root.handle),
                wire.remove(name),
            ],
            "rename": [*scene.stage_root(), *rename, wire.rename(name, new_name())],
            "replace": [*scene.stage_root(), *rename, wire.rename(spare, name)],
        }
    )


def test_a_twin_cannot_end_anothers_rules(alice, bob, top, policy):
    real = alice.make_file(top, "abcd")
    twin = alice.make_file(top, "a", object_id=real.header.object_id)
    policy("alice").must("give", file=identity(real), blocks=[2, 3], who="bob")
    policy("bob").must("accept", file=identity(real))
    assert alice.refusal(top, *removal(top, twin.name)) == Status.ACCESS

    # The same id from another creator is another file.
    other = bob.make_file(top, "abcd", object_id=real.header.object_id)
    assert bob.run(putfh(other.body), getxattr("rtnfs.guard"))[-1] == b"\0"


def test_directories_take_no_rules(alice, bob, top, policy):
    folder = alice.make_directory(top, "a")
    policy("alice").must("set", file=identity(folder), entries=[])
    assert bob.run(putfh(folder.body), getxattr("rtnfs.guard"), wire.read(0, 1))[1:] == [
        b"\0",
        b"a",
    ]
    bob.make_file(folder)


def test_a_change_is_in_force_when_it_is_acknowledged(alice, bob, top, policy):
    file, owner = alice.make_file(top, "ab", mode=0o600), policy("alice")
    group = new_name()
    owner.must("group-create", group=group, members=[])
    changes = [
        ("set", {"entries": [["bob", "read"]]}, Status.OK),
        ("set", {"entries": [[f"@{group}", "read"]]}, Status.ACCESS),
        ("group-add", {"group": group, "members": ["bob"]}, Status.OK),
        ("group-remove", {"group": group, "members": ["bob"]}, Status.ACCESS),
        ("grant", {"entries": [["bob", "write"]]}, Status.OK),
        ("clear", {}, Status.ACCESS),
    ]
    for op, fields, status in changes * 5:
        owner.must(op, file=identity(file), **fields)
        assert bob.status(putfh(file.body), wire.read(0, BLOCK)) == status, op
