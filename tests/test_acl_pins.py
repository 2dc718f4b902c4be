"""A seal comes off only by its owner's word: the ledger's pins, and the guard."""

import hashlib
import json
import os

import pytest

from support import keys
from support.acl import BLOCK, Person, pattern, succeeds
from support.batches import Batch
from support.commands import run
from support.disk import fill
from support.forgery import Forgery, declare
from support.slots import KeyedTeam, Slots
from support.stored import (
    DECLARATION_TAG,
    HAS_SEALED_RANGES,
    HEADER_XATTR,
    RANGE_TAG,
    Declaration,
    RangeKey,
    seal_owner,
)
from support.transactions import stored_state
from support.wire import Status

pytest_plugins = ["support.transaction_fixtures"]

ALARM = "a sealed range was removed or changed, and not by its owner"
SECRET = b"s" * BLOCK
NOBODY = bytes(8)


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def keys_of(team, user):
    record = (team.volume.stored / "rtnfs.volume").read_bytes()
    return keys.unlock(record, team.slots.identities[user].read_text())


def owner(team, user):
    return seal_owner(team.volume.server.users[user].principal)


def only(tag, extensions):
    return [each for each in extensions if each[0] == tag]


def without(tag, extensions):
    return [each for each in extensions if each[0] != tag]


def plant(team, extensions):
    Forgery(team.stored(), None).set_extensions(extensions).plant()


def assert_refused(team, person, block=10):
    stored = team.stored()
    before = stored.body.read_bytes(), stored.header
    for action, *arguments in [(person.write, block, SECRET), (person.read, block)]:
        with pytest.raises(OSError, match="Input/output"):
            action(*arguments)
    assert (stored.body.read_bytes(), os.getxattr(stored.body, HEADER_XATTR)) == before
    assert ALARM in person.mount.log()


def ledger_accept(team, person, user):
    """Give the kinds of difference that it took."""
    person.mount.unmount()
    arguments = [team.volume.share, *team.slots.access(user), "--yes", "--json"]
    found = json.loads(person.mount.rtnfs("ledger", "accept", *arguments).stdout)
    person.mount.start()
    return [each["kind"] for each in found["differences"]]


def sealed_file(team, spilled=False):
    """Blocks 10-20 are sealed to alice and bob, and were to carol. All three have seen that."""
    people = alice, *_ = team.file(blocks=30, mode=0o666)
    if spilled:
        os.setxattr(alice.path, "user.long", bytes(5000))
    alice.acl("set", "--sealed", "bob:write", "carol:write", blocks="10-20")
    older = team.stored().extensions()
    alice.acl("revoke", "carol", blocks="10-20")
    assert [who.rights(9, 10) for who in people] == ["ww", "ww", "w-"]
    return *people, older


def forgeries(team, older):
    """Each list of extensions that carol might put in place of the true one."""
    stored, carol = team.stored(), keys_of(team, "carol")
    true = stored.extensions()
    rest, ((_, key),) = without(RANGE_TAG, true), only(RANGE_TAG, true)
    bare = without(DECLARATION_TAG, rest)
    alice, author = owner(team, "alice"), RangeKey(stored.id, key).author
    (_, declaration), mine = *only(DECLARATION_TAG, true), owner(team, "carol")
    taking = [(10, 21, Declaration(declaration).mark[1], NOBODY)]
    unattested = declare(stored, carol, alice, 9, author=author)[1][:56] + bytes(4)
    return {
        "stripped": bare,
        "the key alone dropped": rest,
        "the declaration alone dropped": without(DECLARATION_TAG, true),
        "narrowed": [*rest, (RANGE_TAG, (11).to_bytes(8) + key[8:])],
        "called former": [*rest, (RANGE_TAG, key[:17] + b"\3" + key[18:])],
        "called unsealing": [*rest, (RANGE_TAG, key[:16] + b"\0\2" + key[18:])],
        "an older key": [*rest, *only(RANGE_TAG, older)],
        "an older key beside it": [*true, *only(RANGE_TAG, older)],
        "an older key and declaration": older,
        "declared by another": [*bare, declare(stored, carol, alice, 9)],
        "declared in her name": [*bare, declare(stored, carol, alice, 9, author=author)],
        "declared to nobody": [*bare, (DECLARATION_TAG, unattested)],
        "taken with no offer": [*rest, declare(stored, carol, mine, 1, taken=taking)],
    }


@pytest.mark.alarms
@pytest.mark.parametrize("spilled", [False, True], ids=["in the header", "in the spill"])
def test_nobody_else_changes_a_seal_unnoticed(team, spilled):
    alice, bob, carol, older = sealed_file(team, spilled)
    true = team.stored().extensions()
    for name, extensions in forgeries(team, older).items():
        print(name)
        plant(team, extensions)
        for person in (alice, bob):
            assert_refused(team, person)
        assert_refused(team, carol, 9)  # who cannot open the range
    bob.mount.remount()
    assert_refused(team, bob)
    plant(team, true)
    assert [who.rights(9, 10) for who in (alice, bob, carol)] == ["ww", "ww", "w-"]


@pytest.mark.alarms
def test_a_header_cannot_hide_the_keys_in_its_spill(team):
    _, bob, _, _ = sealed_file(team, spilled=True)
    forged = Forgery(team.stored(), None)
    forged.change(features=forged.features & ~HAS_SEALED_RANGES).plant()
    with pytest.raises(OSError, match="Input/output"):
        bob.write(10, SECRET)
    assert ALARM in bob.mount.log()


@pytest.mark.alarms
def test_a_new_file_is_not_saved_unsealed_over_a_stripped_one(team):
    alice, *_ = sealed_file(team, spilled=True)
    plant(team, without(RANGE_TAG, team.stored().extensions()))
    (alice.folder / "new").write_bytes(SECRET * 30)
    with pytest.raises(OSError, match="Input/output"):
        (alice.folder / "new").rename(alice.path)


@pytest.mark.parametrize("spilled", [False, True], ids=["in the header", "in the spill"])
def test_owners_changes_raise_no_alarm_on_a_machine_that_was_away(team, spilled):
    alice, bob, carol, _ = sealed_file(team, spilled)
    away = [Person(team.mount(user), team.folder, "file") for user in ("alice", "bob", "carol")]
    for person in away:
        assert person.rights(0) == "w"
        person.mount.unmount()
    alice.acl("revoke", "bob", blocks="10-12")
    alice.acl("give", "bob", blocks="15-20")
    bob.acl("accept", blocks="15-18")
    bob.acl("give", "carol", blocks="15-16")
    team.slots.rotate()
    carol.acl("accept")
    carol.acl("clear", blocks="15-16")
    away[0].mount.start()
    assert away[0].rights(10, 15, 19) == "www"
    alice.acl("give", "alice", blocks="19-20")
    alice.acl("clear", blocks="10-14")
    alice.acl("clear", blocks="19-20")
    away[1].mount.start()
    assert away[1].rights(10, 15, 17) == "www"
    bob.acl("clear", blocks="17-18")
    assert not team.stored().range_keys
    away[2].mount.start()
    assert [person.rights(10, 15, 17) for person in away] == ["www"] * 3


def test_a_range_goes_back_and_forth_between_two_owners(team):
    alice, bob, carol = team.file(blocks=4, mode=0o666)
    alice.acl("set", "--sealed", "alice:write", "bob:write", blocks="1-2")
    for _ in range(2):
        for giver, heir, name in ((alice, bob, "bob"), (bob, alice, "alice")):
            giver.acl("give", name, blocks="1-2")
            assert carol.rights(0, 1) == "w-"
            heir.acl("accept")
            assert giver.rights(1) == "w"


@pytest.mark.alarms
def test_an_offer_is_taken_only_by_its_heir_and_stays_sealed(team):
    alice, bob, carol, _ = sealed_file(team)
    alice.acl("give", "bob", blocks="10-20")
    assert carol.rights(9) == "w"
    stored = team.stored()
    offered = stored.extensions()
    taking = [(10, 21, stored.seal_marks[owner(team, "alice")][1], NOBODY)]
    taken = declare(stored, keys_of(team, "carol"), owner(team, "bob"), 1, taken=taking)
    plant(team, [*without(RANGE_TAG, offered), taken])
    assert_refused(team, alice)

    plant(team, offered)
    bob.acl("accept")
    alice.acl("set", "--sealed", blocks="0-0")  # in a declaration that leaves 10-20 out
    true = team.stored().extensions()
    hers = owner(team, "alice"), bytes(8)  # how her declaration and her key start
    plant(team, [each for each in true if each[1].startswith(hers)])
    assert_refused(team, carol, 9)


def test_the_format_page_is_enough_to_write_a_declaration(team):
    alice, bob, _ = team.file(blocks=4, mode=0o666)
    alice.acl("set", "--sealed", "bob:write", blocks="1-2")
    assert bob.rights(1) == "w"
    stored = team.stored()
    (key,), ((_, value),) = stored.range_keys, only(DECLARATION_TAG, stored.extensions())
    assert Declaration(value).held == [(1, 3, keys.sha256(key.statement)[:16], NOBODY)]
    plant(team, [declare(stored, stored.keys, owner(team, "alice"), 2)])
    bob.write(1, SECRET)
    assert team.stored().block(1) == SECRET


@pytest.mark.alarms
def test_only_a_machines_own_acceptance_gives_up_its_pins(team):
    alice, bob, _ = team.file(blocks=30, mode=0o666)
    unsealed = team.stored()
    body = unsealed.body.read_bytes()
    alice.acl("set", "--sealed", "bob:write", blocks="10-20")
    assert bob.rights(10) == "w"
    for each in team.mounts:
        each.unmount()
    unsealed.body.write_bytes(body)
    os.setxattr(unsealed.body, HEADER_XATTR, unsealed.header)
    alice.mount.start()
    assert ledger_accept(team, alice, "alice") == ["went-back"]  # and she is the admin
    assert alice.rights(10) == "w"
    bob.mount.start()
    assert_refused(team, bob)
    assert ledger_accept(team, bob, "bob") == ["seal-changed"]
    assert bob.rights(10) == "w"


@pytest.mark.alarms
def test_a_pin_that_cannot_be_written_holds_and_is_written_later(
    team, mount_share, new_folder, cleanup
):
    alice, _, _ = team.file(blocks=30, mode=0o666)
    state = new_folder("state")
    run("mount", "-t", "tmpfs", "-o", "size=4M", "state", state)
    cleanup.callback(run, "umount", state)
    mounted = mount_share(team.volume.share, team.slots.access("bob"), "actimeo=0", state=state)
    bob = Person(mounted, team.folder, "file")
    (journal,) = state.rglob("ledger.db-journal")
    os.truncate(journal, 0)
    fill(state / "ballast")
    alice.acl("set", "--sealed", "bob:write", blocks="10-20")
    assert bob.read(10) == pattern(10)
    assert "No space left" in mounted.log()
    plant(team, [])
    assert_refused(team, bob)
    (state / "ballast").unlink()
    mounted.remount()
    assert_refused(team, bob)


def test_a_slot_that_is_too_new_to_check_a_change_reads_but_does_not_write(team, mount_share):
    alice, bob, _, _ = sealed_file(team)
    bob.mount.unmount()
    alice.acl("clear", blocks="10-20")
    team.slots.key("remove", "bob")
    team.slots.add("bob")
    access = team.volume.share, team.slots.access("bob"), "actimeo=0"
    bob = Person(mount_share(*access, state=bob.mount.state), team.folder, "file")
    assert bob.read(10) == pattern(10)
    assert not succeeds(bob.write, 10)
    assert "had no key to check" in bob.mount.log()
    assert ledger_accept(team, bob, "bob") == ["seal-changed"]
    assert bob.rights(10) == "w"


def test_the_guard_lets_each_change_only_their_own_mark(team, bob):
    raw, (alice, person, _) = bob, team.file(blocks=30, mode=0o666)
    alice.acl("set", "--sealed", "bob:write", blocks="10-20")
    handle = raw.node(team.stored().path).body
    hers, his, other = (owner(team, user) for user in ("alice", "bob", "carol"))
    true, junk = team.stored().seal_marks, (9, bytes(16))

    def assert_denied(**change):
        before = stored_state(team.stored().path.parent)
        assert raw.status(*Forgery(team.stored(), handle).change(**change).ops()) == Status.ACCESS
        assert stored_state(team.stored().path.parent) == before

    raw.run(*Forgery(team.stored(), handle).put(0, pattern(0)).ops())
    assert_denied(features=team.stored().features & ~HAS_SEALED_RANGES)
    for marks in ({}, {hers: junk}, {**true, his: junk}):
        assert_denied(seal_marks=marks)

    alice.acl("give", "bob", blocks="25-29")
    person.acl("accept")
    person.acl("set", "--sealed", blocks="25-29")
    true = team.stored().seal_marks
    for marks in ({his: junk}, {hers: true[hers]}):
        assert_denied(seal_marks=marks)
    for change in ({hers: junk}, {other: junk}, {his: (1, bytes(16))}):
        assert_denied(seal_marks=true | change)

    person.acl("clear", blocks="25-29")
    person.acl("give", "alice", blocks="25-29")
    alice.acl("accept")
    alice.acl("clear")
    assert alice.rules() == []
    assert_denied(seal_marks={})
    raw.run(
        *Forgery(team.stored(), handle)
        .change(seal_marks=team.stored().seal_marks | {his: junk})
        .ops()
    )


def test_a_batch_changes_no_mark(team, bob):
    alice, _, _ = team.file(blocks=4, mode=0o666)
    alice.acl("set", "--sealed")
    alice.acl("clear")
    alice.folder.chmod(0o777)
    stored = team.stored()
    for each in team.mounts:
        each.unmount()

    def batch_ops(marks):
        batch, handle = Batch(bob, bob.node(stored.path.parent)), bob.node(stored.path).body
        batch.objects.clear()  # the folder, which stays as it is
        header = Forgery(stored, handle).change(seal_marks=marks)._header(b"".join(stored.top))
        batch._add(False, handle, bytes(8) + hashlib.sha256(stored.header).digest(), header, "")
        return batch.ops()

    assert bob.status(*batch_ops({})) == Status.ACCESS
    bob.run(*batch_ops(stored.seal_marks))


def test_a_slot_that_was_away_while_a_seal_changed_raises_no_alarm(team):
    alice, _, carol, _ = sealed_file(team)
    carol.mount.unmount()
    recipient = run("age-keygen", "-y", team.slots.identities["carol"]).stdout.strip()
    team.slots.key("remove", "carol")
    alice.acl("revoke", "bob", blocks="10-12")
    team.slots.key("add", "carol", "--recipient", recipient)
    carol.mount.start()
    assert carol.read(0) == pattern(0)
    assert carol.mount.status()["health"] == "ok"
