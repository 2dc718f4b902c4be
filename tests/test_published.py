"""The published ledger: what it catches for a machine that has seen nothing, and heads."""

import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.commands import CHECKOUT, refusal, rtnfs, run
from support.ledgers import alarms, index_path, ledger, published, refused_mount
from support.metrics import of_mount
from support.published import BY_WRITER, FOLDER
from support.stored import stored_root
from support.tampering import copy_volume, remember
from support.trees import error_of
from support.waiting import wait_until

pytest_plugins = ["support.team_fixtures"]


def append(mounted, line):
    with open(mounted / "file", "a") as file:
        file.write(f"{line}\n")
        file.flush()
        os.fsync(file.fileno())


def write_nine_times(volume, mount, **options):
    for number in range(9):
        other = mount(volume, **options)
        append(other, number)
        other.unmount()


def both_readers(volume, scratch, *options, code):
    """Decrypt the stored volume on a new machine, and give what rtnfs printed."""
    key = ["--passfile", volume.recovery_file]
    out = scratch / os.urandom(4).hex()
    stored = out.with_suffix(".stored")
    run("cp", "-a", volume.stored, stored)
    if not options:
        run(sys.executable, CHECKOUT / "tests/reader.py", stored, f"{out}2", *key, code=code)
    env = {"XDG_STATE_HOME": f"{out}.state"}
    return rtnfs("decrypt", stored, out, *key, *options, env=env, code=code)


@pytest.fixture
def frozen_ledger(cleanup):
    """frozen_ledger(volume) keeps the server from storing any more of it, until it is undone."""

    def freeze(volume):
        folder = volume.stored / FOLDER
        run("chattr", "+i", folder)
        cleanup.callback(run, "chattr", "-i", folder)
        return lambda: run("chattr", "-i", folder)

    return freeze


@pytest.mark.alarms
def test_a_state_that_never_existed_is_shown_to_nobody(volume, mounted, mount, scratch):
    (mounted / "f").write_text("old")
    earlier = mount(volume)
    assert (earlier / "f").read_text() == "old"
    earlier.unmount()
    put_back = remember(stored_root(volume) / "f")
    (mounted / "f").write_text("new")
    (mounted / "later").write_text("later")
    mounted.unmount()
    both_readers(volume, scratch, code=0)
    put_back()

    earlier.start()
    for each in (earlier, mount(volume)):
        assert (each / "later").read_text() == "later"
        assert error_of((each / "f").read_text) == "EIO"
        assert alarms(each) == [("rollback", "/f")]
        assert "key slot 'alice' has published" in each.status()["alarms"][0]["reason"]
    assert "rolled-back: /f" in rtnfs("verify", volume.share, *volume.quick_access(), code=6).stdout
    assert "outdated: /f" in both_readers(volume, scratch, code=6).stdout
    both_readers(volume, scratch, "--no-ledger", code=0)


@pytest.mark.alarms
def test_a_running_mount_reads_what_others_publish_by_itself(volume, mounted, mount):
    watcher = mount(volume)
    (mounted / "f").write_text("old")
    put_back = remember(stored_root(volume) / "f")
    (mounted / "f").write_text("new")
    newest = (stored_root(volume) / "f").generation, (stored_root(volume) / "f").id
    wait_until(
        lambda: getattr(published(volume).entries.get(newest[1]), "generation", 0) == newest[0]
    )
    put_back()
    wait_until(lambda: watcher.status()["head"] == mounted.status()["head"])
    assert error_of((watcher / "f").read_text) == "EIO"

    (machine,) = watcher.status()["machines"]
    assert machine["slot"] == "alice" and machine["seconds_ago"] < 60
    assert mounted.status()["machines"] == []
    assert re.search(
        r"alice on \w{8}: last heard from \d+ seconds ago", watcher.rtnfs("status", watcher).stdout
    )


@pytest.mark.alarms
def test_a_published_write_that_is_dropped_stops_the_next_writer(volume, mounted, mount):
    append(mounted, "first")
    put_back = remember(stored_root(volume) / "file")
    append(mounted, "lost")
    mounted.unmount()
    put_back()
    assert error_of(append, mount(volume), "next") == "EIO"

    write_nine_times(volume, mount, options="noledger")
    mounted.start()
    for each in (mounted, mount(volume)):
        assert error_of((each / "file").read_text) == "EIO"
        assert each.status()["health"] == "rollback"


def test_dropping_the_publication_too_is_a_fork(volume, mounted, mount):
    append(mounted, "first")
    mounted.sync()
    backup = copy_volume(volume)
    append(mounted, "lost")
    mounted.unmount()
    assert "(a rollback)" in refused_mount(backup, mounted.state, mounted.path)
    write_nine_times(backup, mount)
    assert "(a fork)" in refused_mount(backup, mounted.state, mounted.path)


@pytest.mark.alarms
@pytest.mark.local_disk
@pytest.mark.parametrize("is_dropped", [True, False])
def test_a_killed_machine_knows_whether_its_write_has_survived(
    volume, mounted, mount, frozen_ledger, is_dropped
):
    append(mounted, "first")
    mounted.sync()
    put_back = remember(stored_root(volume) / "file")
    thaw = frozen_ledger(volume)
    append(mounted, "unpublished")
    assert "published ledger" in mounted.rtnfs("sync", mounted).stderr
    assert "published ledger" in mounted.status()["ledger_error"]
    assert of_mount(mounted)("mount_ledger_failing") == 1
    mounted.kill()
    thaw()
    if is_dropped:
        put_back()
    write_nine_times(volume, mount)
    recipient = run("age-keygen", "-y", input=run("age-keygen").stdout).stdout.strip()
    adding = ["key", "add", volume.share, "bob", "--recipient", recipient, *volume.quick_access()]
    rtnfs(*adding, env={"XDG_STATE_HOME": mounted.state})  # which publishes, but no entries

    mounted.start()
    mounted.sync()
    assert error_of((mounted / "file").read_text) == ("EIO" if is_dropped else None)
    assert mounted.status()["health"] == ("rollback" if is_dropped else "ok")


@pytest.mark.alarms
@pytest.mark.local_disk
def test_a_loss_is_noticed_by_a_large_publication_that_comes_second(
    volume, mounted, mount, frozen_ledger
):
    append(mounted, "first")
    mounted.sync()
    twin = copy_volume(volume)
    write_nine_times(twin, mount)
    theirs = stored_root(twin) / "file"
    thaw = frozen_ledger(volume)
    append(mounted, "unpublished")
    for number in range(300):
        (mounted / f"{number}").touch()
    mounted.rtnfs("sync", mounted)
    index_path(volume).write_bytes(index_path(twin).read_bytes())
    thaw()
    mounted.sync()
    run("cp", "-a", theirs.path, volume.stored)
    mounted.remount()
    assert error_of((mounted / "file").read_text) == "EIO"
    assert "than this machine has seen (a fork)" in mounted.log()


@pytest.mark.alarms
def test_a_lease_hides_no_state_that_has_been_published(volume, mount):
    """The reader's copy stands for a server that recalls nothing, and shows it the new index."""
    writer = mount(volume)
    (writer / "folder").mkdir()
    writer.sync()
    copy = copy_volume(volume)
    reader = mount(copy, options="actimeo=1")
    assert os.listdir(reader / "folder") == []
    (writer / "folder/new").touch()
    writer.sync()
    index_path(copy).write_bytes(index_path(volume).read_bytes())
    wait_until(lambda: error_of(os.listdir, reader / "folder") == "EIO", timeout=10)


@pytest.mark.local_disk
def test_the_next_mount_publishes_what_a_killed_one_has_left(volume, mounted, frozen_ledger):
    thaw = frozen_ledger(volume)
    append(mounted, "unpublished")
    mounted.kill()
    thaw()
    stored = stored_root(volume) / "file"
    assert stored.id not in published(volume).entries
    mounted.start()
    entry = wait_until(lambda: published(volume).entries.get(stored.id))
    assert (entry.generation, entry.flags) == (stored.generation, BY_WRITER)


@pytest.mark.local_disk
def test_writes_that_are_never_published_raise_no_alarm(volume, mounted, mount, frozen_ledger):
    append(mounted, "first")
    mounted.unmount()
    thaw = frozen_ledger(volume)
    for number in range(9):
        destroyed = mount(volume)
        append(destroyed, number)
        destroyed.kill()
    thaw()
    write_nine_times(volume, mount, options="noledger")
    mounted.start()
    for each in (mounted, mount(volume)):
        assert len((each / "file").read_text().splitlines()) == 19

    stored = stored_root(volume) / "file"
    assert published(volume).entries[stored.id].generation < stored.generation
    assert ledger("publish", volume, mounted.state).stdout == "Objects published: 1\n"
    assert published(volume).entries[stored.id].generation == stored.generation


@pytest.mark.tsan
def test_machines_that_publish_at_once_lose_no_entry(volume, mount, long):
    mounts = [mount(volume) for _ in range(10)]
    (mounts[0] / "file").touch()

    def work(number):
        (mounts[number] / f"{number}").mkdir()
        for turn in range(30 if long else 2):
            append(mounts[number], number)
            for name in range(150 if number < 3 else 1):  # enough for segments, and merges
                (mounts[number] / f"{number}/{turn}-{name}").touch()
            mounts[number].sync()
        assert mounts[number].status()["ledger_error"] is None
        mounts[number].unmount()

    with ThreadPoolExecutor(len(mounts)) as pool:
        list(pool.map(work, range(len(mounts))))
    assert published(volume).index.runs
    assert "Objects published: 0" in ledger("publish", volume, mounts[0].state).stdout
    mounts[0].rtnfs("verify", volume.share, *volume.quick_access())
    objects = len([path for path in volume.stored.rglob("*") if len(path.name) == 32]) + 1
    entries = published(volume).entries.values()
    assert (len(entries), {entry.flags for entry in entries} - {BY_WRITER, 0}) == (objects, set())
    assert sum(entry.flags == BY_WRITER for entry in entries) >= objects - 2


def test_merging_keeps_it_small_and_forgets_what_is_deleted(volume, mounted, mount, scratch):
    (mounted / "many").mkdir()
    for turn in range(4):
        for number in range(300):
            (mounted / f"many/{turn}-{number}").touch()
        mounted.sync()
    whole = published(volume)
    assert len(whole.entries) == 1202
    named = {digest.hex() for run in whole.index.runs for digest, _ in run}
    assert {path.suffix[1:] for path in whole.folder.iterdir()} == {"index", *named}

    other = mount(volume)
    (cached,) = other.state.glob("rtnfs/ledgers/*/segments/*")
    good = cached.read_bytes()
    other.unmount()
    cached.write_bytes(bytes(len(good)))
    other.start()
    assert len(list((other / "many").iterdir())) == 1200 and cached.read_bytes() == good
    both_readers(volume, scratch, code=0)

    shutil.rmtree(mounted / "many")
    mounted.unmount()
    assert sum(path.stat().st_size for path in whole.folder.iterdir()) < len(good) // 2
    wait_until(lambda: not cached.exists())


@pytest.mark.alarms
@pytest.mark.parametrize("sees", ["publication", "file"])
def test_two_histories_meet(volume, mount, sees):
    ann = mount(volume, options="actimeo=0")
    (ann / "file").write_text("start")
    (ann / "own").write_text("start")
    ann.sync()
    twin = copy_volume(volume)
    ben = mount(twin)
    for each, name in ((ann, "own"), (ann, "own"), (ann, "own"), (ben, "file"), (ben, "file")):
        (each / name).write_text("apart")
        each.sync()
    if sees == "file":
        theirs = stored_root(twin) / "file"
        run("cp", "-a", theirs.path, volume.stored)
        assert error_of((ann / "file").read_text) == "EIO"
        (alarm,) = ann.status()["alarms"]
    else:
        index_path(twin).write_bytes(index_path(volume).read_bytes())
        (alarm,) = wait_until(lambda: ben.status()["alarms"])
        assert (ben / "file").read_text() == "apart"
        assert error_of((ben / "own").read_text) == "EIO"
    assert alarm["kind"] == "rollback" and "(a fork)" in alarm["reason"]


def test_a_head_refuses_an_older_or_forked_volume(volume, mounted, mount, make_volume, scratch):
    (mounted / "file").write_text("old")
    early = ledger("head", volume, mounted.state).stdout
    backup = copy_volume(volume)
    (mounted / "file").write_text("new")
    (head,) = ledger("head", volume, mounted.state).stdout.splitlines()
    assert json.loads(ledger("head", volume, scratch / "reader", "--json").stdout) == {"head": head}
    mounted.unmount()

    def refused(target, token, code=6):
        return refused_mount(target, scratch / "new", mounted.path, "--head", token, code=code)

    assert "older than the head (a rollback)" in refused(backup, head)
    for command in (["verify"], ["key", "list"], ["doctor"], ["ledger", "accept"]):
        for target, code in ((volume, 0), (backup, 6)):
            arguments = [*command, target.share, *volume.quick_access(), "--head", head]
            if command == ["doctor"]:
                arguments.remove("--passfile"), arguments.remove(volume.recovery_file)
            rtnfs(*arguments, env={"XDG_STATE_HOME": scratch / os.urandom(4).hex()}, code=code)
    assert "older than the head" in both_readers(backup, scratch, "--head", head, code=6).stderr
    both_readers(volume, scratch, "--head", head, code=0)
    assert "older than" in refused_mount(
        backup, scratch, mounted.path, "-o", f"noledger,head={head}"
    )

    other = mount(backup, options=f"head={early.strip()}")
    for _ in range(2):
        (other / "file").write_text("another")
        other.sync()
    assert "another history than the head (a fork)" in refused(backup, head)
    assert "another volume" in refused(make_volume(), head)
    for typo in ("head", head[:-1], head[:20] + "01"[head[20] == "0"] + head[21:], f"{head} x"):
        assert "mistyped" in refused(volume, typo, code=2)
    ledger("head", volume, mounted.state, "--head", f"\ufeff {head.upper()}\r\n")


def test_an_invitation_carries_a_head(crew, mounted, scratch):
    volume, path = crew.volume, scratch / "invitation"
    (mounted / "file").write_text("old")
    mounted.sync()
    put_back, old = remember(stored_root(volume) / "file"), index_path(volume).read_bytes()
    (mounted / "file").write_text("new")
    options = ["--their-profile", crew.profile("bob")[1], "--output", path, *crew.admin.access]
    mounted.rtnfs("invite", crew.share, "bob", *options)
    mounted.unmount()
    put_back()
    index_path(volume).write_bytes(old)
    assert keys.Invitation(path.read_text()).head == stored_root(volume).keys.record.head
    assert "(a rollback)" in refusal("join", path, code=6)
