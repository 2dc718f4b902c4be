"""Mistakes on the command lines of `rtnfs acl` and `rtnfs group`."""

import json
import os
import shutil

import pytest

from support.commands import RTNFS, refusal, rtnfs, run

pytest_plugins = ["support.acl_fixtures"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("set --blocks 20-10", "range '20-10' is reversed; write --blocks 10-20"),
        ("set --bytes 8191-4096", "is reversed"),
        ("set --bytes 100-9000", "the nearest is --bytes 0-8191"),
        ("set --bytes 4096-8192", "the nearest is --bytes 4096-8191"),
        ("set --bytes 4000-4001", "the nearest is --bytes 4096-8191"),
        ("set --blocks 1-", "'1-' is not a range"),
        ("set --blocks -1", "'-1' is not a range"),
        ("set --blocks 0x10-0x20", "is not a range"),
        ("set --blocks 0-549755813888", "beyond any file"),
        (f"set --blocks 0-{'9' * 50}", "beyond any file"),
        ("set --blocks 0-1 --bytes 0-4095", "choose one"),
        ("set bob", "'bob' is not an entry"),
        ("grant bob:all", "'bob:all' is not an entry"),
        ("grant :read", "is not an entry"),
        ("grant", "missing argument"),
        ("give", "missing argument"),
        ("clear bob", "unexpected argument 'bob'"),
        ("set --until 3d", "there are none"),
        ("revoke bob --until 3d", "grant it again"),
        ("grant bob --until 2001-01-01T00:00Z", "'2001-01-01T00:00Z' is in the past"),
        ("grant bob --until 0s", "is in the past"),
        ("grant bob --until 2099-01-02", "'2099-01-02' is ambiguous without"),
        ("grant bob --until 2099-01-02T10:00", "is ambiguous without"),
        ("grant bob --until 01/02/2099", "is ambiguous"),
        ("grant bob --until friday", "'friday' is ambiguous"),
        ("grant bob --until 5", "is ambiguous"),
        ("grant bob --until 2099-02-30T10:00Z", "does not exist"),
        ("grant bob --until 2099-02-03T10:00+25:00", "does not exist"),
        ("grant bob --until 99999999999w", "does not exist"),
    ],
)
def test_a_bad_word_is_refused_before_the_path_is_touched(arguments, named):
    verb, *rest = arguments.split()
    assert named in refusal("acl", verb, "no-such-file", *rest, code=2)


def test_unknown_names(team):
    alice, _, _ = team.file()
    alice.acl("set", "bob:read", blocks="0-1")
    for name in ("nobody", "bob@ELSEWHERE", "bo", "../users", "x' OR '1'='1"):
        assert f"unknown user '{name}'" in alice.refused(
            "set", "carol:read", f"{name}:read", code=1
        )
    assert "unknown user 'a\\x0ab'" in alice.refused("explain", "a\nb", code=1)
    assert "unknown group 'none'" in alice.refused("grant", "@none", code=1)
    assert "unknown user 'nobody'" in alice.refused("revoke", "nobody", code=1)
    assert "unknown user 'nobody'" in alice.refused("give", "nobody", code=1)
    assert "is a group" in alice.refused("give", "@staff", code=2)
    assert "not UTF-8" in alice.refused("give", os.fsdecode(b"\xff"), code=2)
    assert "unknown group 'none'" in refusal("group", "show", alice.mount, "none")
    assert "cannot be a group's name" in refusal("group", "create", alice.mount, "a b", code=2)
    assert "missing argument" in refusal("group", "remove", alice.mount, "none", code=2)


def test_paths_that_take_no_rules(team, scratch, mount_plain):
    alice, _, _ = team.file()
    (scratch / "outside").touch()
    (alice.folder / "way out").symlink_to(scratch / "outside")
    os.mkfifo(alice.folder / "pipe")
    plain = mount_plain() / team.folder
    plain.touch()
    for path, named in {
        scratch / "outside": "is not inside an rtnfs mount",
        alice.folder / "way out": "is not inside an rtnfs mount",
        alice.folder / "missing": "No such file",
        alice.folder: "is a directory",
        alice.folder / "pipe": "is a special file",
        plain: "is on a plain mount",
    }.items():
        line = refusal("acl", "set", path)
        assert named in line
        assert str(path) in line
    assert "not an rtnfs mount point" in refusal("group", "create", scratch, "g")
    assert "use an encrypted mount" in refusal("group", "create", plain.parent, "g")

    (scratch / "way in").symlink_to(alice.path)
    rtnfs("acl", "set", "way in", cwd=scratch)
    assert len(alice.rules()) == 1


def test_another_local_user_cannot_borrow_a_mount(volume, mount, scratch):
    shared = mount(volume, options="allow_other")
    (shared / "file").touch()
    stranger = [
        "setpriv",
        "--reuid=61001",
        "--regid=61001",
        "--clear-groups",
        shutil.copy(RTNFS, scratch),
    ]
    for command in (["acl", "set", shared / "file"], ["group", "create", shared, "borrowed"]):
        result = run(*stranger, *command, code=7)
        assert "was mounted by user 0" in result.stderr


def test_times_and_explanations(team):
    alice, bob, _ = team.file(mode=0o644)
    for block, until in enumerate(
        ("2099-06-01T12:00Z", "2099-06-01 14:30:00+02:30", "@4083998400")
    ):
        alice.acl("grant", "bob", "--until", until, blocks=f"{block}-{block}")
    (rule,) = alice.rules()
    assert rule["acl"][0]["until"] == "2099-06-01T12:00:00Z"

    alice.acl("set", "carol:write", blocks="3-4")
    explained = json.loads(bob.acl("explain", "bob", "--json", blocks="2-5"))
    assert [(r["first"], r["last"], r["right"], r["reason"]) for r in explained["ranges"]] == [
        (2, 2, "read", "entry"),
        (3, 4, "none", "no entry"),
        (5, 5, "read", "mode"),
    ]
    assert "with no live entry in the rule for blocks 3-4 (carol@" in bob.acl("explain", "bob")
    assert "can still read block 5" in refusal("acl", "revoke", alice.path, "bob")
