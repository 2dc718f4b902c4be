"""Repair among other principals, keys and mounts, and on a full disk."""

import os
import subprocess
import sys

import pytest

from support.commands import rtnfs
from support.damage import (
    DATA,
    END,
    HOME,
    Snapshot,
    at,
    blocks,
    ranges_of,
    repair,
    report,
    spoil,
    stored_files,
    with_zeros,
)
from support.disk import fill
from support.slots import Slots
from support.stored import BLOCK, place, stored_root
from support.trees import error_of
from support.waiting import wait_until

pytest_plugins = ["support.disk_fixtures"]
pytestmark = pytest.mark.alarms


def test_each_principal_repairs_their_own_and_sees_nobody_else_s(volume, mount):
    alice, bob = (mount(volume, user, options="actimeo=0") for user in ("alice", "bob"))
    (alice / "shared").mkdir()
    (alice / "shared").chmod(0o1777)
    for who, name in ((alice, "hers"), (bob, "his")):
        (who / "shared" / name).mkdir(0o700)
        (who / "shared" / name / "secret").write_bytes(DATA)
        spoil(stored_root(volume) / "shared" / name / "secret", 0)
    (alice / "public").write_bytes(DATA)
    spoil(stored_root(volume) / "public", 0)

    before = stored_files(volume.stored)
    left = {
        e["path"]: e["reason"] for e in report(volume, "--repair", user="bob", code=6)["repairs"]
    }
    assert "may not change" in left.pop("/public")
    assert "may not make lost+found" in left.pop("/shared/his/secret")
    assert not left
    assert stored_files(volume.stored) == before

    assert sorted(event[1] for event in repair(volume, code=7)) == [
        "/public",
        "/shared/hers/secret",
    ]
    (alice / "lost+found/bob").mkdir()
    (alice / "lost+found/bob").chmod(0o777)
    (event,) = repair(volume, user="bob", code=7)
    assert event[2] == "/lost+found/bob~2/shared/his/secret"
    assert at(bob, event[2]).read_bytes() == with_zeros(DATA, event[3])
    assert error_of(os.listdir, alice / "lost+found/bob~2") == "EACCES"
    assert error_of(os.listdir, bob / "lost+found/alice") == "EACCES"
    assert error_of(open, bob / "lost+found/alice/shared/hers/secret") == "EACCES"
    assert report(volume, "--discard", user="bob", code=7)["discarded"] == 1
    assert report(volume, "--discard", code=7)["discarded"] == 2


def test_closed_ranges_are_named_and_are_no_damage(volume, mount):
    alice = mount(volume, options="actimeo=0")
    alice.path.chmod(0o777)
    bob = mount(volume, "bob", options="actimeo=0")
    (bob / "folder").mkdir()
    (bob / "folder").chmod(0o777)
    path = alice / "folder/file"
    path.write_bytes(DATA)
    for span in ("3-4", "255-256", "300-300"):
        alice.rtnfs("acl", "set", path, "--blocks", span)
    (finding,) = report(volume, "--repair", user="bob", code=7)["findings"]
    assert (finding["kind"], finding["path"]) == ("denied", "/folder/file")
    assert ranges_of(finding["ranges"]) == [blocks(3, 4), blocks(255, 256), (300 * BLOCK, END)]

    stored = stored_root(volume) / "folder" / "file"
    spoil(stored, place(0, 5))
    assert report(volume, "--repair", user="bob", code=6)["findings"][-1]["path"] == "/folder/file"
    assert stored.path.exists()
    saved = ("saved", "/folder/file", f"{HOME}/folder/file", [blocks(5, 5)], ["rules"])
    assert saved in repair(volume, code=None)
    assert at(alice, saved[2]).stat().st_mode == 0o100600


def test_sealed_ranges_are_named_and_left_alone(volume, mount, scratch):
    slots = Slots(volume, scratch)
    slots.add("bob")
    alice = mount(volume, options="actimeo=0")
    (alice / "file").write_bytes(DATA[: 20 * BLOCK])
    alice.rtnfs("acl", "set", alice / "file", "--sealed", "--blocks", "3-4")
    # With bob's key as alice, whom the server denies nothing.
    access = ["--profile", volume.server.users["alice"].profile, *slots.access("bob")[2:]]
    found = report(volume, "--repair", access=access, code=7)
    assert found["repairs"] == []
    assert [(each["kind"], ranges_of(each["ranges"])) for each in found["findings"]] == [
        ("sealed", [blocks(3, 4)])
    ]

    spoil(stored_root(volume) / "file", 7)
    before = Snapshot((stored_root(volume) / "file").body)
    assert repair(volume, code=6) == [("left", "/file", None, [], [])]
    assert (before.header, before.body) in stored_files(volume.stored)
    (alice / "file").unlink()
    report(volume)


def test_repair_goes_on_after_the_epoch_of_its_originals_is_retired(volume, mounted, scratch):
    (mounted / "folder").mkdir()
    for name in ("first", "folder/second"):
        (mounted / name).write_bytes(DATA[: 2 * BLOCK])
    spoil(stored_root(volume) / "first", 0)
    mounted.unmount()
    Slots(volume, scratch).rotate()
    spoil(stored_root(volume) / "folder", 0)
    assert {event[0] for event in repair(volume)} == {"saved", "rebuilt", "found", "kept"}
    Slots(volume, scratch).rotate()
    mounted.start()
    mounted.rtnfs("rekey", mounted)
    root = stored_root(volume)
    assert volume.keys.record.min_epoch == 3
    spoil(root / "lost+found" / "alice" / "first", 1)
    assert repair(volume) == [("removed", f"{HOME}/first", None, [blocks(1, 1)], [])]
    assert report(volume, "--discard")["discarded"] >= 2


def test_a_full_disk_stops_a_repair_and_loses_nothing(make_disk_server, make_volume, mount):
    server = make_disk_server(size="64M")
    volume = make_volume(server=server)
    mounted = mount(volume)
    (mounted / "file").write_bytes(DATA)
    mounted.unmount()
    spoil(stored_root(volume) / "file", 0)
    fill(server.disk / "filler", spare_blocks=150)
    assert "no room" in report(volume, "--repair", code=1)["error"]
    (server.disk / "filler").unlink()
    assert repair(volume) == [("saved", "/file", f"{HOME}/file", [blocks(0, 0)], [])]
    assert len((stored_root(volume) / "lost+found" / "alice").entries()) == 2


def test_a_repair_beside_a_busy_mount_touches_only_the_damage(volume, mounted, cleanup, long):
    churn = """
import os, random, shutil
random.seed(1)
while not os.path.exists("stop"):
    folder = str(random.randrange(8))
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs("new/inner")
    for name in "abc":
        with open(f"new/inner/{name}", "wb") as file:
            file.write(bytes(random.randrange(99999)))
    os.link("new/inner/a", "new/twin")
    os.rename("new/inner/b", "new/inner/c")
    os.rename("new", folder)
"""
    rounds = range(20 if long else 2)
    for number in rounds:
        (mounted / f"file{number}").write_bytes(DATA[: 2 * BLOCK])
    stored = [stored_root(volume) / f"file{number}" for number in rounds]
    writer = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", churn], cwd=mounted))
    cleanup.callback(writer.kill)
    wait_until(lambda: len(os.listdir(mounted)) > len(rounds) + 4)
    for number in rounds:
        spoil(stored[number], 1)
        output = rtnfs("verify", volume.share, *volume.quick_access(), "--repair", code=6).stdout
        assert output.splitlines()[:-1] == [
            f"saved: /file{number} -> {HOME}/file{number}",
            f"lost: /file{number}: bytes 4096-8191",
        ]
    (mounted / "stop").touch()
    assert writer.wait(60) == 0
    assert "integrity" not in mounted.log()
