"""Sealed ranges: block ACLs that hold against someone who has the server's disk."""

import ctypes
import os

import pytest

from support.acl import BLOCK, DENIED, USERS, Person, pattern, succeeds
from support.commands import rtnfs
from support.forgery import Forgery
from support.metrics import of_mount
from support.slots import KeyedTeam, Slots, kill_halfway
from support.stored import HAS_SEALED_RANGES, RANGE_TAG, place

pytest_plugins = ["support.acl_fixtures"]

PUNCH_HOLE = 3
FORMER = 3


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def span(first, last):
    return list(range(first, last + 1))


def sealed(person):
    """Give each range's blocks, owner and readers, without realms."""
    return [
        (each["first"], each["last"], *(n.split("@")[0] for n in [each["owner"], *each["readers"]]))
        for each in person.show()["sealed"]
    ]


def test_only_its_owner_and_readers_decrypt_a_range_through_every_change(team, scratch):
    alice, bob, carol = team.file(mode=0o666)
    assert team.missed("carol") == []
    alice.write(10)
    unsealed = team.stored().stored(place(0, 10))
    assert team.slots.is_logged(unsealed)
    alice.acl("set", "--sealed", "bob:write", blocks="10-20")
    assert not team.slots.is_logged(unsealed)
    assert [team.missed(user) for user in USERS] == [[], [], span(10, 20)]
    assert [who.rights(9, 10, 20, 21) for who in (bob, carol)] == ["wwww", "w--w"]
    assert team.missed("carol") == span(10, 20)
    assert carol.acl("show").splitlines()[-1].endswith("; closed to you")

    outsider = team.slots.access("carol")
    verified = rtnfs("verify", team.volume.share, *outsider, code=DENIED).stdout
    assert f"/file: bytes {10 * BLOCK}-{21 * BLOCK - 1}\n" in verified
    decrypted = rtnfs("decrypt", team.volume.stored, scratch / "copy", *outsider[2:], code=DENIED)
    assert "10-20" in decrypted.stdout + decrypted.stderr

    alice.acl("grant", "carol", blocks="18-25")
    assert sealed(alice) == [(10, 17, "alice", "bob"), (18, 20, "alice", "bob", "carol")]
    assert (team.missed("carol"), carol.rights(17, 18, 25)) == (span(10, 17), "-rr")
    alice.acl("revoke", "bob", blocks="10-12")
    alice.acl("grant", "carol", blocks="10-12")
    assert (team.missed("bob"), team.missed("carol")) == (span(10, 12), span(13, 17))

    entries = dict(team.stored().leaves())
    alice.acl("revoke", "bob:write", blocks="18-20")
    alice.acl("grant", "bob", blocks="10-12")
    assert (dict(team.stored().leaves()), team.missed("bob")) == (entries, [])

    alice.acl("set", blocks="5-20")
    assert sealed(bob) == [(10, 20, "alice")]
    assert team.missed("bob") == team.missed("carol") == span(10, 20)

    alice.acl("give", "carol", blocks="15-30")
    carol.acl("accept")
    assert sealed(bob) == [(10, 14, "alice"), (15, 20, "carol")]
    assert (team.missed("alice"), team.missed("carol")) == (span(15, 20), span(10, 14))
    assert "sealed by carol" in alice.refused("clear", "--blocks", "10-20")
    carol.acl("clear", blocks="15-30")
    alice.acl("clear", blocks="0-14")
    assert (sealed(bob), team.missed("bob")) == ([], [])
    assert bob.path.read_bytes() == b"".join(map(pattern, range(40)))


def test_whatever_is_written_in_a_range_takes_its_key_or_fails(team, policy):
    alice, bob, carol = team.file(mode=0o666)
    os.setxattr(alice.path, "user.long", bytes(5000))  # which sends the keys to the spill
    with bob.path.open("r+b", buffering=0) as held:  # from before there was a seal
        alice.acl("set", "--sealed", "bob:write", blocks="10-20")
        alice.acl("set", "--sealed", "bob:write", blocks="50-59")
        os.pwrite(held.fileno(), b"b" * 3 * BLOCK, 8 * BLOCK + 7)
    contents = bytearray(b"".join(map(pattern, range(40))))
    contents[8 * BLOCK + 7 : 11 * BLOCK + 7] = b"b" * 3 * BLOCK
    with alice.path.open("r+b", buffering=0) as file:
        offsets = ctypes.c_int64(12 * BLOCK + 1), ctypes.c_int64(2 * BLOCK)
        assert ctypes.CDLL(None).fallocate(file.fileno(), PUNCH_HOLE, *offsets) == 0
        contents[12 * BLOCK + 1 : 14 * BLOCK + 1] = bytes(2 * BLOCK)
        file.truncate(16 * BLOCK + 9)
        del contents[16 * BLOCK + 9 :]
    with alice.path.open("ab") as file:
        file.write(b"a" * 50 * BLOCK)
        contents += b"a" * 50 * BLOCK
    assert team.missed("carol") == [10, 11, 12, *span(14, 20), *span(50, 59)]
    team.mounts[1].remount()
    assert bob.path.read_bytes() == contents

    # The policy service lets carol in, as it would if the server's root told it to.
    file = alice.show()["file"]
    policy("alice").must("grant", file=file, blocks=[10, 20], entries=[["carol", "write"]])
    assert not succeeds(carol.read, 10)
    assert of_mount(carol.mount)("mount_denials_total", reason="sealed") >= 1
    assert not succeeds(carol.write, 10)
    assert not succeeds(carol.write, 13, b"x")
    alice.acl("grant", "bob", blocks="10-20")
    assert sealed(alice)[0] == (10, 20, "alice", "bob")
    assert 10 in team.missed("carol")
    assert alice.path.read_bytes() == contents


def test_a_seal_that_cannot_hold_is_refused_and_changes_nothing(team, mount):
    alice, bob, _ = team.file(mode=0o666)
    rtnfs("group", "create", alice.mount, team.folder, "bob")
    group = f"@{team.folder}"
    assert "no group" in alice.refused("set", "--sealed", f"{group}:read", code=2)
    assert "no --until" in alice.refused("set", "--sealed", "bob:read", "--until", "1h", code=2)
    assert "no slot" in alice.refused("set", "--sealed", "nobody:read", code=1)
    assert "not yours" in bob.refused("set", "--sealed")
    borrowed = mount(team.volume, "bob") / team.folder / "file"
    assert "key of your own" in rtnfs("acl", "set", borrowed, "--sealed", code=DENIED).stderr
    assert sealed(alice) == []

    alice.acl("set", "--sealed", blocks="10-20")
    assert "no group" in alice.refused("grant", group, code=2)
    assert "no --until" in alice.refused("grant", "bob", "--until", "1h", code=2)
    alice.acl("grant", group, "--until", "1h", blocks="21-30")
    alice.acl("set", "--sealed")
    assert sealed(bob) == [(0, None, "alice")]


def test_a_range_outlives_changes_to_its_peoples_slots(team, scratch, mount, mount_share):
    alice, bob, carol = team.file(mode=0o666)
    alice.acl("give", "bob", blocks="30-39")
    bob.acl("accept")
    bob.acl("set", "--sealed", "carol:write", blocks="30-39")
    alice.acl("set", "--sealed", "carol:read", blocks="10-20")
    assert (team.missed("bob"), team.missed("carol")) == (span(10, 20), [])

    team.mounts[1].unmount()
    team.slots.key("remove", "bob")
    assert carol.rights(30) == "w"
    assert team.missed("bob") == [*span(10, 20), 30]

    by_passphrase = mount(team.volume, by_passphrase=True)
    own = by_passphrase / team.folder / "file"
    rtnfs("acl", "set", own, "--sealed", "--blocks", "0-4", "carol:read")
    by_passphrase.unmount()
    new = scratch / "new.pass"
    new.touch(0o600)
    new.write_text("a newer passphrase\n")
    rtnfs(
        "key", "passwd", team.volume.share, *team.volume.access(), "--rotate", "--new-passfile", new
    )
    by_passphrase = mount_share(team.volume.share, [*team.volume.access()[:3], new])
    own = by_passphrase / team.folder / "file"
    rtnfs("acl", "revoke", own, "--blocks", "0-20", "carol", code=1)  # 5-9 have no ACL
    assert alice.rights(0, 10) == "ww"
    assert team.missed("carol") == [*span(0, 4), *span(10, 20)]

    alice.acl("grant", "carol", blocks="0-4")
    team.mounts[2].unmount()
    team.slots.key("remove", "carol", "--discard-sealed")
    team.slots.add("carol")
    renewed = Person(team.mount("carol"), team.folder, "file")
    assert renewed.rights(0) == "-"
    assert "blocks 30-39: sealed to others" in rtnfs("rekey", alice.mount, code=DENIED).stdout
    assert renewed.rights(0) == "r"


@pytest.mark.parametrize("hidden", [False, True], ids=["in sight", "hidden from the admin"])
def test_the_only_slot_of_a_range_is_not_removed(team, hidden):
    def removal(name, **options):
        return rtnfs("key", "remove", volume.share, name, *volume.quick_access(), **options).stderr

    volume, (_, bob, _) = team.volume, team.people("own/file")
    bob.path.parent.mkdir(0o700 if hidden else 0o755)
    bob.path.write_bytes(pattern(0))
    bob.path.chmod(0o600)
    bob.acl("set", "--sealed")
    said = removal("bob", code=1)
    assert ("where you cannot look" if hidden else "/own/file") in said
    assert "--discard-sealed" in said
    assert bob.rights(0) == "w"
    removal("carol")
    bob.path.parent.chmod(0o755)
    bob.acl("grant", "alice")
    removal("bob")


def test_nor_is_the_slot_of_someone_who_was_given_a_hidden_file(team):
    volume, (_, bob, carol) = team.volume, team.people("own/file")
    bob.path.parent.mkdir()
    bob.path.parent.chmod(0o777)
    carol.path.write_bytes(pattern(0))
    carol.acl("give", "bob")
    bob.acl("accept")
    bob.acl("set", "--sealed")
    bob.path.parent.chmod(0o700)
    result = rtnfs("key", "remove", volume.share, "bob", *volume.quick_access(), code=1)
    assert "where you cannot look" in result.stderr


@pytest.mark.alarms
def test_sealing_that_is_cut_short_leaves_the_file_readable_and_can_be_finished(
    team, mount, make_proxy
):
    alice, bob, _ = team.file(blocks=4000)
    contents = alice.path.read_bytes()
    alice.acl("set", "--sealed", "bob:read", blocks="100-1999")
    stored = team.stored()
    original = stored.stored(place(0, 1500))
    stored.overwrite(place(0, 1500) * BLOCK, bytes(BLOCK))
    alice.acl("revoke", "bob", blocks="100-1999", code=6)
    stored.overwrite(place(0, 1500) * BLOCK, original)
    assert alice.acl("show").endswith("not finished sealing\n")
    alice.write(1501)
    assert {entry[28] >> 6 for _, entry in team.stored().leaves()} == {0, 1, 2}
    team.mounts[0].remount()
    assert alice.path.read_bytes() == contents

    alice.acl("revoke", "bob", blocks="100-1999")
    proxy = make_proxy(team.server)
    doomed = mount(team.volume, via=proxy)
    path = doomed / team.folder / "file"
    kill_halfway(doomed, proxy, stored.body, "acl", "set", path, "--sealed", "bob:read")
    assert path.read_bytes() == contents
    kill_halfway(doomed, proxy, stored.body, "acl", "clear", path)
    assert path.read_bytes() == contents
    alice.acl("set", "--sealed", "bob:read", blocks="0-99999")
    alice.acl("clear", blocks="100000-549755813887")
    assert [(each["last"], each["state"]) for each in alice.show()["sealed"]] == [(99999, "sealed")]
    assert bob.path.read_bytes() == contents


def forge_keys(team, *values):
    """Replace the file's sealed keys, as a key holder could with the server's help."""
    forged = Forgery(team.stored(), None).set_extensions([(RANGE_TAG, each) for each in values])
    forged.change(features=forged.features | HAS_SEALED_RANGES).plant()


def stored_keys(team):
    return [value for tag, value in team.stored().extensions() if tag == RANGE_TAG]


@pytest.mark.alarms
def test_a_key_holder_with_the_server_cannot_make_themselves_a_reader(team, mount):
    """Not even on a machine that has no pin, and so takes any list of keys."""
    team.file(blocks=4)
    alice = Person(mount(team.volume, options="actimeo=0,noledger"), team.folder, "file")
    alice.acl("set", "--sealed", "carol:read", blocks="1-2")
    (revoked,) = stored_keys(team)
    assert team.missed("carol") == []
    alice.acl("set", "alice:read", blocks="1-2")
    (real,) = stored_keys(team)

    alice.write(1, b"b")  # so that its plaintext has been through her mount
    forge_keys(team)
    with pytest.raises(OSError, match="Input/output"):
        alice.write(1, b"x")

    forge_keys(team, b"carol@".join(real.rsplit(b"alice@", 1)))
    (shown,) = alice.show()["sealed"]
    assert (shown["readers"][0][:6], shown["key"]) == ("carol@", "forged")
    assert "not its owner's work" in alice.refused("grant", "bob", code=6)
    with pytest.raises(OSError, match="Input/output"):
        alice.write(1)

    forge_keys(team, revoked)
    alice.acl("grant", "bob", blocks="1-1")  # which makes a new key that carol has too
    (newer,) = (value for value in stored_keys(team) if value[:8] == real[:8])
    former = real[:17] + bytes([FORMER]) + real[18:]
    forge_keys(team, former, newer)
    with pytest.raises(OSError, match="Input/output"):
        alice.write(1, b"x")

    forge_keys(team, revoked, former)
    assert alice.read(1) == pattern(1)
    assert "not its owner's work" in alice.refused("grant", "bob", "--blocks", "1-1", code=6)
    with pytest.raises(OSError, match="Input/output"):
        alice.write(1, b"x")
    assert team.missed("carol") == [1, 2]
