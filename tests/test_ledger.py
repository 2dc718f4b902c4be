"""The ledger: what it remembers and forgets, its alarms, and `rtnfs ledger`."""

import hmac
import os
import random
import re
import shutil
import sqlite3
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import keys
from support.commands import rtnfs, run
from support.disk import fill
from support.ledgers import alarms, ledger, published, refused_mount
from support.metrics import of_mount
from support.stored import BLOCK, HEADER_XATTR, stored_root
from support.tampering import copy_volume, remember
from support.trees import error_of
from support.waiting import wait_until


def rows(mounted):
    """Count all the entries of a ledger that is closed."""
    (path,) = mounted.state.glob("rtnfs/ledgers/*/ledger.db")
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM objects").fetchone()[0]


@pytest.mark.alarms
def test_a_killed_client_remembers_what_it_wrote_and_what_it_read(volume, mount):
    writer, reader = mount(volume), mount(volume)
    (writer / "file").write_text("old")
    put_back = remember(stored_root(volume) / "file")
    (writer / "file").write_text("new")
    writer.kill()
    assert wait_until((reader / "file").exists) and (reader / "file").read_text() == "new"
    reader.kill()
    put_back()
    for each in (writer, reader):
        each.start()
        assert error_of((each / "file").read_text) == "EIO"
        assert alarms(each) == [("rollback", "/file")]
    assert (mount(volume, state=writer.state, options="noledger") / "file").read_text() == "old"

    os.unlink(writer / "file")
    assert os.listdir(writer) == []


@pytest.mark.alarms
def test_what_one_mount_has_seen_binds_another_at_once(volume, mounted, mount):
    for name in ("known", "unknown"):
        (mounted / name).write_text("old")
    second = mount(volume, state=mounted.state)
    assert (second / "known").read_text() == "old"
    for name in ("known", "unknown"):
        put_back = remember(stored_root(volume) / name)
        (mounted / name).write_text("new")
        put_back()
        assert error_of((second / name).read_text) == "EIO"


@pytest.mark.tsan
def test_mounts_that_share_a_ledger_never_alarm_each_other(volume, mount, long):
    first = mount(volume, options="actimeo=0")
    mounts = [first, *(mount(volume, state=first.state, options="actimeo=0") for _ in range(2))]
    rounds = 300 if long else 20
    replaced = (None, "ENOENT", "ESTALE")

    def work(number):
        here = mounts[number % len(mounts)]
        for turn in range(rounds):
            with open(here / "shared", "ab") as file:
                file.write(b"x")
            with open(here / f"{number}", "wb", buffering=0) as file:
                os.rename(here / f"{number}", here / f"{turn % 3}.moved")
                assert error_of(os.stat, here / f"{(turn + 1) % 3}.moved") in replaced
                assert error_of(file.write, b"y") in replaced

    (first / "shared").touch()
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(6)))
    assert (first / "shared").read_bytes() == b"x" * 6 * rounds
    assert [each.status()["alarm_count"] for each in mounts] == [0, 0, 0]


def test_deleted_objects_are_forgotten(volume, mounted, mount):
    for folder in ("mine", "theirs"):
        (mounted / folder).mkdir()
        for number in range(10):
            (mounted / folder / f"{number}").write_text("data")
    mounted.unmount()
    assert rows(mounted) == 23
    mounted.start()
    shutil.rmtree(mounted / "mine")
    mounted.unmount()
    assert rows(mounted) == 12

    shutil.rmtree(mount(volume) / "theirs")
    mounted.rtnfs("verify", volume.share, *volume.quick_access())
    assert "exported: 1\n" in ledger("export", volume, mounted.state, os.devnull).stdout
    mounted.rtnfs("verify", volume.share, *volume.quick_access())
    assert rows(mounted) == 1


@pytest.mark.alarms
def test_a_deleted_file_cannot_return_through_a_directory_that_it_left(volume, mounted, mount):
    (mounted / "from").mkdir()
    (mounted / "from/file").write_text("secret")
    before = copy_volume(volume)
    other = mount(volume)
    os.rename(other / "from/file", other / "file")
    wait_until((mounted / "file").exists)
    os.unlink(mounted / "file")
    mounted.unmount()

    tampered = copy_volume(volume)
    folder = (stored_root(tampered) / "from").path
    run("rm", "-r", folder)
    run("cp", "-a", before.stored / folder.name, folder)
    again = mount(tampered, state=mounted.state)
    assert error_of((again / "from/file").read_text) == "EIO"


@pytest.mark.alarms
def test_two_histories_are_told_apart(volume, mount, scratch):
    ann, ben = mount(volume), mount(volume, options="actimeo=0")
    (ann / "plan\n").write_text("start")
    (ann / "calm").write_text("start")
    put_back = remember(stored_root(volume) / "plan\n")
    (ann / "plan\n").write_text("ann's")
    put_back()
    for _ in range(5):  # to a higher generation than hers
        (ben / "plan\n").write_text("ben's")
    (ben / "calm").write_text("later")

    for ours, theirs in ((ann, ben), (ben, ann)):
        ledger("export", volume, theirs.state, scratch / "export")
        result = ledger("import", volume, ours.state, scratch / "export", code=6)
        assert result.stdout.splitlines()[1:] == [r"different history: /plan\x0a"]
    ann.remount()
    assert error_of((ann / "plan\n").read_text) == "EIO"
    assert "another history" in ann.status()["alarms"][0]["reason"]
    assert ((ben / "plan\n").read_text(), (ann / "calm").read_text()) == ("ben's", "later")


def test_accept_gets_two_machines_working_after_a_restore(
    closed_server, make_volume, mount, scratch
):
    volume = make_volume(server=closed_server)
    desk, laptop = mount(volume), mount(volume, options="actimeo=0")
    for name in ("changed", "deleted", "kept"):
        (desk / name).write_text("backed up")
    run("cp", "-a", volume.stored, scratch / "backup")
    (desk / "changed").write_text("lost")
    (desk / "added").write_text("lost")
    (desk / "deleted").unlink()
    assert (laptop / "changed").read_text() == "lost"
    assert "unmount it first" in ledger("accept", volume, desk.state, "--yes", code=1).stderr
    desk.unmount()
    laptop.unmount()
    closed_server.stop()
    run("rm", "-r", volume.stored)
    run("cp", "-a", scratch / "backup", volume.stored)
    closed_server.start()

    for answer in ("", "n\n"):
        shown = ledger("accept", volume, desk.state, input=answer, code=1).stdout.splitlines()
        assert shown[:2] == ["went back: /", "went back: /changed"]
        assert shown[2] == "went back: the published ledger"
        assert shown[3:] == ["objects that were not found, and will be forgotten: 1"]
        assert "rtnfs ledger accept" in refused_mount(volume, desk.state, desk.path)
    ledger("accept", volume, desk.state, input=" Y\r\n")
    assert ledger("accept", volume, desk.state).stdout == "Nothing has gone back.\n"
    desk.start()
    assert {path.read_text() for path in desk.path.iterdir()} == {"backed up"}
    for number in range(5):
        (desk / "changed").write_text("anew")
        (desk / f"new{number}").touch()

    laptop.start()
    assert (laptop / "changed").read_text() == "anew"
    (laptop / "deleted").write_text("both work")
    assert (desk / "deleted").read_text() == "both work"


def test_a_record_that_goes_back_or_forks_is_refused(volume, scratch, new_folder):
    ours, theirs, point = new_folder("state"), new_folder("state"), new_folder("point")
    public = {name: rtnfs("identity", "new", scratch / name).stdout.strip() for name in "abc"}

    def key(state, target, verb, name):
        more = ["--recipient", public[name]] if verb == "add" else []
        command = ["key", verb, target.share, name, *more, *volume.quick_access()]
        rtnfs(*command, env={"XDG_STATE_HOME": state})

    key(ours, volume, "add", "a")
    fork = copy_volume(volume)
    key(ours, volume, "remove", "a")
    assert "number 2, is older than number 3" in refused_mount(fork, ours, point)
    key(theirs, fork, "add", "b")
    key(theirs, fork, "add", "c")
    assert "number 4, does not follow from number 3" in refused_mount(fork, ours, point)

    ledger("export", fork, theirs, scratch / "export")
    shown = ledger("import", volume, ours, scratch / "export", code=6).stdout
    assert "different history: the volume record" in shown
    shown = ledger("accept", fork, ours, "--yes").stdout
    assert "from number 3 to 4" in shown and "Removed 'a' again" in shown
    key(ours, fork, "remove", "b")


@pytest.mark.alarms
def test_only_a_known_state_may_be_under_a_retired_epoch(volume, mounted, mount, scratch):
    (mounted / "old").write_text("under epoch 1")
    mounted.unmount()
    public = rtnfs("identity", "new", scratch / "identity").stdout.strip()
    rtnfs("key", "add", volume.share, "bob", "--recipient", public, *volume.quick_access())
    rtnfs("key", "remove", volume.share, "bob", *volume.quick_access())
    mounted.start()
    (mounted / "new").write_text("under epoch 2")
    mounted.unmount()

    retired = copy_volume(volume)
    known = stored_root(retired).keys
    record, end = bytearray((volume.stored / "rtnfs.volume").read_bytes()), known.record.signed_size
    record[19:27], record[47:51] = (4).to_bytes(8), (2).to_bytes(4)  # serial, minimum epoch
    record[end : end + 64] = known.admin_key.sign(bytes(record[:end]))
    (retired.stored / "rtnfs.volume").write_bytes(record)
    stranger = mount(retired)
    assert (stranger / "new").read_text() == "under epoch 2"
    assert error_of((stranger / "old").read_text) == "EIO"
    assert "retired key epoch" in stranger.status()["alarms"][0]["reason"]
    assert (mount(retired, state=mounted.state) / "old").read_text() == "under epoch 1"


def test_a_share_that_holds_another_volume_is_refused(make_volume, mount, mounted, volume):
    old_id = mounted.status()["volume_id"]
    mounted.unmount()
    second = shutil.copytree(mounted.state, mounted.state.with_name("second"))
    other = make_volume()
    shutil.rmtree(volume.stored / "rtnfs.ledger")
    for name in ("rtnfs.volume", "rtnfs.dir"):
        (volume.stored / name).write_bytes((other.stored / name).read_bytes())
    header = os.getxattr(other.stored / "rtnfs.dir", HEADER_XATTR)
    os.setxattr(volume.stored / "rtnfs.dir", HEADER_XATTR, header)
    other.share = volume.share
    new_id = re.search(r"Volume id: (\w+)", other.output)[1]

    line = refused_mount(other, mounted.state, mounted.path)
    assert old_id in line and new_id in line and "--volume-id" in line
    assert old_id in ledger("export", other, mounted.state, os.devnull, code=6).stderr
    mounted.rtnfs("verify", other.share, *other.quick_access(), "--volume-id", new_id)
    assert f"another volume: {new_id}" in ledger("accept", other, second, "--yes").stdout
    for state in (mounted.state, second):
        assert mount(other, state=state).status()["volume_id"] == new_id


@pytest.mark.alarms
def test_status_tells_damage_from_rollback_and_from_an_outage(server, volume, mount, make_proxy):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy)
    names = [f"{number}" for number in range(70)]
    for name in (*names, "odd\n\udcff"):
        (mounted / name).write_text("old")
    assert mounted.status()["health"] == "ok"
    root = stored_root(volume)
    put_back = remember(root / "odd\n\udcff")
    (mounted / "odd\n\udcff").write_text("new")
    put_back()
    for name in names:
        (root / name).overwrite(0, bytes(BLOCK))
    mounted.remount()

    for name in (*names, names[-1]):
        assert error_of((mounted / name).read_text) == "EIO"
    status = mounted.status()
    assert (status["health"], status["alarm_count"]) == ("damage", 70)
    assert alarms(mounted) == [("damage", f"/{name}") for name in names[:-17:-1]]
    assert mounted.log().count("integrity: /69: ") == 1
    assert error_of((mounted / "odd\n\udcff").read_text) == "EIO"
    text = mounted.rtnfs("status", mounted).stdout
    assert re.search(r"(?m)^Health +rollback$", text)
    assert re.search(r"(?m)^  rollback +/odd\\x0a\\xff: .* older state", text)

    proxy.pause()
    proxy.cut()
    wait_until(lambda: mounted.status()["health"] == "outage")
    proxy.resume()
    wait_until(lambda: mounted.status()["health"] == "rollback")


def test_a_bad_export_is_refused_by_name(volume, mounted, scratch):
    (mounted / "file").touch()
    file, state = scratch / "export", scratch / "state"
    ledger("export", volume, mounted.state, file)
    good = file.read_bytes()
    assert b"file" not in good
    assert stored_root(volume).keys.record.slots[0].protected_key not in good

    def changed(at, value=None):
        return good[:at] + bytes([value or good[at] ^ 1]) + good[at:][1:]

    for data, code, reason in [
        (b"", 6, "not an exported ledger"),
        (changed(9, 3), 1, "newer format"),
        (changed(20), 6, "another volume"),
        (changed(45, 9), 6, "key epoch 9"),
        (changed(-40), 6, "damaged"),
        (good[:50], 6, "damaged"),
        (good + b"\n", 6, "damaged"),
    ]:
        file.write_bytes(data)
        (line,) = ledger("import", volume, state, file, code=code).stderr.splitlines()
        assert reason in line
    assert "not an exported ledger" in ledger("import", volume, state, "/dev/zero", code=6).stderr
    assert "No such file" in ledger("import", volume, state, scratch / "absent", code=1).stderr
    assert "unexpected" in ledger("import", volume, state, file, file, code=2).stderr
    assert "another name" in ledger("export", volume, state, volume.passfile, code=1).stderr
    assert "No space" in ledger("export", volume, state, "/dev/full", code=1).stderr

    file.write_bytes(good)
    for news in (2, 0):
        with file.open() as source:
            assert ledger("import", volume, state, stdin=source).stdout.endswith(f"newer: {news}\n")


def test_a_bad_ledger_is_reported_and_left_alone(volume, mounted):
    (mounted / "file").touch()
    folder = Path(mounted.status()["ledger"])
    mounted.unmount()
    database, recent = folder / "ledger.db", folder / "recent"
    (share,) = mounted.state.glob("rtnfs/shares/*")
    good = database.read_bytes()
    volume_id, digest_at = bytes.fromhex(folder.name), good.rindex(stored_root(volume).id) + 20
    assert good.count(volume_id) == 1

    for path, data, code, reason in [
        (database, b"", 6, "is damaged"),
        (database, b"not a database" * 100, 6, "is damaged"),
        (database, good[: len(good) // 2], 6, "is damaged"),
        (database, good[:digest_at] + b"spoilt" + good[digest_at + 6 :], 6, "is damaged"),
        (database, good.replace(volume_id, bytes(32)), 6, "another volume"),
        (database, good[:63] + b"\3" + good[64:], 1, "newer format"),
        (recent, b"\1" + recent.read_bytes()[1:], 6, "is damaged"),
        (recent, b"short", 6, "is damaged"),
        (folder / "mark", bytes(51), 6, "is damaged"),
        (share, b"short", 6, "is damaged"),
    ]:
        before = path.read_bytes()
        path.write_bytes(data)
        line = refused_mount(volume, mounted.state, mounted.path, code=code)
        assert reason in line and f"{mounted.state}/rtnfs/" in line
        assert path.read_bytes() == data
        path.write_bytes(before)
    mounted.start()


@pytest.mark.alarms
def test_a_full_or_read_only_state_disk_is_reported_and_spoils_nothing(
    volume, mount, new_folder, cleanup
):
    state = new_folder("state")
    run("mount", "-t", "tmpfs", "-o", "size=4M", "state", state)
    cleanup.callback(run, "umount", state)
    mounted = mount(volume, state=state)
    (mounted / "file").write_text("old")
    put_back = remember(stored_root(volume) / "file")
    fill(state / "ballast")
    for number in range(50):
        (mounted / f"{number}").touch()
    (mounted / "file").write_text("new")
    mounted.unmount()
    assert "No space left" in mounted.log()
    assert len(published(volume).entries) == 52
    assert "No space left" in refused_mount(volume, state, mounted.path, "--foreground", code=1)

    (state / "ballast").unlink()
    run("mount", "-o", "remount,ro", state)
    assert "Read-only" in refused_mount(volume, state, mounted.path, "--foreground", code=1)
    anyway = mount(volume, state=state, options="noledger")
    assert ((anyway / "file").read_text(), anyway.status()["ledger"]) == ("new", None)

    run("mount", "-o", "remount,rw", state)
    put_back()
    mounted.start()
    assert error_of((mounted / "file").read_text) == "EIO"


def test_an_export_written_from_the_manual_is_taken_whole(volume, scratch, long):
    known, count = stored_root(volume).keys, 1_000_000 if long else 21_000
    fields = random.Random(1)
    entries = [fields.randbytes(48) + struct.pack(">QBBQQ", 5, 0, 1, 9, 5) for _ in range(count)]
    body = struct.pack(">8sH32sII", b"RTNFSLGR", 1, known.record.volume_id, 1, 0)
    key = keys.derive(known.record.volume_id, known.epoch_keys[1], "rtnfs ledger")
    body += b"".join(entries)
    (scratch / "in").write_bytes(body + hmac.digest(key, body, "sha256"))
    ledger("import", volume, scratch / "state", scratch / "in", timeout=600)
    ledger("export", volume, scratch / "state", scratch / "out")
    assert (scratch / "out").read_bytes()[:-32].endswith(b"".join(sorted(entries)))


@pytest.mark.alarms
def test_a_home_on_nfs_serves_two_machines_at_once(volume, mount, mount_plain):
    """Each reaches the state folder through an NFS client of its own, so they share no memory."""
    homes = [mount_plain() / volume.name for _ in range(2)]
    homes[0].mkdir()
    wait_until(homes[1].exists)
    ann, ben = (mount(volume, state=home) for home in homes)
    written = set()
    for turn in range(3):
        for each, home in zip((ann, ben), homes, strict=True):
            (each / (name := f"{turn} of {each.pid}")).write_text("old")
            put_back = remember(stored_root(volume) / name)
            (each / name).write_text("new")
            written.add((stored_root(volume) / name).id)
            # Opening the ledger moves the recent entries into the database.
            exported = home / "exported"
            ledger("export", volume, home, exported)
            assert all(known in exported.read_bytes() for known in written)
    put_back()
    assert wait_until(lambda: name in os.listdir(ann))
    assert error_of((ann / name).read_text) == "EIO"
    assert set(alarms(ann)) == {("rollback", f"/{name}")}
    for each in (ann, ben):
        assert each.status()["ledger_error"] is None
        each.unmount()
    assert rows(ann) == len(written) + 1


def test_a_ledger_in_wal_mode_leaves_it_once_nobody_else_has_it_open(volume, mounted):
    mounted.unmount()
    (path,) = mounted.state.glob("rtnfs/ledgers/*/ledger.db")
    with closing(sqlite3.connect(path)) as holder:
        assert holder.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
        holder.execute("SELECT * FROM objects").fetchall()
        mounted.start()
        (mounted / "file").touch()
        mounted.unmount()
    mounted.start()
    assert not list(path.parent.glob("*-wal"))
    mounted.unmount()
    assert rows(mounted) == 2


def test_a_mount_can_cover_its_own_ledger(mounted, scratch, cleanup):
    """Were the daemon to use a path into its own mount, it would wait for itself."""
    mounted.unmount()
    mounted.state = shutil.copytree(mounted.state, mounted / "state")
    (path,) = mounted.state.glob("rtnfs/ledgers/*/recent")
    recent = cleanup.enter_context(path.open("r+b", buffering=0))
    mounted.start()
    (mounted / "first").touch()
    slot = next(filter(any, iter(lambda: recent.read(256), b"")))
    os.pwrite(recent.fileno(), slot * 4096, 0)  # every bucket is full

    trace = scratch / "trace"
    command = ["strace", "-fo", trace, "-e", "trace=%file,fdatasync", "-p", f"{mounted.pid}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        (mounted / "second").touch()
        tracer.terminate()
    assert "fdatasync" in trace.read_text()
    assert "/ledgers/" not in trace.read_text()


@pytest.mark.alarms
def test_a_committed_write_succeeds_though_the_ledger_fails(volume, mounted, mount):
    recent = Path(mounted.status()["ledger"]) / "recent"
    with open(mounted / "file", "ab", buffering=0) as file:
        good = recent.read_bytes()
        os.truncate(recent, 0)
        file.write(b"once")
        wait_until(lambda: mounted.status()["unwritten_bytes"] == 0)
        assert "is damaged" in mounted.status()["ledger_error"]
        assert of_mount(mounted)("mount_ledger_failing") == 1
        recent.write_bytes(good)
        os.fsync(file.fileno())
    assert (mount(volume) / "file").read_bytes() == b"once"


def test_an_export_under_a_retired_epoch_is_refused(volume, mounted, scratch):
    ledger("export", volume, mounted.state, scratch / "export")
    public = rtnfs("identity", "new", scratch / "identity").stdout.strip()
    rtnfs("key", "add", volume.share, "bob", "--recipient", public, *volume.quick_access())
    rtnfs("key", "remove", volume.share, "bob", *volume.quick_access())
    ledger("import", volume, scratch / "state", scratch / "export")
    mounted.rtnfs("rekey", mounted)
    assert (
        "retired" in ledger("import", volume, scratch / "state", scratch / "export", code=6).stderr
    )
