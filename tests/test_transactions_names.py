"""Transactions that create, link, rename and remove."""

import os
import shutil
import stat

import pytest

from support import wire
from support.rpc import u32, u64
from support.transactions import (
    BLOCK,
    COMMIT,
    CONFLICT,
    SET_MODE,
    bare_rename,
    blocks_of,
    linking,
    new_name,
    removal,
    renaming,
    stage,
)
from support.wire import Op, Status, getxattr, putfh, read, write

pytest_plugins = ["support.transaction_fixtures"]


def owner_and_mode(path):
    return path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)


def test_a_new_object_is_whole_and_the_callers(bob, top):
    file = bob.make_file(top, "ab", 0o044)
    directory = bob.make_directory(top, "c", 0o1055)
    assert file.path.read_bytes() == blocks_of("ab")
    assert directory.body_path.read_bytes() == blocks_of("c")
    assert owner_and_mode(file.path) == (bob.user.uid, 0o644)
    assert owner_and_mode(directory.path) == (bob.user.uid, 0o1755)
    assert owner_and_mode(directory.body_path) == (bob.user.uid, 0o755)
    assert (top.header.generation, file.header.generation, directory.header.generation) == (3, 1, 1)
    assert bob.run(putfh(file.body), wire.getattrs())[1]["size"] == 2 * BLOCK
    names = sorted([file.name, directory.name, "rtnfs.dir", "rtnfs.volume"])
    assert bob.run(putfh(top.handle), wire.readdir())[1] == names


@pytest.mark.parametrize("directory", [False, True])
def test_the_rules_for_a_new_object(alice, bob, top, directory):
    def refusal(name=None, parent=top, client=alice, **changes):
        ops = client.creation(parent, name or new_name(), directory=directory, **changes)
        return client.refusal(top, *ops)

    assert refusal(generation=2) == Status.INVAL
    assert refusal(volume=bytes(32)) == Status.XDEV
    assert refusal(principal=bob.user.principal) == Status.PERM
    for name in ("short", "A" * 32, "g" * 32, "a" * 31, "a" * 33):
        assert refusal(name) == Status.BADNAME
    assert refusal("rtnfs.parked") == Status.PERM
    assert refusal(alice.make_file(top).name) == Status.EXIST
    assert refusal(parent=alice.make_directory(top, mode=0o755), client=bob) == Status.ACCESS


def test_a_creation_must_match_its_staging(alice, top):
    other = alice.make_directory(top)
    to_parent, parent, child, _, make = alice.creation(top, new_name(), directory=True)
    here = putfh(top.handle)
    for ops in (
        [to_parent, child, here, make],
        [to_parent, parent, here, make],
        [to_parent, parent, child, COMMIT],
        [to_parent, parent, child, child, here, make],
        [*other.update(), to_parent, parent, child, putfh(other.handle), make],
    ):
        assert alice.refusal(top, *ops) == Status.INVAL
    assert alice.refusal(top, *top.stale_update(), child, here, make) == CONFLICT
    for kind in (wire.SYMLINK, wire.FIFO):
        special = wire.create(new_name(), kind, "target")
        assert alice.refusal(top, to_parent, parent, child, here, special) == Status.NOTSUPP


def test_link_rename_and_remove(alice, top):
    directory = alice.make_directory(top)
    file, victim = alice.make_file(top, "a"), alice.make_file(directory, "b")
    second = new_name()
    alice.run(*linking(file, directory, second, *file.update()))
    assert alice.run(putfh(file.body), wire.getattrs())[1]["links"] == 2
    alice.run(*renaming(top, file.name, directory, victim.name, *file.update(), *victim.update()))
    assert not file.path.exists()
    assert victim.path.read_bytes() == blocks_of("a")
    alice.run(*removal(directory, second, *alice.node(victim.path).update()))
    assert sorted(os.listdir(directory.path)) == [victim.name, "rtnfs.dir"]
    assert (victim.header.generation, victim.path.stat().st_nlink) == (4, 1)


def test_every_directory_that_changes_is_staged(alice, top):
    directory, file = alice.make_directory(top), alice.make_file(top)
    move = bare_rename(top, file.name, directory, new_name())
    link = [putfh(file.body), wire.savefh(), putfh(top.handle), wire.link(new_name())]
    for ops in (
        [*top.update(), *move],
        [*directory.update(), *move],
        [*file.update(), *link],
        [*top.update(), *link],
        [*file.update(), putfh(top.handle), wire.remove(file.name)],
    ):
        assert alice.refusal(top, *ops) == Status.INVAL


def test_a_stale_header_stops_the_change_of_a_name(alice, top):
    file = alice.make_file(top)
    for ops in (
        linking(file, top, new_name(), *file.stale_update()),
        renaming(top, file.name, top, new_name(), *file.stale_update()),
        removal(top, file.name, *file.stale_update()),
    ):
        assert alice.refusal(top, *ops) == CONFLICT


def test_names_stay_in_their_volume(alice, top):
    other, file = alice.make_volume(), alice.make_file(top)
    assert alice.refusal(top, *renaming(top, file.name, other, new_name())) == Status.XDEV
    assert alice.refusal(top, *linking(file, other, new_name(), *file.update())) == Status.XDEV


def test_reserved_names_and_volumes_stay_where_they_are(alice, top):
    directory, file = alice.make_directory(top), alice.make_file(top)
    record = alice.node(top.path / "rtnfs.volume")
    at_root = [*top.update(), *wire.walk("/rtnfs")]
    for ops in (
        removal(top, "rtnfs.dir"),
        removal(top, "rtnfs.volume"),
        renaming(top, "rtnfs.dir", directory, new_name()),
        renaming(top, file.name, top, "rtnfs.volume"),
        linking(file, directory, "rtnfs.volume", *file.update()),
        linking(directory, top, new_name(), *directory.update()),
        [*at_root, wire.remove(top.name)],
        [*at_root, wire.savefh(), wire.rename(top.name, new_name())],
    ):
        assert alice.refusal(top, *ops) == Status.PERM
    assert alice.refusal(top, *linking(record, top, new_name())) == Status.INVAL
    assert alice.refusal(top, *renaming(top, file.name, top, "plain")) == Status.BADNAME


def test_a_copied_volume_regains_its_marks(alice, top):
    directory = alice.make_directory(top)
    copy = alice.export / new_name()
    shutil.copytree(top.path, copy)
    os.removexattr(copy / "rtnfs.volume", "user.rtnfs.volume")
    for path in (copy / directory.name, copy / directory.name / "rtnfs.dir"):
        os.chown(path, alice.user.uid, alice.user.gid)
    alice.run(*alice.node(copy / directory.name).update(SET_MODE, 0o750), COMMIT)
    assert owner_and_mode(copy / directory.name)[1] == 0o750
    assert owner_and_mode(directory.path)[1] == 0o777
    *_, data = alice.run(putfh(alice.node(copy / "rtnfs.volume").body), read(0, BLOCK))
    assert data == (top.path / "rtnfs.volume").read_bytes()


def test_moving_anothers_file_may_change_its_header_but_not_its_body(alice, bob, top):
    file = alice.make_file(top, "a", 0o600)
    bystander = alice.make_file(top, "a", 0o600)
    for staged in (file.update(blocks=0), bystander.update()):
        assert bob.refusal(top, *removal(top, file.name, *staged)) == Status.ACCESS
    assert bob.refusal(top, *removal(top, file.name, *file.update(SET_MODE, 0o666))) == Status.PERM
    second, third = new_name(), new_name()
    assert bob.refusal(top, *linking(file, top, second, *file.update())) == Status.PERM
    alice.run(*linking(file, top, second, *file.update()))
    shared = alice.make_file(top, mode=0o666)
    bob.run(*linking(shared, top, new_name(), *shared.update()))
    bob.run(*renaming(top, second, top, third, *file.update()))
    bob.run(*removal(top, third, *file.update()))
    assert (file.header.generation, file.path.read_bytes()) == (4, blocks_of("a"))


@pytest.mark.parametrize("mode", [0o755, 0o766])
def test_changing_names_takes_the_right_to_write_and_search(alice, bob, top, mode):
    closed = alice.make_directory(top, mode=mode)
    inside, own = alice.make_file(closed), bob.make_file(top)
    for ops in (
        linking(own, closed, new_name(), *own.update()),
        renaming(top, own.name, closed, new_name()),
        renaming(closed, inside.name, top, new_name()),
        removal(closed, inside.name),
    ):
        assert bob.refusal(top, *ops) == (Status.ACCESS if mode & 1 else Status.PERM)


def test_the_sticky_bit_protects_files_and_directories(alice, bob, top):
    sticky = alice.make_directory(top, mode=0o1777)
    for make in ("make_file", "make_directory"):
        hers, his = getattr(alice, make)(sticky), getattr(bob, make)(sticky)
        for ops in (
            removal(sticky, hers.name, *hers.update()),
            renaming(sticky, hers.name, top, new_name()),
            renaming(sticky, his.name, sticky, hers.name),
        ):
            assert bob.refusal(top, *ops) == Status.PERM
        alice.run(*removal(sticky, his.name))


@pytest.mark.parametrize("staged", [False, True])
def test_an_empty_directory_goes_with_its_body(alice, bob, top, staged):
    removed, replaced = (alice.make_directory(top, "a", 0o700) for _ in range(2))
    moved = bob.make_directory(top, "b")
    alice.run(putfh(removed.body), read(0, BLOCK))
    first, second = ([putfh(x.handle), x.update()[1]] * staged for x in (removed, replaced))
    bob.run(*removal(top, removed.name, *first))
    bob.run(*renaming(top, moved.name, top, replaced.name, *second))
    assert sorted(os.listdir(top.path)) == [replaced.name, "rtnfs.dir", "rtnfs.volume"]
    assert replaced.body_path.read_bytes() == blocks_of("b")
    for handle in (removed.handle, removed.body, replaced.body):
        assert alice.status(putfh(handle), getxattr("rtnfs")) == Status.STALE


def test_a_directory_stays_whole_when_its_removal_is_refused(alice, top):
    outer, file = alice.make_directory(top, "a"), alice.make_file(top)
    inner, spare = alice.make_directory(outer, "b"), alice.make_directory(top)
    growth = [*inner.update(SET_MODE, 0o700, blocks=2), write(0, blocks_of("cd"))]
    for ops, status in [
        (removal(top, outer.name, *outer.update()), Status.NOTEMPTY),
        (renaming(top, spare.name, top, outer.name), Status.NOTEMPTY),
        # Only the file system itself refuses these, after the body has been moved away.
        (renaming(top, file.name, outer, inner.name, *growth), Status.ISDIR),
        (renaming(top, spare.name, top, file.name), Status.NOTDIR),
    ]:
        assert alice.refusal(top, *ops) == status
    deepest = alice.make_directory(inner)
    assert alice.refusal(top, *renaming(top, outer.name, inner, deepest.name)) == Status.INVAL
    assert alice.node(deepest.path) == deepest


def test_damaged_objects_can_be_removed(alice, top):
    file = alice.make_file(top)
    no_header, no_body, interrupted = (alice.make_directory(top) for _ in range(3))
    os.removexattr(file.path, "user.rtnfs")
    os.removexattr(no_header.body_path, "user.rtnfs")
    no_body.body_path.unlink()
    (interrupted.path / "rtnfs.parked").touch()
    assert alice.status(putfh(no_body.handle), getxattr("rtnfs")) == Status.NOXATTR
    assert alice.run(putfh(interrupted.handle), wire.readdir())[1] == ["rtnfs.dir"]
    for node in (file, no_header, no_body, interrupted):
        alice.run(*removal(top, node.name))
    assert sorted(os.listdir(top.path)) == ["rtnfs.dir", "rtnfs.volume"]


@pytest.mark.parametrize("replaced", [False, True])
def test_an_open_file_outlives_its_name(alice, bob, top, replaced):
    file, rival = alice.make_file(top, "a"), alice.make_file(top)
    old = file.header
    _, stateid = alice.run(putfh(top.handle), wire.open_file(file.name))
    bob.run(*(renaming(top, rival.name, top, file.name) if replaced else removal(top, file.name)))
    new = old.next(blocks=2)
    here = putfh(file.body)
    alice.run(here, stage(old, new), write(BLOCK, blocks_of("b")), COMMIT, wire.commit())
    _, header, data = bob.run(here, getxattr("rtnfs"), read(0, 2 * BLOCK))
    assert (header, data) == (bytes(new), blocks_of("ab"))
    alice.run(here, wire.close(stateid))
    assert alice.status(here, getxattr("rtnfs")) == Status.STALE


def test_an_open_cannot_deny_others(bob, alice, top):
    file = alice.make_file(top, "a", 0o644)
    denying = wire.open_file(file.name)
    denying.parts = (u32(0, 1, 3), *denying.parts[1:])
    assert bob.status(putfh(top.handle), denying) == Status.NOTSUPP


def test_byte_range_locks_exclude_each_other_but_not_transactions(alice, bob, top):
    file = alice.make_file(top, "a")
    denied = 10010

    def open_and_lock(client):
        _, stateid = client.run(putfh(top.handle), wire.open_file(file.name))
        new_owner = (u32(1, 0), stateid, u32(0), u64(0), u32(4), b"mine")
        lock = Op(12, (u32(2, 0), u64(0, 10), *new_owner), lambda reader: reader.take(16))
        return stateid, client.call(putfh(file.body), lock)

    hers, granted = open_and_lock(alice)
    his, refused = open_and_lock(bob)
    assert (granted.status, refused.status) == (Status.OK, denied)
    bob.run(*file.update(), write(0, blocks_of("b")), COMMIT, wire.close(his))
    unlock = Op(14, (u32(2, 0), granted.results[1], u64(0, 10)), lambda reader: reader.take(16))
    alice.run(putfh(file.body), unlock, wire.close(hers))
