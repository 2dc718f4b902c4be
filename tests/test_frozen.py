"""What each release stored opens whole. Never change a set in fixtures/ to make these pass."""

import fcntl
import json
import os
import re
import sys
from contextlib import ExitStack

import pytest

from support.acl import succeeds
from support.commands import CHECKOUT, refusal, rtnfs, run
from support.copies import decrypt, second_reader
from support.frozen import FIXTURES, LATER_SETS, SMALL, TEAM, holds, json_of
from support.slots import oldest_epoch
from support.stored import BLOCK, HAS_SEALED_RANGES, ClearObject
from support.trees import differences, error_of, snapshot
from support.usage import recount, reported
from support.waiting import wait_until

pytest_plugins = ["support.frozen_fixtures"]
pytestmark = [pytest.mark.unsanitized, pytest.mark.local_disk]

first_set = pytest.mark.parametrize("frozen", ["v1"])
every_set = pytest.mark.parametrize(
    "frozen", ["v1", *(pytest.param(name, marks=pytest.mark.long) for name in LATER_SETS)]
)


def rights(path, blocks):
    """Try to read each block, and to write it as it is: "w", "r" or "-"."""

    def read(block):
        with open(path, "rb", buffering=0) as file:
            assert os.pread(file.fileno(), BLOCK, block * BLOCK).rstrip() == b"block %d" % block

    def write(block):
        with open(path, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), b"block", block * BLOCK)
            os.fsync(file.fileno())

    return "".join("-rw"[succeeds(read, n) + succeeds(write, n)] for n in range(blocks))


@every_set
def test_a_crashed_server_replays_its_log_and_every_reader_agrees(thawed, scratch):
    export, manifest = thawed.server / "export", thawed.manifest
    before = decrypt(export / "team", scratch / "before", thawed.dir / "team.recovery", code=6)
    assert any(line.startswith("outdated: /tree/recent") for line in before), before

    thawed.start(thawed.server)
    log = (thawed.server / "log/nfs.log").read_text()
    assert re.findall(r"recovered (\d+) transactions", log) == [str(manifest["logged"])]
    # An identity with no --volume-id opens only what the frozen state knows at that address.
    for volume, user, key in (("team", "alice", "alice.pass"), ("small", "bob", "bob.key")):
        share = f"127.0.0.1:/{volume}"
        mount = thawed.mount(share, user, key)
        thawed.compare(mount, volume)
        assert mount.status()["volume_id"] == manifest["ids"][volume]
        if volume == "team":
            status = (mount / "tree/attributes").stat()
            assert [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns] == manifest["times"]
        recovery = thawed.dir / f"{volume}.recovery"
        thawed.rtnfs("verify", share, user=user, key=recovery.name)
    listing = json.loads(thawed.rtnfs("key", "list", TEAM, "--json").stdout)
    assert holds(listing, manifest["keys"])

    for volume, option, key in (
        ("team", "--passfile", "alice.pass"),
        ("small", "--identity", "bob.key"),
    ):
        opening = [option, thawed.dir / key, "--volume-id", manifest["ids"][volume], "--suid"]
        rtnfs("decrypt", export / volume, scratch / volume, *opening)
        thawed.compare(scratch / volume, volume)
        second_reader(export / volume, scratch / f"{volume} again", *opening)
        thawed.compare(scratch / f"{volume} again", volume)


@first_set
def test_an_upgraded_server_counts_its_volumes_and_takes_a_quota(thawed):
    rtnfs("server", "quota", thawed.server, "small", "4K")
    thawed.start(thawed.server)
    mount = thawed.mount(SMALL, "bob", "small.recovery")
    assert error_of((mount / "new").touch) == "EDQUOT"
    for name in ("team", "small"):
        assert reported(thawed.server, name) == recount(thawed.server / "export" / name)


@every_set
def test_the_rules_still_decide_and_everything_can_be_changed(thawed):
    thawed.start(thawed.server)
    alice = thawed.mount(key="alice.pass")
    bob = thawed.mount(user="bob", key="bob.key")
    carol = thawed.mount(user="carol", key="carol.pass")
    for name, rules in thawed.manifest["rules"].items():
        assert holds(json_of("acl", "show", alice / name), rules)
    assert [rights(who / "ruled", 6) for who in (alice, bob, carol)] == [
        "wwwrww",
        "w--wrr",
        "-r--rr",
    ]
    assert [rights(who / "tree/sealed", 2) for who in (alice, bob, carol)] == ["ww", "rr", "r-"]

    thawed.rtnfs("key", "list", TEAM, user="removed", code=4)

    rtnfs("acl", "accept", carol / "ruled")
    rtnfs("group", "add", alice, "auditors", "bob")
    assert rights(bob / "ruled", 2) == "wr"
    rtnfs("acl", "revoke", alice / "tree/half sealed", "--blocks", "1-1", "bob")
    assert [rights(who / "tree/half sealed", 2) for who in (alice, bob)] == ["ww", "r-"]
    rtnfs("acl", "give", carol / "ruled", "--blocks", "4-4", "alice")
    rtnfs("acl", "accept", alice / "ruled")
    carol.unmount()
    thawed.rtnfs("key", "remove", TEAM, "carol")

    tree, kept = alice / "tree", {}
    for name in ("large", "sparse", "spilled", "epochs", "empty"):
        old = (tree / name).read_bytes()
        with open(tree / name, "r+b") as file:
            file.write(b"new")
            file.seek(0, os.SEEK_END)
            file.write(b"end")
        kept[name] = b"new" + old[3:] + b"end"
    for path in list((tree / "split").iterdir()):
        path.rename(tree / "names" / path.name)
    (tree / "split").rmdir()
    for mount in (alice, bob):
        rtnfs("rekey", mount, code=None)
    rtnfs("rekey", alice)
    alice.remount()
    assert {name: (tree / name).read_bytes() for name in kept} == kept
    assert os.getxattr(tree / "spilled", "user.long") == b"spill" * 700
    thawed.rtnfs("verify", TEAM)
    said = thawed.rtnfs("verify", SMALL, "--discard", user="bob", key="bob.key").stdout
    assert "Discarded 1 " in said


@first_set
def test_others_move_and_link_old_files_and_rekey_binds_keys_and_declares_seals(thawed):
    def headers():
        paths = (thawed.server / "export/team").rglob("*")
        files = (path for path in paths if path.is_file() and path.parent.name != "rtnfs.ledger")
        return [ClearObject(path) for path in files if path.name != "rtnfs.volume"]

    thawed.start(thawed.server)
    alice, bob = thawed.mount(key="alice.pass"), thawed.mount(user="bob", key="bob.key")
    assert not any(each.seal_marks for each in headers())
    contents = (alice / "tree/large").read_bytes()
    (alice / "tree").chmod(0o777)
    (alice / "tree/epochs").chmod(0o666)
    (bob / "tree/large").rename(bob / "tree/moved")
    os.link(bob / "tree/epochs", bob / "tree/linked")
    thawed.rtnfs("key", "remove", TEAM, "carol")
    for mount in (alice, bob, alice):
        rtnfs("rekey", mount, code=None)
    alice.remount()
    assert (alice / "tree/moved").read_bytes() == contents
    assert (alice / "tree/linked").read_bytes() == (alice / "tree/epochs").read_bytes()
    sealed = [each for each in headers() if each.features & HAS_SEALED_RANGES]
    assert [len(each.seal_marks) for each in sealed] == [1, 1]
    renewed = [each for each in headers() if oldest_epoch(each) == sealed[0].epoch]
    assert len(renewed) > len(sealed)
    assert all(key.bound for each in renewed for key in each.data_keys.values())


@first_set
def test_an_upgrade_gives_nobody_more_and_members_replace_their_keys(thawed):
    def listing():
        return json.loads(thawed.rtnfs("key", "list", TEAM, "--json", **as_carol).stdout)

    thawed.start(thawed.server)
    as_carol = {"user": "carol", "key": "carol.pass"}
    before = listing()
    assert {slot["role"] for slot in before["slots"]} == {"member"}
    (thawed.dir / "new.pass").write_text("the one that carol chose\n")
    thawed.rtnfs("key", "passwd", TEAM, "--new-passfile", thawed.dir / "new.pass", **as_carol)
    as_carol["key"] = "new.pass"
    assert [slot["name"] for slot in listing()["slots"] if slot["awaits_admin"]] == ["carol"]
    carol = thawed.mount(**as_carol)
    assert rights(carol / "tree/sealed", 2) == "r-"

    alice = thawed.mount()
    assert listing()["epoch"] == before["epoch"] + 1
    (alice / "open").mkdir()
    (alice / "open").chmod(0o777)
    wait_until((carol / "open").exists)
    (carol / "open/hers").write_text("carol's")
    assert error_of((alice / "open/hers").write_text, "alice's") == "EACCES"
    record = thawed.server / "export/team/rtnfs.volume"
    assert not record.read_bytes()[13] & 1, "it has gained roles"
    thawed.rtnfs("key", "role", TEAM, "alice", "editor")
    (alice / "open/hers").write_text("alice's")
    assert rights(carol / "tree/sealed", 2) == "r-"
    assert json_of("who", carol / "open/hers")["last_writer"].startswith("alice@")
    assert json_of("who", carol / "ruled")["last_writer"] is None


@first_set
def test_an_old_ledger_is_published_for_new_machines(thawed, new_folder):
    thawed.start(thawed.server)
    assert thawed.rtnfs("ledger", "publish", TEAM).stdout != "Objects published: 0\n"
    thawed.rtnfs("verify", TEAM, state=new_folder("state"))
    thawed.stop(thawed.server)
    for stored in thawed.manifest["stored"].values():
        run("cp", "-a", thawed.backup / stored, thawed.server / stored)
    rtnfs("server", "start", thawed.server)
    assert "rolled-back: " in thawed.rtnfs("verify", TEAM, state=new_folder("state"), code=6).stdout


@first_set
def test_a_ledger_is_not_converted_under_the_release_that_uses_it(thawed):
    thawed.start(thawed.server)
    with ExitStack() as stack:
        for path in thawed.state.glob("rtnfs/ledgers/*/recent"):
            fcntl.lockf(stack.enter_context(path.open("r+b")), fcntl.LOCK_SH, 1, 1)
        assert "an older rtnfs" in thawed.rtnfs("key", "list", TEAM, code=1).stderr
    thawed.rtnfs("key", "list", TEAM)


@first_set
def test_the_ledgers_catch_a_rollback(thawed, new_folder):
    thawed.start(thawed.server)
    for stored in thawed.manifest["stored"].values():
        run("cp", "-a", thawed.backup / stored, thawed.server / stored)

    def refused(state):
        mount = thawed.mount(state=state, may_alarm=True)
        errors = [error_of((mount / "tree" / name).read_bytes) for name in ("exported", "recent")]
        assert mount.status()["health"] == ("rollback" if any(errors) else "ok")
        mount.unmount()
        return errors

    # The later state of `recent` is in the ledger's file of that name, and nowhere else.
    assert refused(thawed.state) == ["EIO", "EIO"]
    elsewhere = new_folder("state")
    assert refused(elsewhere) == [None, None]
    thawed.rtnfs("ledger", "import", TEAM, thawed.dir / "team.ledger", state=elsewhere)
    assert refused(elsewhere) == ["EIO", None]


@every_set
def test_the_backup_restores(thawed, new_folder, scratch):
    rtnfs("server", "restore", thawed.backup, scratch / "restored")
    thawed.start(scratch / "restored")
    rtnfs(
        "server", "add-user", scratch / "restored", "dave", "--profile", thawed.dir / "dave.profile"
    )
    uids = re.findall(r"(?m)^\S+@\S+ (\d+)", (scratch / "restored/users").read_text())
    assert len(set(uids)) == len(uids) == 5, "a removed user's uid is never used again"
    assert "a rollback" in thawed.rtnfs("verify", TEAM, code=6).stderr
    thawed.rtnfs("verify", TEAM, user="dave", state=new_folder("state"), code=7)
    rtnfs("server", "admit", scratch / "restored", "team", "dave")
    mount = thawed.mount(user="dave", state=new_folder("state"))
    assert (mount / "tree/recent").read_bytes() == b"as in the backup"
    assert len(json_of("group", "show", mount, "auditors")["members"]) == 1


@every_set
def test_a_later_folder_or_record_is_refused_by_name_and_left_alone(thawed, scratch, cleanup):
    cleanup.callback(rtnfs, "server", "stop", thawed.backup)
    settings = thawed.backup / "server.conf"
    settings.write_text(settings.read_text().replace("format = 1", "format = 999") + "new = 1\n")
    # Too long for version 1, which must not make it pass for damage.
    (thawed.backup / "export/team/rtnfs.volume").write_bytes(b"RTNFSVOL\3\xe7".ljust(800_000))
    before = snapshot(thawed.backup)
    for verb, *more in (
        ("start",),
        ("run",),
        ("add-user", "dave", "--profile", scratch / "new"),
        ("backup", scratch / "new"),
        ("restore", scratch / "new"),
    ):
        assert "later version" in refusal("server", verb, thawed.backup, *more)
    key = ["--passfile", thawed.dir / "team.recovery"]
    assert "upgrade" in refusal("decrypt", thawed.backup / "export/team", scratch / "new", *key)
    assert not differences(snapshot(thawed.backup), before)
    assert not (scratch / "new").exists()


def test_a_released_set_is_never_made_again(scratch):
    freeze = [sys.executable, "-B", CHECKOUT / "tests/freeze.py", "--again"]
    assert "never changes" in run(*freeze, FIXTURES / "v1", code=1).stderr
    assert "no frozen set" in run(*freeze, scratch, code=1).stderr
