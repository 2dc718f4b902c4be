"""A snapshot shows nobody what they are denied now, nor what they were denied then."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

from support import wire
from support.acl import BLOCK, Person, pattern
from support.commands import rtnfs
from support.slots import KeyedTeam, Slots
from support.snapshots import HISTORY, as_root, await_room_back, listed, refused, take
from support.stored import stored_root
from support.trees import error_of
from support.waiting import wait_until
from support.wire import Client, Status

pytest_plugins = ["support.team_fixtures"]


def shut_file(folder):
    (folder / "file").chmod(0o600)


def shut_folder(folder):
    folder.chmod(0o700)


def shut_and_delete_file(folder):
    shut_file(folder)
    (folder / "file").unlink()


def shut_and_delete_folder(folder):
    shut_folder(folder)
    shutil.rmtree(folder)


def move_file_to_a_shut_folder(folder):
    (folder / "file").rename(folder.parent / "shut/file")


def move_folder_to_a_shut_folder(folder):
    folder.rename(folder.parent / "shut/folder")


def move_to_a_shut_folder_and_delete(folder):
    (folder / "file").rename(folder.parent / "shut/doomed")
    (folder.parent / "shut/doomed").unlink()


def move_to_a_new_shut_folder_and_delete_that(folder):
    (folder / "new").mkdir(0o700)
    (folder / "file").rename(folder / "new/file")
    shutil.rmtree(folder / "new")


def save_a_private_one_by_rename(folder):
    (folder / "temp").touch(0o600)
    (folder / "temp").rename(folder / "file")


def save_by_rename(folder, name="file"):
    (folder / "temp").write_text("saved")
    (folder / "temp").rename(folder / name)


def save_afresh(folder):
    (folder / "file").unlink()
    (folder / "file").write_text("saved")


def save_with_a_backup(folder):
    (folder / "file").rename(folder / "file~")
    (folder / "file").write_text("saved")
    (folder / "file~").unlink()


def move_on_and_save(folder):
    (folder / "file").rename(folder / "other")
    save_by_rename(folder, "other")
    (folder / "other").chmod(0o600)


def link_into_a_shut_folder(folder):
    os.link(folder / "file", folder.parent / "shut/linked")
    (folder / "file").unlink()


def rename_often(folder):
    names = ["file", *map(str, range(40))]
    for old, new in itertools.pairwise(names):
        (folder / old).rename(folder / new)
        sync(folder)


def sync(folder):
    """So that the server sees each step."""
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def in_turn(*steps):
    def change(folder):
        for step in steps:
            step(folder)
            if folder.exists():
                sync(folder)

    change.__name__ = "+".join(step.__name__ for step in steps)
    return change


def give_rules(folder):
    rtnfs("acl", "set", folder / "file", "carol:read")


def give_rules_and_delete(folder):
    give_rules(folder)
    (folder / "file").unlink()


def merely_delete(folder):
    shutil.rmtree(folder)


SAVES = [save_by_rename, save_afresh, save_with_a_backup]
CLOSINGS = [
    shut_file,
    shut_folder,
    shut_and_delete_file,
    shut_and_delete_folder,
    move_file_to_a_shut_folder,
    move_folder_to_a_shut_folder,
    move_to_a_shut_folder_and_delete,
    move_to_a_new_shut_folder_and_delete_that,
    save_a_private_one_by_rename,
    give_rules,
    give_rules_and_delete,
    *(in_turn(save, shut_and_delete_file) for save in SAVES),
    *(in_turn(save, save, move_file_to_a_shut_folder) for save in SAVES),
    in_turn(save_by_rename, shut_file, save_by_rename),
    in_turn(save_by_rename, move_to_a_shut_folder_and_delete),
    in_turn(save_by_rename, move_to_a_new_shut_folder_and_delete_that),
    in_turn(save_by_rename, give_rules_and_delete),
    in_turn(save_by_rename, move_on_and_save),
    in_turn(save_by_rename, link_into_a_shut_folder),
    in_turn(save_by_rename, rename_often),
]
HARMLESS = [
    merely_delete,
    *(in_turn(save, save, save) for save in SAVES),
    in_turn(*SAVES, merely_delete),
]


def test_whoever_is_denied_now_is_denied_in_each_snapshot(crew, mount_person, server, cleanup):
    alice, bob = mount_person(crew.admin), mount_person(crew.add("bob", "--role", "editor"))
    names = [each.__name__ for each in CLOSINGS + HARMLESS]
    (alice / "shut").mkdir(0o700)
    for name in [*names, "opened"]:
        (alice / name).mkdir()
        (alice / name / "file").write_text(name)
    (alice / "opened/file").chmod(0o600)
    take(alice, "first")
    old, raw = bob / ".snapshots/first", cleanup.enter_context(Client(server, "bob"))
    assert [(old / name / "file").read_text() for name in names] == names
    # A client that has kept its handles skips the look-ups.
    (number,) = (path.name for path in (crew.volume.stored / HISTORY).glob("0*"))
    root, handles = stored_root(crew.volume), {}
    for name in names:
        below = (root / name / "file").path.relative_to(root.path)
        handles[name] = raw.handle(f"/rtnfs/{crew.volume.name}/rtnfs.snapshot.{number}/{below}")

    def by_handle():
        return {
            name: raw.status(wire.putfh(fh), wire.read(0, BLOCK)) for name, fh in handles.items()
        }

    assert set(by_handle().values()) == {Status.OK}
    take(alice, "between")
    for closing in CLOSINGS + HARMLESS:
        closing(alice / closing.__name__)
    (alice / "opened/file").chmod(0o644)
    take(alice, "second")
    alice.rtnfs("snapshot", "delete", alice, "between")
    wait_until(lambda: len(list((crew.volume.stored / HISTORY).glob("0*"))) == 2)
    harmless = {each.__name__ for each in HARMLESS}
    expected = dict.fromkeys(names, "EACCES") | dict.fromkeys(harmless)
    assert {name: error_of((old / name / "file").read_text) for name in names} == expected
    assert {name for name, status in by_handle().items() if status != Status.ACCESS} == harmless
    assert error_of((old / "opened/file").read_text) == "EACCES"
    assert (bob / ".snapshots/second/opened/file").read_text() == "opened"
    assert error_of(os.listdir, old / "shut_folder") == "EACCES"
    assert [(alice / ".snapshots/first" / name / "file").read_text() for name in names] == names


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def test_the_present_rules_hold_for_each_block_and_outlast_the_file(team):
    alice, bob, _ = team.file()
    alice.acl("set", "bob:read", blocks="0-9")
    take(alice.mount, "first")
    old = Person(bob.mount, f".snapshots/first/{team.folder}", "file")
    assert (old.read(0), old.read(9), error_of(old.read, 10)) == (pattern(0), pattern(9), "EACCES")
    alice.acl("revoke", "bob", blocks="5-9")

    alice.path.unlink()
    assert (old.read(0), error_of(old.read, 9)) == (pattern(0), "EACCES")
    marks = team.server.dir / "policy/state/guarded"
    count = len(os.listdir(marks))
    alice.mount.rtnfs("snapshot", "delete", alice.mount, "first")
    await_room_back(team.volume, alice.mount)
    wait_until(lambda: len(os.listdir(marks)) < count, what="its rules to go")


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_later_rules_do_not_open_what_was_overwritten(team, mode):
    alice, bob, _ = team.file(mode=mode)
    alice.acl("set", "carol:read", blocks="0-9")
    take(alice.mount, "first")
    old = Person(bob.mount, f".snapshots/first/{team.folder}", "file")
    assert error_of(old.read, 0) == "EACCES"
    alice.write(0, bytes(BLOCK))
    alice.acl("set", "bob:read", blocks="0-9")
    assert (bob.read(0), error_of(old.read, 0)) == (bytes(BLOCK), "EACCES")
    assert Person(alice.mount, f".snapshots/first/{team.folder}", "file").read(0) == pattern(0)


def test_other_local_users_stay_out_of_snapshots(volume, mount, make_account):
    account, shared = make_account(), mount(volume, options="allow_other")
    for name in ("open", "shut"):
        (shared / name).write_text(name)
    old = take(shared, "first")
    (shared / "shut").chmod(0o600)

    def reads(path):
        ids = {"user": account.uid, "group": account.gid, "extra_groups": []}
        done = subprocess.run(["cat", path], cwd=shared, timeout=30, check=False, **ids)
        return done.returncode == 0

    assert (old / "shut").read_text() == "shut"
    assert reads("open") and not reads("shut") and not reads(".snapshots/first/shut")


def test_only_those_with_the_right_take_delete_and_schedule(crew, mount_person):
    alice = mount_person(crew.admin)
    bob = mount_person(crew.add("bob", "--role", "editor"))
    carol = mount_person(crew.add("carol", "--role", "reader"))
    (alice / "file").write_text("then")
    take(alice, "hers")
    take(bob, "his")
    assert (carol / ".snapshots/his/file").read_text() == "then"
    assert "only a member" in refused(carol, "create", code=7)
    assert "someone else" in refused(bob, "delete", "hers", code=7)
    assert "only its maker" in refused(bob, "keep", "hers", "1s", code=7)
    take(alice, "held", "--keep", "1h")
    assert "only a member" in refused(carol, "keep", "held", "2h", code=7)
    bob.rtnfs("snapshot", "keep", bob, "held", "2h")
    assert "only an admin" in refused(bob, "policy", "off", code=7)
    alice.rtnfs("snapshot", "delete", alice, "his")
    assert list(listed(carol)) == ["hers", "held"]


def test_rekey_and_sealing_name_the_snapshots_with_old_ciphertext(team):
    alice = team.mounts[0]
    take(alice, "without")
    owner, *_ = team.file(mode=0o666)
    take(alice, "with", "--keep", "1h")
    told = alice.rtnfs("acl", "set", owner.path, "--sealed", "bob:read").stderr
    assert "  with: until 2" in told and "without" not in told
    team.slots.rotate()
    report = json.loads(alice.rtnfs("rekey", alice, "--json").stdout)
    assert [each["name"] for each in report["snapshots"]] == ["without", "with"]
    assert (report["min_epoch"], report["epoch"]) == (1, 2)
    assert "without: until it is deleted" in alice.rtnfs("rekey", alice).stdout
    alice.remount(forget=True)
    assert (alice / ".snapshots/with" / team.folder / "file").read_bytes()[:BLOCK] == pattern(0)
    for name in ("with", "without"):
        as_root("delete", team.volume, name)
    await_room_back(team.volume, alice)
    report = json.loads(alice.rtnfs("rekey", alice, "--json").stdout)
    assert (report["min_epoch"], report["snapshots"]) == (2, [])
