"""What the server allows each role, to a client that checks nothing (docs/reference/roles.md)."""

import os
import shutil
import time
from dataclasses import dataclass

import pytest

from support import batches, wire
from support.acl import identity
from support.batches import Batch, Holder
from support.transactions import (
    BLOCK,
    COMMIT,
    LEAP,
    SET_MODE,
    Header,
    Node,
    Record,
    blocks_of,
    linking,
    new_name,
    removal,
    renaming,
    renewal,
    replacing,
    stored_state,
    volume_ops,
)
from support.wire import FOR_READING, FOR_WRITING, Status, getxattr, putfh, setxattr

pytest_plugins = ["support.transaction_fixtures", "support.acl_fixtures"]

REFUSALS = (Status.ACCESS, Status.PERM)


class Shared:
    """A volume of alice's, whose `root` everybody may write, and in which bob's role changes."""

    def __init__(self, alice, bob):
        self.alice, self.bob = alice, bob
        self.record = Record(slots=alice.everyone, roles={bob.user.principal: "member"})
        name = f"volume-{os.urandom(4).hex()}"
        header = Header(self.record.volume, alice.user.principal, self.record.root_id)
        alice.run(*volume_ops(name, header, bytes(self.record)))
        self.root = alice.node(alice.export / name)

    def give_role(self, role):
        old, self.record = self.record, self.record.next(roles={self.bob.user.principal: role})
        self.alice.run(*replacing(self.root, old, self.record))


@pytest.fixture
def shared(alice, bob):
    made = Shared(alice, bob)
    yield made
    shutil.rmtree(made.root.path)


@dataclass
class Scene:
    """A file in a folder. `spare` is a file of bob's, in his own `home`."""

    folder: Node
    file: Node
    home: Node
    spare: Node


def committed(*ops):
    return [*ops, COMMIT]


def opening(access, *ops):
    return lambda s, _: [putfh(s.file.handle), wire.open_file(access=access), *ops]


def batch_that(change):
    def make(scene, bob):
        batch = Batch(bob, scene.home)
        change(batch, scene)
        return batch.ops()

    return make


def chmod(kind, flipped):
    def make(scene, _):
        node = getattr(scene, kind)
        return committed(*node.update(SET_MODE, node.path.stat().st_mode & 0o1777 ^ flipped))

    return make


def mode_in_batch(batch, scene):
    batch.old(scene.file, flags=SET_MODE, mode=scene.file.path.stat().st_mode & 0o777 ^ 0o004)


# Each is named after the right that it takes, and gives its operations.
ATTEMPTS = {
    "reach: attributes": lambda s, _: [putfh(s.file.handle), wire.getattrs()],
    "reach: header": lambda s, _: [putfh(s.file.handle), getxattr("rtnfs")],
    "reach: last writer": lambda s, _: [putfh(s.file.handle), getxattr("rtnfs.writer")],
    "reach: look-up": lambda s, _: [putfh(s.folder.handle), wire.lookup(s.file.name)],
    "reach: listing": lambda s, _: [putfh(s.folder.handle), wire.readdir()],
    "reach: buckets": lambda s, _: [putfh(s.folder.body), wire.read(0, BLOCK)],
    "read: bytes": lambda s, _: [putfh(s.file.handle), wire.read(0, BLOCK)],
    "read: open": opening(FOR_READING, wire.close()),
    "write: open": opening(FOR_WRITING, wire.close()),
    "write: bytes": lambda s, _: committed(*s.file.update(), wire.write(0, blocks_of("x"))),
    "write: header": lambda s, _: committed(*s.file.update()),
    "write: truncation": lambda s, _: committed(*s.file.update(blocks=0)),
    "write: hole": lambda s, _: committed(*s.file.update(), wire.deallocate(0, BLOCK)),
    "write: allocation": lambda s, _: committed(*s.file.update(), wire.allocate(0, BLOCK)),
    "write: batch": batch_that(lambda batch, s: batch.old(s.file, "x")),
    "write: link": lambda s, _: linking(s.file, s.home, new_name(), *s.file.update()),
    "mode: xattr": lambda s, _: [putfh(s.file.handle), setxattr("colour", b"red")],
    "tend: chmod +x": chmod("file", 0o111),
    "own: chmod o-r": chmod("file", 0o004),
    "own: chmod o+w": chmod("file", 0o002),
    "own: chmod in a batch": batch_that(mode_in_batch),
    "own: leap": lambda s, _: committed(*s.file.update(LEAP, generation=1 << 40)),
    "folder: chmod o-x": chmod("folder", 0o001),
    "folder: chmod +t": chmod("folder", 0o1000),
    "folder: renewal": lambda s, bob: renewal(
        s.folder, s.folder.header, Header(s.folder.header.volume, bob.user.principal)
    ),
    "add: file": lambda s, bob: bob.creation(s.folder, new_name(), blocks_of("x")),
    "add: folder": lambda s, bob: bob.creation(s.folder, new_name(), directory=True),
    "fill: buckets": lambda s, _: committed(*s.folder.update(blocks=0)),
    "fill: batch": batch_that(
        lambda batch, s: batch.name(batch.old(s.folder), new_name(), after=batch.new("x"))
    ),
    "fill: move in": lambda s, _: renaming(s.home, s.spare.name, s.folder, new_name()),
    "take: removal": lambda s, _: removal(s.folder, s.file.name),
    "take: rename": lambda s, _: renaming(s.folder, s.file.name, s.folder, new_name()),
    "take: move out": lambda s, _: renaming(s.folder, s.file.name, s.home, new_name()),
    "take: replacement": lambda s, _: renaming(s.home, s.spare.name, s.folder, s.file.name),
    "take: batch": batch_that(
        lambda batch, s: batch.name(batch.old(s.folder), s.file.name, before=batch.old(s.file))
    ),
    "nobody: SETATTR": lambda s, _: [putfh(s.file.handle), wire.setattrs(size=0)],
    "nobody: bare WRITE": lambda s, _: [putfh(s.file.handle), wire.write(0, blocks_of("x"))],
    "nobody: bare REMOVE": lambda s, _: [putfh(s.folder.handle), wire.remove(s.file.name)],
    "nobody: the server's notes": lambda s, _: [putfh(s.file.handle), setxattr("rtnfs.places")],
}

# The modes of the folders from the top down and of the file, and what each role gets there.
EVERYTHING = "reach read write mode tend own add fill take"
READS = {"reader": "reach read", "contributor": "reach read", "member": "reach read"}
PLACES = {
    "usual": ((0o755, 0o644), READS | {"editor": "reach read write tend add fill take"}),
    "private": (
        (0o755, 0o600),
        dict.fromkeys(READS, "reach") | {"editor": "reach add fill"},
    ),
    "in a private folder": ((0o700, 0o644), {}),
    "deep in a private folder": ((0o700, 0o777, 0o777, 0o666), {}),
    "open to all": (
        (0o777, 0o666),
        {
            "reader": "reach read",
            "contributor": "reach read add",
            "member": "reach read write mode add fill take",
            "editor": "reach read write mode tend add fill take",
        },
    ),
    "in a drop box": (
        (0o1777, 0o644),
        {
            "reader": "reach read",
            "contributor": "reach read add",
            "member": "reach read add fill",
            "editor": "reach read write tend add fill take",
        },
    ),
    "private in a drop box": (
        (0o1777, 0o600),
        {
            "reader": "reach",
            "contributor": "reach add",
            "member": "reach add fill",
            "editor": "reach add fill",
        },
    ),
    "with rules": ((0o755, 0o644), READS | {"editor": "reach read add fill"}),
    "bob's own": (
        (0o777, 0o644),
        {
            "reader": "reach read",
            "contributor": "reach read add",
            "member": EVERYTHING,
            "editor": EVERYTHING,
        },
    ),
    "all bob's own": (
        (0o755, 0o644),
        {
            "reader": "reach read",
            "contributor": "reach read add",
            "member": f"{EVERYTHING} folder",
            "editor": f"{EVERYTHING} folder",
        },
    ),
}


@pytest.mark.parametrize("role", ["mirror", "reader", "contributor", "member", "editor"])
def test_every_operation_gives_a_role_its_due_and_no_more(shared, alice, bob, policy, role):
    def set_file(place, folder):
        modes = PLACES[place][0]
        file = (bob if "own" in place else alice).make_file(folder, "a", modes[-1])
        if place == "with rules":
            rules.must("set", file=identity(file), blocks=[5, 5], entries=[])
        return file

    def set_scene(place):
        folder = shared.root
        for mode in PLACES[place][0][:-1]:
            folder = (bob if "all bob's" in place else alice).make_directory(folder, "a", mode)
        return Scene(folder, set_file(place, folder), home, bob.make_file(home, "a"))

    rules, home = policy("alice"), bob.make_directory(shared.root)
    scenes = {place: set_scene(place) for place in PLACES}
    shared.give_role(role)
    wrong = []
    for place, scene in scenes.items():
        due = ("reach read" if role == "mirror" else PLACES[place][1].get(role, "")).split()
        before = stored_state(scene.folder.path)
        for name in sorted(ATTEMPTS, key=lambda name: (name.split(":")[0] in due, "renew" in name)):
            right = name.split(":")[0]
            if right in due and before:
                assert stored_state(scene.folder.path) == before, place
                before = None
            status = bob.status(*ATTEMPTS[name](scene, bob))
            # A batch takes a file with rules for one that has changed.
            refusals = (*REFUSALS, Status.BAD_RANGE) if place == "with rules" else REFUSALS
            if status not in ([Status.OK] if right in due else refusals):
                wrong.append(f"{place}: {name}: {status!r}")
            if status == Status.OK and (right in ("own", "take") or "truncation" in name):
                scene.file = set_file(place, scene.folder)
            if not scene.spare.path.exists() or scene.spare.handle == scene.file.handle:
                scene.spare = bob.make_file(home, "a")
        assert not before or stored_state(scene.folder.path) == before, place
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("role", "due"),
    [
        ("mirror", ""),
        ("reader", "lock"),
        ("contributor", "write-lock lock"),
        ("member", "write-lock lock lease scrub keep rules"),
        ("editor", "write-lock lock lease scrub keep rules"),
    ],
)
def test_what_changes_no_object_takes_a_role_too(shared, bob, policy, role, due):
    own = bob.make_file(shared.root, "a")
    *_, opened = bob.run(putfh(own.handle), wire.open_file())
    shared.give_role(role)
    holder = Holder(bob, shared.root.handle)
    holder.report(batches.START_WRITING)
    outcomes = {
        "write-lock": not bob.status(
            putfh(own.handle), wire.lock(FOR_WRITING, opened), wire.unlock()
        ),
        "lock": not bob.status(putfh(own.handle), wire.lock(FOR_READING, opened), wire.unlock()),
        "lease": holder.take(own.handle, "rtnfs.lease.write") & batches.WRITE,
        "scrub": not bob.status(putfh(own.handle), setxattr("rtnfs.scrub")),
        "keep": not bob.status(putfh(own.handle), setxattr("rtnfs.keep")),
        "rules": "error" not in policy("bob").ask("clear", file=identity(own), length=1),
    }
    holder.report(batches.LEAVE)
    bob.run(putfh(own.handle), wire.close(opened))
    assert [name for name, is_allowed in outcomes.items() if is_allowed] == due.split()


def test_a_role_in_one_volume_does_not_carry_into_another(shared, alice, bob, top):
    file = alice.make_file(shared.root, "a")
    shared.give_role("reader")
    put, staging = file.update()
    ops = put, wire.savefh(), putfh(top.handle), wire.restorefh(), staging, COMMIT
    assert bob.refusal(file, *ops) == Status.ACCESS


def reads(client, node):
    return client.status(putfh(node.body), wire.read(0, BLOCK))


def test_a_handle_follows_its_file_into_and_out_of_reach(shared, alice, bob):
    root = shared.root
    public, private = (alice.make_directory(root, "", mode) for mode in (0o755, 0o700))
    inner = alice.make_directory(public)
    file, own = alice.make_file(inner, "a"), bob.make_file(inner, "a")

    def seen():
        assert reads(alice, file) == reads(alice, own) == Status.OK
        outcomes = {reads(bob, node) for node in (file, own, inner)}
        assert len(outcomes) == 1
        return outcomes.pop()

    assert seen() == Status.OK
    for mode, outcome in [(0o700, Status.PERM), (0o711, Status.OK)]:
        alice.run(*public.update(SET_MODE, mode), COMMIT)
        assert seen() == outcome
    alice.run(*renaming(public, inner.name, private, inner.name))
    assert seen() == Status.PERM
    alice.run(*renaming(private, inner.name, public, inner.name))
    assert seen() == Status.OK
    batch = Batch(alice, root)
    batch.old(public, flags=SET_MODE, mode=0o700)
    alice.run(*batch.ops())
    assert seen() == Status.PERM

    for source, target, outcome in [(inner, root, Status.OK), (root, private, Status.PERM)]:
        alice.run(*renaming(source, file.name, target, file.name))
        assert reads(bob, file) == outcome
    file, linked = alice.node(private.path / file.name), new_name()
    alice.run(*linking(file, root, linked, *file.update()))
    assert reads(bob, file) == Status.OK
    alice.run(*removal(root, linked))
    assert reads(bob, file) == Status.PERM


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_many_links_never_cost_a_file_the_name_that_it_is_open_by(shared, alice, bob, mode):
    file, folder = alice.make_file(shared.root, "a"), alice.make_directory(shared.root, "", mode)
    names = [new_name() for _ in range(6)]
    for name in names:
        alice.run(*linking(file, folder, name, *file.update()))
    alice.run(*renaming(folder, names.pop(), folder, names.pop()))
    assert reads(bob, file) == Status.OK
    for name in names:
        alice.run(*removal(folder, name))
    assert reads(bob, file) == Status.OK


def test_a_file_that_has_lost_its_noted_names_stays_out_of_reach(shared, alice, bob):
    file, private = alice.make_file(shared.root, "a"), alice.make_directory(shared.root, "", 0o700)
    names = [new_name() for _ in range(4)]
    for folder, name in [*((shared.root, name) for name in names), (private, new_name())]:
        alice.run(*linking(file, folder, name, *file.update()))
    for name in [*names, file.path.name]:
        alice.run(*removal(shared.root, name))
    assert reads(bob, file) == Status.STALE


def test_a_file_whose_place_is_unknown_is_its_owners_until_it_is_looked_up(shared, alice, bob):
    file = alice.make_file(shared.root, "a")
    os.removexattr(file.path, "user.rtnfs.places")
    assert (reads(alice, file), reads(bob, file)) == (Status.OK, Status.STALE)
    assert reads(bob, bob.node(file.path)) == Status.OK


def test_a_contributor_changes_a_file_only_while_making_it(shared, alice, bob):
    def begin():
        name = new_name()
        *_, opened = bob.run(*bob.creation(shared.root, name, blocks_of("a"))[:-1])
        return bob.node(shared.root.path / name), opened

    def writes(node):
        return bob.status(*node.update(), wire.write(0, blocks_of("b")), COMMIT)

    shared.give_role("contributor")
    (closed, first), (idle, second), (taken, third) = begin(), begin(), begin()
    assert [writes(node) for node in (closed, idle, taken)] == [Status.OK] * 3
    assert bob.status(*removal(shared.root, closed.name)) == Status.ACCESS
    both = [*idle.update(blocks=0), *bob.creation(shared.root, new_name())]
    assert bob.refusal(idle, *both) == Status.ACCESS

    bob.run(putfh(closed.handle), wire.close(first))
    os.setxattr(idle.path, "user.rtnfs.making", int(time.time() - 601).to_bytes(8))
    alice.run(*taken.update(), wire.write(0, blocks_of("c")), COMMIT)
    assert [writes(node) for node in (closed, idle, taken)] == [Status.ACCESS] * 3
    folder = bob.make_directory(shared.root)
    bob.run(*folder.update(SET_MODE, 0o775), COMMIT)
    bob.run(*folder.update(SET_MODE, 0o777), COMMIT)
    for maker in (alice, bob):
        maker.make_file(folder)
    assert bob.status(*folder.update(SET_MODE, 0o700), COMMIT) == Status.ACCESS
    bob.run(putfh(idle.handle), wire.close(second))
    bob.run(putfh(taken.handle), wire.close(third))
