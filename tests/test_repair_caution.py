"""Repair must not take what is sound for damage, nor hide a loss."""

import os
import signal
import subprocess

import pytest

from support.commands import RTNFS
from support.damage import (
    DATA,
    HOME,
    QUARANTINE,
    Snapshot,
    at,
    header_of,
    repair,
    report,
    spoil,
    spoil_header,
    stored_files,
)
from support.slots import Slots
from support.stored import stored_root

pytestmark = pytest.mark.alarms


def left_by_repair(volume, *more, **options):
    events = report(volume, "--repair", *more, **options)["repairs"]
    assert {event["action"] for event in events} == {"left"}
    return {event["path"]: event["reason"] for event in events}


@pytest.mark.local_disk
@pytest.mark.parametrize(
    ("calls", "failure"),
    [
        ("preadv", "error=EIO"),
        pytest.param("preadv", "error=ENOMEM", marks=pytest.mark.long),
        ("fgetxattr", "error=EIO"),
    ],
)
def test_a_call_that_the_server_fails_is_no_damage(
    private_server, make_volume, mount, calls, failure
):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    (mounted / "folder").mkdir()
    for name in ("file", "folder/inner", "other"):
        (mounted / name).write_bytes(DATA)
    mounted.unmount()
    bodies = [(stored_root(volume) / name).body for name in ("file", "folder")]
    before = stored_files(volume.stored)
    with private_server.traced(calls, failure, bodies):
        checked, repaired = report(volume, code=1), report(volume, "--repair", code=1)
    for outcome in (checked, repaired):
        assert not outcome["complete"]
        assert {finding["kind"] for finding in outcome["findings"]} == {"unchecked"}
        assert {finding["path"] for finding in outcome["findings"]} <= {"/file", "/folder"}
    assert {event["action"] for event in repaired["repairs"]} == {"left"}
    assert not any("delete" in event["reason"] for event in repaired["repairs"])
    assert stored_files(volume.stored) == before
    assert report(volume)["complete"]


@pytest.mark.parametrize("options", ["ledger", "noledger"])
def test_what_is_later_than_the_record_is_no_damage(volume, mount, scratch, options):
    mounted = mount(volume, options=options)
    (mounted / "folder").mkdir()
    mounted.unmount()
    record = volume.stored / "rtnfs.volume"
    older = record.read_bytes()
    Slots(volume, scratch).rotate()
    newer = record.read_bytes()

    for name in ("folder/file", "file"):
        record.write_bytes(newer)
        mounted.start()
        (mounted / name).write_text("new")
        mounted.unmount()
        record.write_bytes(older)
        before = stored_files(volume.stored)
        outcome = report(volume, "--repair", code=6, state=scratch / f"state{len(name)}")
        if name == "file" or options == "ledger":
            assert not outcome["repairs"]
            assert "restore the newest rtnfs.volume" in outcome["error"]
        else:
            (event,) = outcome["repairs"]
            assert (event["action"], event["path"]) == ("left", "/folder")
            assert "restore the newest rtnfs.volume" in event["reason"]
        assert stored_files(volume.stored) == before


def test_what_is_held_under_a_retired_key_is_never_discarded(volume, mounted, scratch):
    (mounted / "file").write_text("data")
    file = stored_root(volume) / "file"
    sound = Snapshot(file.body)
    spoil_header(file)
    repair(volume)
    Slots(volume, scratch).rotate()
    mounted.remount()
    mounted.rtnfs("rekey", mounted)
    (kept,) = (volume.stored / QUARANTINE).glob("*/0*")
    sound.restore(kept)
    held = kept.rename(kept.with_name("1" + kept.name[1:]))
    (reason,) = left_by_repair(volume, code=7).values()
    assert "retired" in reason
    assert "not finished" in report(volume, "--discard", code=1)["error"]
    assert header_of(held) == sound.header


@pytest.mark.parametrize("path", ["/folder", "/"])
def test_a_loss_is_listed_though_the_repair_that_hid_it_was_killed(
    volume, mounted, server, make_proxy, path
):
    (mounted / "folder").mkdir()
    (mounted / "folder/file").touch()
    mounted.unmount()
    root = stored_root(volume)
    if path == "/":
        body = root.body
        spoil_header(root)
    else:
        body = (root / "folder").body
        spoil(root / "folder", 0)
    damaged, proxy = header_of(body), make_proxy(server)

    def kill_once_mended(data):
        if header_of(body) != damaged:
            process.kill()
        return data

    proxy.on_received = kill_once_mended
    command = [RTNFS, "verify", volume.share, *volume.quick_access(), "--repair"]
    process = subprocess.Popen([*command, "-o", f"port={proxy.port}"], stdout=subprocess.DEVNULL)
    assert process.wait(100) == -signal.SIGKILL
    assert [event[:2] for event in repair(volume) if "names" in event[4]] == [("rebuilt", path)]
    assert repair(volume) == []
    mounted.start()
    (log,) = at(mounted, HOME).glob("lost-*.txt")
    assert f"lost: {path}: names in it\n" in log.read_text()
    assert os.listxattr(mounted.path) == []


def test_another_s_directory_that_went_back_is_not_touched(volume, mount):
    alice, bob = (mount(volume, user, options="actimeo=0") for user in ("alice", "bob"))
    alice.path.chmod(0o777)
    (bob / "deleted").touch()
    old = Snapshot(stored_root(volume).body)
    (bob / "deleted").unlink()
    bob.unmount()
    old.restore()
    before = stored_files(volume.stored)
    assert list(left_by_repair(volume, user="bob", state=bob.state, code=6)) == ["/"]
    assert stored_files(volume.stored) == before
