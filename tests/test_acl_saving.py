"""A file that is saved under the name of one with rules has those rules when the name shows."""

import os

import pytest

from support.acl import BLOCK, pattern
from support.commands import RTNFS, rtnfs, run
from support.slots import KeyedTeam, Slots
from support.trees import error_of

CONTENTS = b"".join(map(pattern, range(40)))


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def by_sed(path):
    run("sed", "-i", "s/nothing//", path)


def by_rename(path):
    path.with_name("new").write_bytes(CONTENTS)
    path.with_name("new").rename(path)


def by_backup(path):
    """As vim and Emacs do."""
    contents = path.read_bytes()
    path.rename(path.with_name("file~"))
    path.write_bytes(contents)


def by_link(path):
    path.with_name("new").write_bytes(path.read_bytes())
    path.rename(path.with_name("file~"))
    os.link(path.with_name("new"), path)
    path.with_name("new").unlink()


@pytest.mark.parametrize("sealed", [[], ["--sealed"]], ids=["rules", "seal"])
def test_every_way_of_saving_keeps_the_rules(team, sealed):
    alice, bob, carol = team.file(mode=0o644)
    alice.acl("set", "bob:read", *sealed, blocks="10-19")
    before = alice.show()
    for save in (by_sed, by_rename, by_backup, by_backup, by_link):
        inode = alice.path.stat().st_ino
        save(alice.path)
        assert alice.path.stat().st_ino != inode
        assert alice.path.read_bytes() == CONTENTS
        assert (bob.rights(9, 10, 19), carol.rights(9, 10, 19, 20)) == ("rrr", "r--r"), save
        assert (alice.rules(), alice.show()["sealed"]) == (before["rules"], before["sealed"])
        assert team.missed("carol") == (list(range(10, 20)) if sealed else []), save

    # The names that were passed through keep nothing.
    (other, *_) = team.file("new")
    assert (other.rules(), other.show()["sealed"]) == ([], [])


def by_moving_unread(path):
    path.rename(path.with_name("file~"))
    path.write_bytes(CONTENTS)


@pytest.mark.parametrize("save", [by_rename, by_moving_unread])
def test_the_new_file_is_no_wider_open_than_the_old(team, save):
    alice, bob, carol = team.file(mode=0o600)
    alice.acl("grant", "bob", blocks="3-4")
    save(alice.path)
    assert (bob.rights(2, 3), carol.rights(2, 3)) == ("-r", "--")


def test_a_file_with_weaker_rules_of_its_own_cannot_take_the_name(team):
    alice, _, carol = team.file(mode=0o644)
    alice.acl("set", blocks="10-19")
    (new, *_) = team.file("new", mode=0o644)
    new.acl("set", blocks="10-14")
    assert error_of(new.path.rename, alice.path) == "EACCES"
    new.acl("set", blocks="0-29")
    new.path.rename(alice.path)
    assert carol.rights(0, 15, 30) == "--r"


def test_a_refused_rename_seals_nothing(team):
    alice, _, _ = team.file(mode=0o644)
    alice.acl("set", "--sealed", blocks="10-19")
    (new, _, carol) = team.file("new", mode=0o644)
    new.acl("set", blocks="30-31")
    assert error_of(new.path.rename, alice.path) == "EACCES"
    assert (new.show()["sealed"], carol.rights(10)) == ([], "r")


def test_nobody_else_takes_the_name_in_the_middle_of_a_save(team):
    alice, _, carol = team.file(mode=0o644)
    alice.acl("set", blocks="10-19")
    alice.path.rename(alice.path.with_name("file~"))
    assert error_of(carol.path.write_bytes, bytes(BLOCK)) == "EACCES"
    alice.path.write_bytes(CONTENTS)
    assert carol.rights(9, 10) == "r-"


def test_a_revocation_that_leaves_a_way_in_fails(team):
    alice, bob, _ = team.file(mode=0o644)

    def revoke(**options):
        return run(RTNFS, "acl", "revoke", alice.path, "bob", **options).stderr

    assert "by the mode bits" in revoke(code=1)
    group = f"g{team.folder}"
    rtnfs("group", "create", alice.mount, group, "bob")
    alice.acl("set", "bob:read", f"@{group}:read")
    assert f"through @{group}" in revoke(code=1)
    assert bob.rights(0) == "r"
    rtnfs("group", "remove", alice.mount, group, "bob")
    assert revoke() == ""
    assert bob.rights(0) == "-"
