"""Invitations, saved shares, guests, and keys that their holders replace."""

import json
import os
import re
import shutil
import textwrap
from dataclasses import replace
from pathlib import Path

from support import keys
from support.acl import DENIED, pattern
from support.bag import Bag
from support.commands import refusal, rtnfs
from support.team import Person, await_stop
from support.trees import error_of
from support.waiting import wait_until

pytest_plugins = ["support.team_fixtures"]


def shares():
    return Path(os.environ["XDG_CONFIG_HOME"], "rtnfs/shares")


def invite(crew, name, *options, host=None, **more):
    path = crew.folder / f"{name}-{os.urandom(4).hex()}.invitation"
    arguments = [name, "--their-profile", crew.profile(name)[1], "--output", path, *options]
    rtnfs("invite", crew.share, *arguments, *(host or crew.admin).access, **more)
    return path


def join(crew, path, name):
    """Save the share under the user's name, and give them as a Person."""
    rtnfs("join", path, "--name", name)
    identity = shares() / name / "identity"
    return Person(name, identity, [*crew.profile(name), "--identity", identity])


def refused_join(crew, path, *options, code=DENIED):
    before = crew.stored(), sorted(shares().glob("*"))
    line = refusal("join", path, "--name", "again", *options, code=code)
    assert (crew.stored(), sorted(shares().glob("*"))) == before
    return line


def letters_of(path):
    return "".join(path.read_text().split("-----")[2].split())


def test_a_copy_of_a_used_invitation_opens_nothing_new(crew, mount_share, mount_person):
    path = invite(crew, "bob")
    assert (path.stat().st_mode & 0o777, crew.slot("bob")["kind"]) == (0o600, "invitation")
    thief = Bag(known=[keys.Invitation(path.read_text()).key])
    thief.harvest(crew.volume.stored)
    bob = join(crew, path, "bob")
    assert "already been used" in refused_join(crew, path)
    his = mount_share("bob", [])
    (his / "early").write_text("before an admin has mounted")
    assert (his.status()["role"], his.status()["key_awaits_admin"]) == ("editor", True)
    thief.harvest(crew.volume.stored)

    hers = mount_person(crew.admin)
    (hers / "hers").write_text("since the admin has mounted")
    (his / "his").write_text("since the admin has mounted")
    loot = thief.loot(crew.volume.stored)
    assert (b"before an admin" in loot, b"since the admin" in loot) == (True, False)
    assert his.status()["key_awaits_admin"] is False
    assert crew.keys_of(bob).slot.role == "editor"
    assert "already been used" in refused_join(crew, path)


def test_an_invitation_survives_mail_and_nothing_else(crew, scratch):
    path = invite(crew, "bob", "--role", "reader")
    text, letters, copy = path.read_text(), letters_of(path), scratch / "copy"
    altered = text.replace(letters[70:80], letters[70:79] + "AB"[letters[79] == "A"])
    for saved, words in [
        (altered, "altered"),
        (text[: len(text) // 2], "cut short"),
        ("", "not an invitation"),
        (text + " " * 200_000, "not an invitation"),
    ]:
        copy.write_text(saved)
        line = refused_join(crew, copy, code=2)
        assert words in line and letters[-60:-40] not in line
    assert "is for bob@" in refused_join(crew, path, *crew.profile("carol"))

    # Each is refused only for its name, once it has been read and checked against the server.
    (shares() / "again").mkdir(parents=True)
    quoted = "".join(f"> {line}\n" for line in textwrap.wrap(text, 37))
    for saved in [
        text.replace("\n", "\r\n").encode(),
        f"\ufeffHello,\n\n{text}\n-- \nAlice".encode(),
        text.replace("\n", " ").encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
    ]:
        copy.write_bytes(saved)
        assert "already saved" in refused_join(crew, copy, code=1)
    copy.write_text(quoted)
    assert crew.keys_of(join(crew, copy, "bob")).slot.role == "reader"


def test_an_invitation_lapses_or_is_withdrawn(crew):
    brief, withdrawn = invite(crew, "bob", "--until", "4s"), invite(crew, "carol")
    parsed = keys.Invitation(withdrawn.read_text())
    assert 0 <= parsed.lapses - crew.keys_of(crew.admin).record.slots[-1].created - 7 * 86400 <= 1
    crew.key(crew.admin, "remove", "carol")
    assert "withdrawn" in refused_join(crew, withdrawn)
    wait_until(lambda: "bob" not in crew.names())
    assert "lapsed" in refused_join(crew, brief)

    before = crew.stored()
    start = ["invite", crew.share, "bob", *crew.admin.access, "--output"]
    assert "already exists" in refusal(*start, brief)
    assert "unknown role" in refusal(*start, crew.folder / "new", "--role", "boss", code=2)
    wrong = "--their-profile", crew.profile("carol")[1]
    assert "is the profile of carol" in refusal(*start, crew.folder / "new", *wrong, code=2)
    assert (crew.stored(), (crew.folder / "new").exists()) == (before, False)


def test_a_saved_share_or_a_path_stands_for_the_address(crew, mount_share, scratch, server):
    rtnfs("share", "add", crew.share, "work", *crew.admin.access)
    assert "already saved" in refusal("share", "add", crew.share, "work", *crew.admin.access)
    identity = crew.stranger("own", "alice").secret
    other = f"{crew.share}-other"
    rtnfs("init", other, "--name", "other", *crew.profile("alice"), "--identity", identity)
    listed = json.loads(rtnfs("share", "list", "--json").stdout)["shares"]
    assert {each["name"]: each["address"] for each in listed} == {
        "work": crew.share,
        "other": other,
    }
    assert not any(path.stat().st_mode & 0o077 for path in (shares() / "work").iterdir())

    mounted = mount_share("work", [])
    (mounted / "folder").mkdir()
    for share in ("work", mounted, mounted / "folder"):
        assert crew.id in rtnfs("key", "list", share).stdout
    assert crew.id in rtnfs("key", "list", ".", cwd=mounted / "folder").stdout
    for command in (["verify"], ["doctor"], ["spool", "list"]):
        rtnfs(*command, "other")
    rtnfs("ledger", "export", "other", scratch / "ledger")
    for share in ("wrok", mounted / "absent", scratch):
        assert "is not a share" in refusal("key", "list", share, code=2)

    description = shares() / "other/share.json"
    text = description.read_text()
    description.write_bytes(f"\ufeff{text}  \n".replace("\n", "\r\n").encode())
    rtnfs("key", "list", "other")
    description.write_text(text[:-9])
    assert "share.json" in refusal("key", "list", "other", code=2)
    shutil.rmtree(server.export / f"{crew.volume.name}-other")


def test_a_guest_has_no_more_than_their_host_and_goes_with_them(crew, mount_person):
    bob = crew.add("bob", "--role", "contributor", "--until", "2h", "--may-invite")
    carol = crew.stranger("carol")
    adding = "add", "carol", "--recipient", carol.public_key
    for options, words in [
        (("--role", "member"), "more rights than their host"),
        (("--role", "mirror"), "more rights than their host"),
        (("--until", "3h"), "longer than their host"),
        (("--until", "never"), "longer than their host"),
        (("--admin",), "cannot be an admin"),
    ]:
        assert words in crew.refusal(bob, *adding, *options, code=DENIED)
    twin = "add", "alice-2", "--user", "alice", "--recipient", carol.public_key
    assert "a guest can have no other" in crew.refusal(bob, *twin, code=DENIED)
    as_alice = replace(bob, access=[*crew.profile("alice"), *bob.access[2:]])
    assert "own user" in crew.refusal(as_alice, *adding, code=DENIED)

    serial = keys.Record(crew.stored()).serial
    guest = join(crew, invite(crew, "carol", host=bob), "carol")
    assert keys.Record(crew.stored()).serial == serial + 2
    theirs = mount_person(replace(guest, access=[*guest.access, "--volume-id", crew.id]))
    assert theirs.status()["role"] == "contributor"
    assert "not an admin" in crew.refusal(guest, "add", "dave", *adding[2:], code=DENIED)
    crew.key(crew.admin, "role", "bob", "reader", "--until", "1h")
    slots = [crew.slot(name) for name in ("bob", "carol")]
    assert [(slot["role"], slot["until"]) for slot in slots] == [("reader", slots[0]["until"])] * 2

    bag = Bag(identities=[guest.secret])
    bag.harvest(crew.volume.stored)
    crew.key(crew.admin, "remove", "bob")
    assert "no key slot" in crew.refusal(guest, "list", code=DENIED)
    await_stop(theirs)
    (mount_person(crew.admin) / "later").write_text("once both have gone")
    assert b"once both have gone" not in bag.loot(crew.volume.stored)
    assert crew.names() == {"alice", "@recovery"}


def test_a_guest_gets_no_sealed_range_until_an_admin_vouches(crew, mount_person):
    bob, carol = crew.add("bob", "--role", "editor", "--may-invite"), crew.stranger("carol")
    crew.key(bob, "add", "carol", "--recipient", carol.public_key)
    his, theirs = mount_person(bob), mount_person(carol)
    (his / "file").write_bytes(pattern(0))
    assert "carol" in refusal("acl", "set", his / "file", "carol:read", "--sealed")
    crew.key(crew.admin, "role", "carol", "reader")
    rtnfs("acl", "set", his / "file", "carol:read", "--sealed")
    assert (theirs / "file").read_bytes() == pattern(0)
    assert "is shut out" in crew.key(bob, "remove", "carol").stdout
    await_stop(theirs)


def test_whoever_chose_a_first_passphrase_keeps_no_way_in(crew, mount_person):
    old, new = (
        crew.with_passphrase("bob", text)
        for text in ("bob's first passphrase", "the one that bob chose")
    )
    crew.key(crew.admin, "add", "bob", "--role", "editor", "--new-passfile", old.secret)
    his = mount_person(old)
    (his / "sealed").write_bytes(pattern(1))
    rtnfs("acl", "set", his / "sealed", "--sealed")
    chooser = Bag(passphrases=[old.secret.read_text().strip()])
    chooser.harvest(crew.volume.stored)
    chooser.passphrases.clear()

    assert "waits for an admin" in crew.key(old, "passwd", "--new-passfile", new.secret).stdout
    assert "waits for an admin" in crew.key(new, "list").stdout
    assert re.search("Key awaits admin +yes", his.rtnfs("status", his).stdout)
    hers = mount_person(crew.admin)
    assert (crew.slot("bob")["awaits_admin"], "made_by" in crew.slot("bob")) == (False, False)
    (his / "later").write_text("since the admin has mounted")
    assert b"since the admin" not in chooser.loot(crew.volume.stored)
    assert (his / "sealed").read_bytes() == pattern(1)
    assert error_of((hers / "sealed").read_bytes) == "EACCES"
    assert crew.keys_of(new).record.epoch == 2


def test_nothing_is_sealed_to_a_key_that_is_being_replaced(crew, mount_person):
    old, new = (
        crew.with_passphrase("carol", text) for text in ("carol's first one", "her own one")
    )
    for person in (old, new):
        person.secret.write_text(os.urandom(16).hex())
    crew.key(crew.admin, "add", "carol", "--role", "editor", "--new-passfile", old.secret)
    laptop = crew.add("laptop", user="alice")  # no admin's
    bob = join(crew, invite(crew, "bob"), "bob")
    crew.key(old, "passwd", "--new-passfile", new.secret)
    bob = replace(bob, access=[*bob.access, "--volume-id", crew.id])
    mounts = {person.name: mount_person(person) for person in (bob, new, laptop)}
    sealings = [("bob", []), ("carol", []), ("laptop", ["bob:read"]), ("laptop", ["carol:read"])]
    commands = []
    for number, (name, readers) in enumerate(sealings):
        (mounts[name] / str(number)).write_bytes(pattern(number))
        commands.append(["acl", "set", mounts[name] / str(number), *readers, "--sealed"])
        assert "an admin" in refusal(*commands[-1])
    crew.listing()
    for command in commands:
        rtnfs(*command)
    assert (mounts["bob"] / "2").read_bytes() == pattern(2)


def test_someone_who_has_joined_replaces_their_identity(crew, mount_share, mount_person):
    bob = join(crew, invite(crew, "bob"), "bob")
    crew.listing()
    his = mount_share("bob", [])
    (his / "sealed").write_bytes(pattern(1))
    rtnfs("acl", "set", his / "sealed", "--sealed")
    rtnfs("share", "add", "bob", "second")
    stolen = shutil.copy(bob.secret, crew.folder / "stolen")
    first_key, thief = bob.secret.read_text(), Bag(identities=[stolen])
    thief.harvest(crew.volume.stored)
    for _ in range(2):
        assert "waits for an admin" in rtnfs("key", "passwd", "bob").stdout
    assert bob.secret.read_text().startswith(first_key)  # which may open other volumes
    crew.listing()
    (his / "later").write_text("since the admin has been")
    assert b"since the admin" not in thief.loot(crew.volume.stored)
    assert "no key slot" in refusal("key", "list", "bob", "--identity", stolen, code=3)
    rtnfs("key", "list", "second")
    full = bob.secret.read_text().ljust(8150, "#")
    bob.secret.write_text(full)
    assert "nothing was changed" in refusal("key", "passwd", "bob")
    assert bob.secret.read_text() == full
    rtnfs("lock", his)
    rtnfs("unlock", his)
    assert (his / "sealed").read_bytes() == pattern(1)

    crew.key(crew.admin, "role", "bob", "editor", "--admin")
    newest = crew.folder / "newest"
    assert "already exists" in refusal("key", "passwd", "bob", "--new-identity", bob.secret)
    rtnfs("key", "passwd", "bob", "--new-identity", newest)
    assert "no key slot" in refusal("key", "list", "bob", code=3)
    await_stop(his)
    rtnfs("unlock", his, "--identity", newest)
    assert (his / "sealed").read_bytes() == pattern(1)


def test_a_host_does_not_take_a_guests_hidden_sealed_range_along(crew, mount_person):
    bob, carol = crew.add("bob", "--role", "editor", "--may-invite"), crew.stranger("carol")
    crew.key(bob, "add", "carol", "--recipient", carol.public_key, "--may-invite")
    crew.key(carol, "add", "dave", "--recipient", crew.stranger("dave", "bob").public_key)
    assert "gets no sealed ranges" in crew.key(crew.admin, "role", "dave", "reader").stdout
    assert "You vouch" in crew.key(crew.admin, "role", "carol", "editor").stdout
    theirs = mount_person(carol)
    (theirs / "own").mkdir(0o700)
    (theirs / "own/file").write_bytes(pattern(0))
    rtnfs("acl", "set", theirs / "own/file", "--sealed")
    assert "key slot 'carol'" in crew.refusal(crew.admin, "remove", "bob")
    printed = crew.key(crew.admin, "remove", "bob", "--discard-sealed").stdout
    assert sorted(re.findall("'(.*)' is removed too", printed)) == ["carol", "dave"]


def test_a_former_admin_keeps_no_key_that_they_made(crew):
    bob = crew.add("bob", "--role", "editor", "--admin")
    first = crew.with_passphrase("carol", "a passphrase that bob has chosen")
    crew.key(bob, "add", "carol", "--new-passfile", first.secret)
    rtnfs("invite", crew.share, "dave", "--output", crew.folder / "kept", *bob.access)
    assert "dave" in crew.names()
    crew.key(crew.admin, "role", "bob", "reader")
    assert "dave" not in crew.names()
    assert "chose the first" in crew.refusal(crew.admin, "role", "carol", "member", "--admin")


def test_a_new_slot_does_not_revive_one_that_has_ended(crew):
    lost, second = crew.add("bob"), crew.stranger("bob-2", "bob")
    crew.key(crew.admin, "role", "bob", "member", "--until", "2s")
    wait_until(lambda: crew.listing()["epoch"] == 2)
    adding = "add", "bob-2", "--user", "bob", "--recipient", second.public_key
    assert "has ended" in crew.refusal(crew.admin, *adding, code=2)
    crew.key(crew.admin, *adding, "--until", "never")
    crew.add("bob-3", user="bob")
    crew.key(crew.admin, "role", "bob-2", "editor")
    crew.key(crew.admin, "role", "bob-2", "editor", "--until", "1h")
    assert crew.names(second) >= {"bob", "bob-2"}
    assert "has ended" in crew.refusal(lost, "list", code=DENIED)
