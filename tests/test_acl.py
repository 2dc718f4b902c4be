"""The model of docs/reference/acls.md, with three principals on three mounts."""

import errno
import os
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.acl import BLOCK, audit_lines, marks, pattern, succeeds
from support.commands import CHECKOUT, RTNFS, refusal, rtnfs, run
from support.waiting import wait_until

pytest_plugins = ["support.acl_fixtures"]

EDGES = (9, 10, 20, 21)  # of blocks 10-20, and one beyond each


def spans(person):
    return [(rule["first"], rule["last"]) for rule in person.rules()]


def test_an_acl_grants_beyond_the_mode(team):
    alice, bob, carol = team.file(mode=0o600)
    assert bob.rights(*EDGES) == "----"
    alice.acl("set", "bob:write", "carol:read", blocks="10-20")
    assert [who.rights(*EDGES) for who in (bob, carol, alice)] == ["-ww-", "-rr-", "wwww"]


def test_an_acl_denies_what_the_mode_gives_until_it_is_cleared(team):
    alice, bob, carol = team.file(mode=0o666)
    alice.acl("set", "carol:read", blocks="10-20")
    assert [who.rights(*EDGES) for who in (bob, carol, alice)] == ["w--w", "wrrw", "wwww"]
    alice.path.chmod(0o644)
    assert bob.rights(*EDGES) == "r--r"
    mark = alice.mark()
    assert mark in marks(team.server)
    alice.acl("clear", "--bytes", f"{10 * BLOCK}-{21 * BLOCK - 1}")
    assert bob.rights(*EDGES) == "rrrr"
    assert alice.rules() == []
    assert mark not in marks(team.server)


def test_ranges_split_and_merge_whatever_their_size(team):
    alice, bob, _ = team.file()
    alice.acl("grant", "bob:write", blocks="0-99999999999")
    alice.acl("revoke", "bob:write", blocks="10-20")
    assert spans(alice) == [(0, 9), (10, 20), (21, 99999999999)]
    assert bob.rights(*EDGES) == "wrrw"
    alice.acl("revoke", "bob", blocks="10-20")
    assert bob.rights(*EDGES) == "w--w"
    alice.acl("grant", "bob:write", blocks="10-20")
    assert spans(alice) == [(0, 99999999999)]


def test_ownership_moves_in_two_steps_and_only_owners_change_rules(team):
    alice, bob, carol = team.file()
    assert "block 10 is not yours" in bob.refused("grant", "bob", "--blocks", "10-20")
    bob.refused("accept", "--blocks", "10-20")
    alice.acl("give", "bob", blocks="10-20")
    assert bob.rights(*EDGES) == "----"
    bob.refused("set", "--blocks", "10-20")
    carol.refused("accept")
    assert "block 9 has not been given" in bob.refused("accept", "--blocks", "9-20")
    assert "block 21 has not been given" in bob.refused("accept", "--blocks", "10-21")

    bob.acl("accept", blocks="10-20")
    bob.acl("set", "carol:read", blocks="10-20")
    assert [who.rights(*EDGES) for who in (alice, bob, carol)] == ["w--w", "-ww-", "-rr-"]
    for extent in ("9-10", "20-21"):
        alice.refused("clear", "--blocks", extent)
        bob.refused("clear", "--blocks", extent)
    alice.refused("set", "alice:write")
    alice.refused("give", "carol")
    alice.acl("set", blocks="9-9")
    alice.acl("set", blocks="21-21")


def test_an_offer_can_be_withdrawn(team):
    alice, bob, _ = team.file()
    alice.acl("give", "bob")
    alice.acl("give", "alice")
    bob.refused("accept")
    assert alice.rules() == []


def test_groups_are_their_creators_to_manage(team):
    alice, bob, carol = team.file()
    group = f"g{uuid.uuid4().hex}"
    rtnfs("group", "create", bob.mount, group, "carol")
    alice.acl("set", f"@{group}:write", blocks="10-20")
    assert (bob.rights(*EDGES), carol.rights(*EDGES)) == ("----", "-ww-")
    assert "managed by bob@" in refusal("group", "add", alice.mount, group, "alice", code=7)
    refusal("group", "remove", carol.mount, group, "carol", code=7)
    assert "already exists" in refusal("group", "create", carol.mount, group)
    assert "unknown user 'nobody'" in refusal("group", "add", bob.mount, group, "bob", "nobody")
    assert bob.rights(10) == "-"

    rtnfs("group", "add", bob.mount, group, "bob")
    rtnfs("group", "remove", bob.mount, group, "carol")
    assert (bob.rights(*EDGES), carol.rights(*EDGES)) == ("-ww-", "----")
    name = team.server.users["bob"].principal
    assert rtnfs("group", "show", carol.mount, group).stdout == f"manager {name}\nmember  {name}\n"


def whole_file_actions(person):
    spare = person.folder / f"spare-{uuid.uuid4().hex}"
    spare.touch()
    return {
        "truncate": lambda: os.truncate(person.path, 30 * BLOCK),
        "truncating open": lambda: person.path.open("wb").close(),
        "rename": lambda: person.path.rename(person.folder / "other"),
        "replace": lambda: spare.rename(person.path),
        "delete": person.path.unlink,
    }


def test_only_an_owner_of_every_block_changes_the_whole_file(team):
    alice, bob, carol = team.file(mode=0o666)
    alice.acl("give", "bob", blocks="39-39")
    bob.acl("accept")
    for person in (alice, bob, carol):
        allowed = [name for name, act in whole_file_actions(person).items() if succeeds(act)]
        assert not allowed
    assert not succeeds(alice.path.chmod, 0o600)
    assert carol.path.stat().st_mode & 0o777 == 0o666
    assert carol.path.read_bytes() == b"".join(map(pattern, range(40)))

    bob.acl("give", "alice", blocks="39-39")
    alice.acl("accept")
    alice.acl("set", "bob:write")
    assert not any(map(succeeds, whole_file_actions(bob).values()))
    alice.path.chmod(0o600)
    os.truncate(alice.path, 30 * BLOCK)

    alice.acl("give", "bob")
    bob.acl("accept")
    assert not succeeds(alice.path.unlink)
    os.truncate(bob.path, 20 * BLOCK)
    bob.path.rename(bob.folder / "other")
    (bob.folder / "other").unlink()


def test_only_the_files_owner_appends_past_the_last_rule(team):
    alice, bob, _ = team.file(blocks=15, mode=0o666)
    alice.acl("set", "bob:write", blocks="10-20")
    bob.write(15)
    bob.write(20)
    assert not succeeds(bob.write, 21)
    assert alice.path.stat().st_size == 21 * BLOCK
    alice.write(21)
    assert bob.rights(20, 21) == "ww"
    assert alice.rights(0, 14, 15) == "www"


def test_a_rule_without_a_range_covers_what_is_appended(team):
    alice, bob, carol = team.file(blocks=0, mode=0o644)
    alice.acl("set", "bob:write")
    alice.write(0)
    bob.write(1)
    assert (bob.rights(0, 1), carol.rights(0, 1)) == ("ww", "--")


def test_rules_follow_the_object_and_end_with_it(team):
    alice, bob, _ = team.file(mode=0o666)
    alice.acl("set", blocks="10-20")
    mark = alice.mark()
    (alice.folder / "folder").mkdir()
    alice.path.rename(alice.folder / "folder/moved")
    os.link(bob.folder / "folder/moved", bob.folder / "link")
    assert [team.people(name)[1].rights(*EDGES) for name in ("folder/moved", "link")] == [
        "w--w"
    ] * 2

    def swept_twice():
        """Let the guard finish a sweep, which the end of another file's rules shows."""
        other = team.file("other", 1)[0]
        other.acl("set")
        known = other.mark()
        other.path.unlink()
        wait_until(lambda: os.listdir(alice.folder) and known not in marks(team.server))

    (alice.folder / "folder/moved").unlink()
    with (bob.folder / "link").open("r+b", buffering=0) as held:
        (alice.folder / "link").unlink()
        swept_twice()
        assert mark in marks(team.server)
        assert not succeeds(os.pread, held.fileno(), BLOCK, 10 * BLOCK)
        assert not succeeds(os.pwrite, held.fileno(), b"x", 20 * BLOCK)
        assert os.pread(held.fileno(), BLOCK, 21 * BLOCK) == pattern(21)
    wait_until(lambda: os.listdir(alice.folder) and mark not in marks(team.server))
    assert team.file("link", mode=0o666)[1].rights(*EDGES) == "wwww"


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_open_descriptor_loses_its_rights(team, ending):
    alice, bob, _ = team.file(blocks=3000)
    alice.acl("grant", "bob:write", "--until", "1000s")
    with bob.path.open("r+b", buffering=0) as held:
        os.pwrite(held.fileno(), b"early", 0)
        os.fsync(held.fileno())
        if ending == "revoked":
            alice.acl("revoke", "bob")
        else:
            alice.acl("grant", "bob:write", "--until", "3s")
            until = int(time.time()) + 3
            wait_until(lambda: time.time() >= until)
        assert not succeeds(os.pwrite, held.fileno(), bytes(BLOCK), 0)
        assert not succeeds(os.pread, held.fileno(), BLOCK, 2900 * BLOCK)
    assert alice.read(0) == b"early" + pattern(0)[5:]


def test_a_stream_is_written_up_to_the_edge_and_refused_there(team):
    alice, bob, _ = team.file(blocks=5000)
    alice.acl("set", "bob:write", blocks="10-4009")
    data = os.urandom(4000 * BLOCK)
    with bob.path.open("r+b", buffering=0) as file:
        file.seek(10 * BLOCK)
        for at in range(0, len(data), 50 * BLOCK):
            assert file.write(data[at : at + 50 * BLOCK]) == 50 * BLOCK
        assert not succeeds(file.write, b"over the edge")
        os.fsync(file.fileno())
    assert alice.path.read_bytes()[9 * BLOCK : 4011 * BLOCK] == pattern(9) + data + pattern(4010)


def test_a_stream_that_is_revoked_stops_with_an_error(team):
    alice, bob, _ = team.file(blocks=3)
    alice.acl("set", "bob:write")
    with bob.path.open("r+b", buffering=0) as file, ThreadPoolExecutor(1) as pool:

        def stream():
            while succeeds(file.write, b"s" * 2**17):
                assert file.tell() < 2**32

        streaming = pool.submit(stream)
        wait_until(lambda: file.tell() > 2**23)
        alice.acl("revoke", "bob")
        streaming.result()
        succeeds(os.fsync, file.fileno())
    assert alice.path.read_bytes().strip(b"s") == b""


def test_a_grantee_writes_through_every_change_of_the_tree(team):
    """The guard compares trees here, and must accept all that an honest client sends."""
    alice, bob, _ = team.file(blocks=3)
    os.setxattr(alice.path, "user.spilled", bytes(9000))
    alice.acl("set", "bob:write", blocks="1-99999999")
    with bob.path.open("r+b", buffering=0) as file:
        for block in (1, 15, 16, 127, 128, 2047, 2048, 40_000_000):
            os.pwrite(file.fileno(), pattern(block), block * BLOCK)
        os.pwrite(file.fileno(), os.urandom(6 << 20), 3000 * BLOCK + 7)
        os.posix_fallocate(file.fileno(), 200 * BLOCK, 300 * BLOCK)
    run("fallocate", "--punch-hole", "-o", 17 * BLOCK + 5, "-l", 5000 * BLOCK, bob.path)
    assert run("fallocate", "--punch-hole", "-l", 2 * BLOCK, bob.path, code=None).returncode
    assert alice.rights(0, 1, 15, 16, 40_000_000) == "wwwww"
    assert alice.read(2048) == alice.read(4000) == bytes(BLOCK)
    assert os.getxattr(alice.path, "user.spilled") == bytes(9000)


def test_grantees_write_side_by_side(team):
    alice, bob, carol = team.file(blocks=120)
    alice.acl("set", "bob:write", blocks="0-59")
    alice.acl("set", "carol:write", blocks="60-119")

    def fill(person, blocks):
        with person.path.open("r+b", buffering=0) as file:
            for block in blocks:
                os.pwrite(file.fileno(), pattern(-block), block * BLOCK)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, (bob, carol), (range(60), range(60, 120))))
    assert alice.path.read_bytes() == b"".join(pattern(-block) for block in range(120))


def test_access_succeeds_if_any_block_would(team):
    alice, bob, carol = team.file(mode=0o644)
    alice.acl("set", "bob:read")
    assert succeeds(lambda: bob.path.open("rb").close())
    assert not succeeds(lambda: bob.path.open("r+b").close())
    with pytest.raises(OSError, match=os.strerror(errno.EACCES)):
        carol.path.open("rb")


def test_changes_and_denials_are_audited(team):
    alice, bob, _ = team.file()
    file = alice.show()["file"]
    alice.acl("set", "bob:read", blocks="10-20")
    bob.refused("clear")
    assert bob.rights(20, 21) == "r-"

    def events():
        return {
            (line["event"], line["who"].split("@")[0], line["action"])
            for line in audit_lines(team.server)
            if line.get("request", line).get("file") == file
        }

    expected = {
        ("change", "alice", "set"),
        *(("denial", "bob", a) for a in ("clear", "read", "open")),
    }
    wait_until(lambda: events() >= expected)
    assert events() == expected


def test_the_manuals_example(team):
    """Each `NAME$` line runs in that person's mount, and must print the lines below it."""
    manual = (CHECKOUT / "docs/guide/acls.md").read_text()
    example = re.search(r"```console\n(.*?)```", manual, re.DOTALL)[1]
    steps = re.findall(r"(?m)^(\w+)\$ (.*)\n((?:(?!\w+\$ ).*\n)*)", example)
    mounts = dict(zip(("alice", "bob", "carol"), team.mounts, strict=True))
    realm = team.server.users["alice"].principal.split("@")[1]
    env = {"PATH": f"{RTNFS.parent}:{os.environ['PATH']}", "LC_ALL": "C"}
    assert len(steps) > 10
    for user, command, expected in steps:
        result = run("sh", "-c", f"{{ {command}; }} 2>&1", cwd=mounts[user], env=env, code=None)
        assert result.stdout.replace(realm, "LAB") == expected, command
        assert result.returncode == 0 or expected, command
