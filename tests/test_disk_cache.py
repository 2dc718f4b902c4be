"""The disk cache: what it saves, what it may hold, and that nothing rests on it."""

import json
import os
import random
import threading
from pathlib import Path

import pytest

from support.commands import rtnfs, run
from support.disk import fill
from support.metrics import of_mount
from support.operations import LocalSide, Side, play
from support.trees import differences, error_of, random_tree, snapshot
from support.waiting import wait_until

pytest_plugins = ["support.laptops", "support.team_fixtures"]

MIB = 1 << 20
long = pytest.mark.long


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def used(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.glob("rtnfs/*/*"))


def fill_and_read(laptop):
    """Leave a tree in the cache, and give its snapshot."""
    random_tree(laptop.mount.path, 1, 30)
    (laptop / "large").write_bytes(noise(9 * MIB + 5))
    laptop.mount.remount()
    tree = snapshot(laptop.mount)
    laptop.mount.unmount()
    return tree


@pytest.mark.tsan
def test_a_remount_fetches_only_what_has_changed(laptop, mount, volume):
    tree = fill_and_read(laptop)
    laptop.mount.start()
    assert differences(snapshot(laptop.mount), tree) == []
    hits, misses = laptop.hits_and_misses()
    assert hits > 9 * MIB
    assert misses < hits / 100
    assert of_mount(laptop.mount.path)("mount_disk_cache_hit_bytes_total") >= hits
    assert laptop.mount.status()["disk_cache"]["bytes"] >= used(laptop.mount.cache) > 9 * MIB
    laptop.mount.unmount()

    other = mount(volume)
    with (other / "large").open("r+b") as file:
        file.seek(5 * MIB)
        file.write(b"changed")
    other.sync()
    laptop.mount.start()
    assert (laptop / "large").read_bytes() == (other / "large").read_bytes()
    assert 0 < laptop.hits_and_misses()[1] < 2 * MIB


def scramble(files):
    chance = random.Random(2)
    for path in files:
        with path.open("r+b") as file:
            for _ in range(20):
                file.seek(chance.randrange(path.stat().st_size))
                file.write(b"damage")


def truncate(files):
    for path in files:
        os.truncate(path, path.stat().st_size // 2 + 1)


def exchange(files):
    contents = [path.read_bytes() for path in files]
    for path, foreign in zip(files, contents[1:] + contents[:1], strict=True):
        path.write_bytes(foreign)


def put_in_pipes(files):
    for path in files:
        path.unlink()
        os.mkfifo(path)


@pytest.mark.parametrize(
    "harm", [scramble, *(pytest.param(h, marks=long) for h in (truncate, exchange, put_in_pipes))]
)
def test_a_damaged_cache_is_a_miss(laptop, harm):
    tree = fill_and_read(laptop)
    harm([*laptop.cached_files(), laptop.mount.cache / "rtnfs/size"])
    laptop.mount.start()
    assert differences(snapshot(laptop.mount), tree) == []
    assert laptop.hits_and_misses()[1] > 2 * MIB
    assert laptop.mount.status()["alarm_count"] == 0


@pytest.mark.parametrize("seed", [5, pytest.param(6, marks=long)])
def test_the_model_holds_while_the_cache_is_evicted_and_deleted(make_laptop, scratch, seed, long):
    laptop = make_laptop(options="disk_cache=1M,cache=8M")
    (scratch / "local").mkdir()
    local, chance, hits = LocalSide(scratch / "local"), random.Random(seed), 0
    done = threading.Event()

    def keep_deleting():
        while not done.wait(0.3):
            laptop.delete_cache()

    deleter = threading.Thread(target=keep_deleting)
    for turn in range(30 if long else 4):
        assert play(chance, local, Side(laptop.mount), 300) > 20
        laptop.mount.remount()
        found = snapshot(laptop.mount, times=False)
        assert differences(found, snapshot(local.root, times=False)) == []
        hits += laptop.hits_and_misses()[0]
        if turn == (20 if long else 2):
            laptop.mount.unmount()
            assert used(laptop.mount.cache) <= MIB
            laptop.mount.start()
            deleter.start()
    done.set()
    deleter.join()
    assert hits


@long
def test_mounts_share_it_and_its_limit(make_laptop, mount, make_volume):
    laptop = make_laptop(options="disk_cache=16M")
    (laptop / "file").write_bytes(noise(10 * MIB))
    laptop.mount.remount()
    (laptop / "file").read_bytes()
    laptop.mount.kill()
    beside = make_laptop(state=laptop.mount.state)
    assert (beside / "file").read_bytes() == noise(10 * MIB)
    assert beside.hits_and_misses()[0] > 5 * MIB
    beside.mount.unmount()

    other = mount(
        make_volume(), options="disk_cache=16M", state=laptop.mount.state, keeps_cache=True
    )
    (other / "file").write_bytes(noise(12 * MIB, 1))
    other.remount()
    (other / "file").read_bytes()
    other.remount()
    assert 12 * MIB < used(other.cache) <= 16 * MIB
    assert (other / "file").read_bytes() == noise(12 * MIB, 1)
    assert other.status()["disk_cache"]["miss_bytes"] == 0


@long
def test_it_leaves_the_last_tenth_of_its_disk(mount, volume, new_folder, cleanup):
    def free_share():
        facts = os.statvfs(disk)
        return facts.f_bavail / facts.f_blocks

    disk = new_folder("disk")
    run("mount", "-t", "tmpfs", "-o", "size=20M", "tmpfs", disk)
    cleanup.callback(run, "umount", "-l", disk)
    mounted = mount(volume, env={"XDG_CACHE_HOME": disk})
    (mounted / "file").write_bytes(noise(40 * MIB))
    mounted.remount()
    assert (mounted / "file").read_bytes() == noise(40 * MIB)
    mounted.remount()
    assert 0.1 <= free_share() < 0.6
    fill(disk / "another program's")
    wait_until(lambda: free_share() >= 0.1)


def test_it_can_be_turned_off(make_laptop):
    laptop = make_laptop(options="disk_cache=0")
    (laptop / "file").write_bytes(noise(MIB))
    laptop.mount.remount()
    (laptop / "file").read_bytes()
    assert "no disk cache" in laptop.pin("file", code=1).stderr
    assert laptop.mount.status()["disk_cache"] is None
    laptop.mount.unmount()
    assert list(laptop.mount.cache.iterdir()) == []


def test_it_holds_no_block_of_a_file_with_rules(laptop):
    (laptop / "tree").mkdir()
    for name in ("ruled", "later"):
        (laptop / "tree" / name).write_bytes(noise(MIB))
    rtnfs("acl", "grant", laptop / "tree/ruled", "--blocks", "0", "bob")
    laptop.mount.remount()
    snapshot(laptop / "tree")
    assert json.loads(laptop.mount.rtnfs("pin", laptop / "tree", "--json").stdout)["left_out"] == 1
    assert MIB < used(laptop.mount.cache) < 1.5 * MIB
    rtnfs("acl", "grant", laptop / "tree/later", "--blocks", "0", "bob")
    snapshot(laptop / "tree")
    laptop.await_current()
    assert used(laptop.mount.cache) < MIB / 8
    laptop.board()
    assert (laptop / "tree/later").stat().st_size == MIB
    assert error_of((laptop / "tree/later").read_bytes) == "EACCES"


@long
def test_it_does_not_open_what_has_been_closed(make_laptop, mounted, volume):
    (mounted / "folder").mkdir()
    for name in ("file", "folder/inside"):
        (mounted / name).write_text("for all, at first")
    mounted.sync()
    bob = make_laptop(volume.quick_access("bob"))
    snapshot(bob.mount)
    bob.mount.unmount()
    (mounted / "file").chmod(0o600)
    (mounted / "folder").chmod(0o711)
    mounted.sync()
    bob.mount.start()
    assert error_of((bob / "file").read_text) == "EACCES"
    assert error_of(os.listdir, bob / "folder") == "EACCES"


def test_a_thief_finds_no_name_or_content(laptop):
    def write(word):
        (laptop / f"telltale-pin/telltale-{word}").write_text(f"telltale {word} " * 20000)
        (laptop / f"telltale-pin/link-{word}").symlink_to("telltale-target")
        os.setxattr(laptop / f"telltale-pin/telltale-{word}", "user.telltale", b"telltale" * 400)

    (laptop / "telltale-pin").mkdir()
    (laptop / "telltale-unpinned").write_text("telltale " * 20000)
    write("before")
    laptop.mount.remount()
    snapshot(laptop.mount)
    laptop.pin("telltale-pin")
    write("online")
    laptop.board()
    write("offline")
    held = Path(f"/proc/{laptop.mount.pid}/fd").iterdir()
    drafts = [fd for fd in held if "/spool/#" in os.readlink(fd)]
    files = [path for path in laptop.mount.state.rglob("*") if path.is_file()]
    assert {"spool", "pins"} <= {path.parent.name for path in files}
    assert drafts
    assert used(laptop.mount.cache) > 600_000
    assert not [path for path in files if "telltale" in str(path)]
    assert run("grep", "-la", "telltale", *files, *drafts, code=1).stdout == ""


def test_a_removed_members_cache_opens_nothing_new(make_laptop, crew, mount_person, volume):
    bob = crew.add("bob", "--role", "member", user="bob")
    alice = mount_person(crew.admin)
    (alice / "tree").mkdir()
    (alice / "tree/file").write_text("old")
    laptop = make_laptop(bob.access)
    laptop.pin("tree")
    laptop.board()
    crew.key(crew.admin, "remove", "bob")
    wait_until(lambda: not error_of((alice / "tree/file").write_text, "new"))
    (alice / "tree/added").write_text("new")
    alice.sync()
    assert {path.name: path.read_text() for path in (laptop / "tree").iterdir()} == {"file": "old"}

    # Even with all that a member's machine has cached since, laid over their own.
    laptop.mount.unmount()
    fresh = make_laptop()
    fresh.pin("tree")
    fresh.mount.unmount()
    (own,), (other,) = (each.mount.cache.glob("rtnfs/*.pinned") for each in (laptop, fresh))
    kept = laptop.mount.cache / "kept"
    run("cp", "-a", own, kept)
    run("cp", "-aT", other, own)
    thief = laptop.mount.rtnfs(
        "mount", volume.share, laptop.mount, *bob.access,
        "-o", f"port={laptop.link.port},soft,timeo=10", code=None,
    )  # fmt: skip
    if thief.returncode == 0:
        assert error_of((laptop / "tree/added").read_text) == "ETIMEDOUT"
        laptop.mount.rtnfs("unmount", laptop.mount)

    run("cp", "-aT", kept, own)
    laptop.mount.start()
    laptop.link.plug_in()
    wait_until(lambda: laptop.mount.status()["lock_state"] == "locked")
    assert error_of((laptop / "tree/file").read_text) == "EKEYREVOKED"
    assert list(laptop.mount.state.glob("rtnfs/pins/*")) == []
