"""Identities, key slots, admins and revocation, through the commands."""

import errno
import os
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from support import keys
from support.bag import Bag
from support.commands import RTNFS, refusal, rtnfs, run
from support.team import Team, await_stop
from support.transactions import stored_state
from support.waiting import wait_until

# A point of low order, with a valid checksum.
ZERO_KEY = "age1qqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqq5cu47z"


@pytest.fixture
def team(volume, new_folder):
    return Team(volume, new_folder("team"))


@pytest.fixture
def mount_as(team, mount_share):
    return lambda person, **more: mount_share(team.share, person.access, **more)


def test_identities_are_those_of_age(scratch):
    ours, theirs = scratch / "ours", scratch / "theirs"
    public_key = rtnfs("identity", "new", ours).stdout
    assert ours.stat().st_mode & 0o777 == 0o600
    assert run("age-keygen", "-y", ours).stdout == public_key
    sealed = run("age", "-a", "-r", public_key.strip(), input="hello").stdout
    assert run("age", "-d", "-i", ours, input=sealed).stdout == "hello"
    text = ours.read_text()
    assert "already exists" in refusal("identity", "new", ours)
    assert ours.read_text() == text

    run("age-keygen", "-o", theirs)
    public_key = run("age-keygen", "-y", theirs).stdout
    text = theirs.read_text()
    secret = text.split()[-1]
    for saved in [
        text.encode(),
        secret.encode(),
        f"\ufeff{secret}\r\n".encode(),
        f"\ufeff{text}\n  # my laptop\n".replace("\n", " \r\n").encode(),
        text.replace("\n", "\r").encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
    ]:
        theirs.write_bytes(saved)
        shown = rtnfs("identity", "show", theirs)
        assert (shown.stdout, shown.stderr) == (public_key, "")
    for saved, words in [
        (text[:-2], "line 3 of .* damaged"),
        (secret[:30] + "QP"[secret[30] == "Q"] + secret[31:], "damaged"),
        (public_key, "is a public key"),
        (sealed, "encrypted"),
        ("# nothing\n", "no private key"),
        ("#" * 9000, "too long"),
    ]:
        theirs.write_text(saved)
        line = refusal("identity", "show", theirs, code=2)
        assert re.search(words, line)
        assert secret[16:30] not in line
    ours.chmod(0o640)
    assert "others can read" in rtnfs("identity", "show", ours).stderr


def test_a_person_joins_by_public_key_and_pins_the_volume(team, mount_as, scratch):
    bob = team.stranger("bob")
    assert "no key slot" in team.refusal(bob, "list", code=7)
    as_alice = replace(bob, access=[*team.profile("alice"), *bob.access[2:]])
    assert bob.public_key in team.refusal(as_alice, "list", code=3)
    assert team.id in team.key(team.admin, "add", "bob", "--recipient", bob.public_key).stdout
    listing = team.listing(bob)
    slot = listing["slots"][-1]
    assert listing["volume_id"] == team.id
    assert abs(datetime.now(UTC) - datetime.fromisoformat(slot.pop("since"))) < timedelta(hours=1)
    assert slot == {
        "name": "bob",
        "principal": team.volume.server.users["bob"].principal,
        "kind": "identity",
        "admin": False,
        "public_key": bob.public_key,
        "role": "member",
        "until": None,
        "ended": False,
        "may_invite": False,
        "host": None,
        "vouched_for": True,
        "awaits_admin": False,
    }
    assert team.keys_of(bob).admin_key is None

    first = mount_as(team.admin)
    (first / "plan").write_text("for the team")
    unpinned = replace(bob, access=bob.access[:-2])
    mounting = ["mount", team.share, scratch, *unpinned.access]
    elsewhere = {"XDG_STATE_HOME": team.folder / "state"}
    assert "needs --volume-id" in refusal(*mounting, code=2, env=elsewhere)
    assert "not the volume" in refusal(*mounting, "--volume-id", "0" * 64, code=6, env=elsewhere)
    assert "not a volume id" in refusal(*mounting, "--volume-id", team.id[1:], code=2)
    second = mount_as(bob)
    second.unmount()
    third = mount_as(unpinned, state=second.state)
    assert (third / "plan").read_text() == "for the team"
    third.unmount()

    # Anyone can make a volume that bob's key opens.
    other = f"{team.share}-other"
    rtnfs("init", other, *unpinned.access)
    record = team.stored()
    first.unmount()
    mounting = ["key", "list", team.share, *unpinned.access]
    shutil.copy(f"{team.volume.stored}-other/rtnfs.volume", team.volume.stored)
    try:
        assert team.id in refusal(*mounting, code=6, env={"XDG_STATE_HOME": second.state})
    finally:
        (team.volume.stored / "rtnfs.volume").write_bytes(record)


def test_bad_input_changes_nothing(team):
    bob, carol = team.add("bob"), team.stranger("carol")
    key, secret = carol.public_key, carol.secret.read_text().split()[-1]
    for name, recipient, code, words in [
        ("carol", key[:-1], 2, "malformed"),
        ("carol", key[:9] + "qp"[key[9] == "q"] + key[10:], 2, "malformed"),
        ("carol", ZERO_KEY, 2, "no private key belongs"),
        ("carol", "ssh-ed25519 AAAA", 2, "not an age public key"),
        ("carol", secret, 2, "is a private key"),
        ("carol", carol.secret.read_text(), 2, "is a private key"),
        (secret, key, 2, "is a private key"),
        ("bob", key, 1, "'bob' already exists"),
        ("carol", bob.public_key, 1, "already has the key slot 'bob'"),
        ("@recovery", key, 2, "not a user name"),
        ("two\nlines", key, 2, "not a user name"),
        ("carol@ELSEWHERE", key, 2, "has a realm"),
        ("c" * 255, key, 2, "too long"),
    ]:
        line = team.refusal(team.admin, "add", name, "--recipient", recipient, code=code)
        assert words in line
        assert secret not in line
    assert "either" in team.refusal(team.admin, "add", "carol", code=2)
    as_passphrase = ["carol", "--new-passfile", carol.secret]
    assert "is a private key" in team.refusal(team.admin, "add", *as_passphrase, code=2)
    assert "no key slot named 'dave'" in team.refusal(team.admin, "remove", "dave")
    assert "no passphrase" in team.refusal(bob, "passwd", code=2)
    for command in [
        ("add", "carol", "--recipient", key),
        ("remove", "alice"),
        ("role", "bob", "editor"),
        ("recovery",),
    ]:
        assert "not an admin" in team.refusal(bob, *command, code=7)
    team.key(team.admin, "add", "carol", "--recipient", f" {key}\r\n")
    assert team.names(carol) == {"alice", "@recovery", "bob", "carol"}


def test_removing_an_admin_replaces_the_admin_key(team):
    bob, carol = team.add("bob", "--admin"), team.add("carol")
    first = team.keys_of(bob).record.admin
    team.key(bob, "remove", "carol")
    assert team.keys_of(bob).record.admin == first
    assert "no key slot" in team.refusal(carol, "list", code=7)
    as_bob = replace(carol, access=[*team.profile("bob"), *carol.access[2:]])
    assert "was removed" in team.refusal(as_bob, "list", code=3)
    assert "belonged to carol" in team.refusal(bob, "add", "dave", "--recipient", carol.public_key)
    team.key(bob, "add", "carol", "--recipient", carol.public_key)

    # The founder's recovery key must go before she does.
    assert "rtnfs key recovery" in team.refusal(bob, "remove", "alice")
    known = Bag(passphrases=[team.volume.recovery_key, team.alice.secret.read_text().strip()])
    known.harvest(team.volume.stored)
    recovery_key = re.search(r"Recovery key: (\S+)", team.key(bob, "recovery").stdout)[1]
    assert "has been replaced" in team.refusal(team.admin, "list", code=3)
    second = team.keys_of(bob).record.admin
    team.key(bob, "remove", "alice")
    assert team.keys_of(bob).record.admin not in (first, second)
    assert "last admin" in team.refusal(bob, "remove", "bob")
    known.harvest(team.volume.stored)
    now = team.keys_of(bob)
    assert [now.epoch_keys[epoch] in known.keys for epoch in (2, 4)] == [True, False]
    assert keys.unlock(team.stored(), recovery_key).admin_key
    team.key(bob, "remove", "@recovery")
    assert "last admin" in team.refusal(bob, "remove", "bob")


def test_admins_who_work_at_once_lose_nothing(team):
    admins = [team.admin, team.add("bob", "--admin")]
    leaving = [team.add(f"old{number}", user="carol") for number in range(2)]
    joining = [team.stranger(f"new{number}", "carol") for number in range(4)]
    commands = [("add", x.name, "--recipient", x.public_key, "--user", "carol") for x in joining]
    commands += [("remove", each.name) for each in leaving]
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda at: team.key(admins[at % 2], *commands[at]), range(len(commands))))
    assert team.names() == {"alice", "@recovery", "bob", *(each.name for each in joining)}
    assert [team.keys_of(each).record.epoch for each in joining] == [3] * 4

    # --extpass runs between fetching the record and storing it, so this one is overtaken.
    late = team.stranger("late", "carol")
    rival = shlex.join(map(str, [RTNFS, "key", "remove", team.share, "bob", *team.admin.access]))
    extpass = f"{rival} >&2 && cat {shlex.quote(str(team.admin.secret))}"
    slow = replace(team.admin, access=[*team.profile("alice"), "--extpass", extpass])
    team.key(slow, "add", "late", "--recipient", late.public_key, "--user", "carol")
    assert team.keys_of(late).record.epoch == 4
    assert "bob" not in team.names(late)


def test_a_change_whose_reply_is_lost_is_made_once(team, make_proxy):
    def lose_first_after_change(data):
        if team.stored() == before or len(proxy.connections) > 1:
            return data
        proxy.cut()
        return b""

    bob = team.stranger("bob")
    for command in [("add", "bob", "--recipient", bob.public_key), ("remove", "bob")]:
        proxy, before = make_proxy(team.volume.server), team.stored()
        proxy.on_received = lose_first_after_change
        team.key(team.admin, *command, "-o", f"port={proxy.port}")
        assert len(proxy.connections) > 1
    assert (team.listing()["serial"], team.names()) == (3, {"alice", "@recovery"})


def test_a_member_may_change_their_passphrase_and_nothing_else(team):
    old, new = (
        team.with_passphrase("bob", text)
        for text in ("bob's first passphrase", "the one that bob chose")
    )
    carol = team.add("carol", "--admin")
    said = team.key(carol, "add", "bob", "--new-passfile", old.secret).stdout
    assert "until they run 'rtnfs key passwd'" in said
    before, record = stored_state(team.volume.stored / "rtnfs.dir"), team.stored()
    as_carol = replace(old, access=[*team.profile("carol"), *old.access[2:]])
    assert "own user" in team.refusal(as_carol, "passwd", "--new-passfile", new.secret, code=7)
    said = team.key(old, "passwd", "--no-rotate", "--new-passfile", new.secret).stdout
    assert "old copy of the volume record still opens" in said
    assert stored_state(team.volume.stored / "rtnfs.dir") == before
    team.refusal(old, "list", code=3)
    listing = team.listing(new)
    assert listing["serial"] == keys.Record(record).serial
    assert listing["slots"][-1]["made_by"] == team.volume.server.users["carol"].principal
    assert "first passphrase of the key slot 'bob'" in team.refusal(team.admin, "remove", "carol")
    team.key(team.admin, "remove", "bob")
    team.key(team.admin, "remove", "carol")


def test_rotating_shuts_out_the_old_passphrase(team, mount_as):
    new, reset = (
        team.with_passphrase("alice", text)
        for text in ("a newer passphrase", "set with the recovery key")
    )
    own, other = mount_as(team.alice), mount_as(team.admin)
    (own / "before").write_text("written before")
    thief = Bag(passphrases=[team.alice.secret.read_text().strip()])
    thief.harvest(team.volume.stored)
    thief.passphrases.clear()
    admin_key = keys.Record(team.stored()).admin

    team.key(team.alice, "passwd", "--no-rotate", "--new-passfile", reset.secret)
    assert keys.Record(team.stored()).admin == admin_key
    team.key(reset, "passwd", "--new-passfile", new.secret)
    assert keys.Record(team.stored()).admin != admin_key
    (other / "after").write_text("written after")
    loot = thief.loot(team.volume.stored)
    assert (b"written before" in loot, b"written after" in loot) == (True, False)
    await_stop(own)
    own.rtnfs("unlock", own, "--passfile", new.secret)
    assert (own / "after").read_text() == "written after"

    assert "sealed ranges" in team.key(team.admin, "passwd", "--new-passfile", reset.secret).stdout
    assert team.listing(reset)["epoch"] == 3
    other.unmount()
    bob = team.add("bob", "--admin")
    assert "sealed ranges of alice" in team.refusal(bob, "recovery")
    team.key(bob, "recovery", "--discard-sealed")


@pytest.mark.tsan
def test_mounts_work_on_while_people_are_removed(team, mount_as):
    def work(folder):
        folder.mkdir()
        rounds = 0
        with open(folder / "log", "ab", buffering=0) as log:
            while not done.is_set():
                log.write(bytes([rounds % 256]) * 70_000)
                (folder / "new").write_text(str(rounds))
                (folder / "new").rename(folder / str(rounds))
                progress[folder] = rounds = rounds + 1
        return rounds

    def await_work():
        since = dict(progress)
        wait_until(
            lambda: any(each.done() for each in workers)
            or all(progress[folder] > since[folder] + 1 for folder in folders)
        )

    bob, carol = team.add("bob"), team.add("carol")
    leaving = ["carol", *(team.add(f"guest{number}", user="carol").name for number in range(2))]
    mounts = [mount_as(team.admin)]
    os.chmod(mounts[0], 0o777)
    mounts.append(mount_as(bob))
    removed = mount_as(carol)
    (removed / "hers").write_text("carol's")
    folders = [mounted / f"folder{number}" for number, mounted in enumerate(mounts)]
    done, progress = threading.Event(), dict.fromkeys(folders, 0)
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, folder) for folder in folders]
        try:
            for name in leaving:
                await_work()
                team.key(team.admin, "remove", name)
            await_work()
        finally:
            done.set()
    for worker, folder, other in zip(workers, folders, mounts[::-1], strict=True):
        numbers, seen = range(worker.result()), other / folder.name
        wait_until((seen / str(numbers[-1])).exists)
        assert (seen / "log").read_bytes() == b"".join(bytes([n % 256]) * 70_000 for n in numbers)
        assert [(seen / str(n)).read_text() for n in numbers] == list(map(str, numbers))

    await_stop(removed)
    with pytest.raises(OSError):
        (removed / "hers").read_text()
    assert (mounts[1] / "hers").read_text() == "carol's"


@pytest.mark.alarms
def test_mounts_notice_a_record_that_is_rolled_back_or_withheld(team, mount_as, make_proxy):
    team.add("bob")
    old, proxy = team.stored(), make_proxy(team.volume.server)
    kept_in_the_dark = mount_as(team.admin, via=proxy)
    proxy.pause()
    team.key(team.admin, "remove", "bob", env={"XDG_STATE_HOME": kept_in_the_dark.state})
    mounted = mount_as(team.admin)
    (mounted / "file").write_text("for those who stay")
    (team.volume.stored / "old").write_bytes(old)
    (team.volume.stored / "old").replace(team.volume.stored / "rtnfs.volume")
    proxy.resume()
    wait_until(lambda: "is older than" in kept_in_the_dark.log())
    kept_in_the_dark.kill()
    wait_until(lambda: "does not follow" in mounted.log())
    assert (mounted / "file").read_text() == "for those who stay"
    with suppress(OSError):
        (mounted / "later").write_text("after the rollback")
    thief = Bag(identities=[team.folder / "bob.key"])
    assert b"after the rollback" not in thief.loot(team.volume.stored)


@pytest.mark.alarms
def test_a_retired_epoch_is_refused_by_a_client_that_has_seen_nothing(team, mount_as):
    team.add("bob")
    mounted = mount_as(team.admin)
    (mounted / "file").write_text("as bob could have written it")
    (body,) = team.volume.stored.glob("?" * 32)
    old = body.read_bytes(), os.getxattr(body, "user.rtnfs")
    team.key(team.admin, "remove", "bob")
    mounted.rtnfs("rekey", mounted)
    assert team.listing()["min_epoch"] == 2
    mounted.unmount()
    body.write_bytes(old[0])
    os.setxattr(body, "user.rtnfs", old[1])
    mounted.remount(forget=True)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (mounted / "file").read_text()
    assert "retired" in mounted.log()
