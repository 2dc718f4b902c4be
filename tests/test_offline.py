"""Pinned trees: keeping them current, and working on them with no server."""

import errno
import fcntl
import json
import os
import random
import tempfile
import threading

import pytest

from support.bursts import Burst, view_of
from support.commands import run
from support.conflicts import SUFFIX, conflicts_of, contents, shell
from support.disk import fill
from support.trees import differences, error_of, random_tree, snapshot
from support.waiting import wait_until

pytest_plugins = ["support.laptops"]

MIB = 1 << 20
long = pytest.mark.long
GIT = """git() { command git -c user.name=a -c user.email=a@example.org -c gc.auto=0 "$@"; }; """


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def git(folder, script):
    return run("sh", "-ec", GIT + script, cwd=folder).stdout


@pytest.fixture
def pinned(laptop):
    """A Laptop whose folder "tree", with a "file" in it, is pinned."""
    (laptop / "tree").mkdir()
    (laptop / "tree/file").write_text("old\n")
    laptop.pin("tree")
    return laptop


@pytest.mark.tsan
@pytest.mark.parametrize("delay", [0, pytest.param(0.04, marks=long)])
def test_two_people_commit_to_one_git_tree(make_laptop, mount, volume, delay):
    laptop, other = make_laptop(delay=delay), mount(volume)
    here, there = laptop / "work/repo", other / "work/repo"
    there.mkdir(parents=True)
    git(there, "git init -qb main; echo old | tee both mine theirs; git add .; git commit -qm old")
    other.sync()
    laptop.pin("work/repo")
    laptop.board()

    many = "for n in $(seq 40); do echo $n {0} >{0}-$n; done; "
    edit = many + "echo {0} >both; echo {0} >>{0}; git add .; git commit -qm {0}; git rev-parse @"
    (here / "large").write_bytes(noise(5 * MIB))
    mine = git(here, edit.format("mine")).strip()
    theirs = git(there, edit.format("theirs")).strip()
    other.sync()
    assert "server is away" in laptop.mount.rtnfs("sync", laptop.mount, code=5).stderr
    assert "only on this machine" in laptop.mount.rtnfs("unmount", laptop.mount).stderr
    laptop.mount.await_exit()
    laptop.mount.start()
    assert git(here, "git fsck; git status --short; git log --format=%s") == "mine\nold\n"
    (here / "after").write_text("a second mount\n")
    laptop.arrive()

    for folder in (there, here):
        wait_until(lambda folder=folder: (folder / "after").exists())
        found = {SUFFIX.sub("~", path.name): path for path in folder.iterdir()}
        assert {name: found[name].read_text() for name in ("both", "both~", "mine", "theirs")} == {
            "both": "theirs\n",
            "both~": "mine\n",
            "mine": "old\nmine\n",
            "theirs": "old\ntheirs\n",
        }
        assert found["large"].read_bytes() == noise(5 * MIB)
        for side in ("mine", "theirs"):
            assert all(found[f"{side}-{n}"].read_text() == f"{n} {side}\n" for n in range(1, 41))
        branches = git(folder, "git fsck --no-dangling; git branch --format='%(objectname)'")
        assert branches.split() == [theirs, mine]
    names = ("both", ".git/index", ".git/refs/heads/main", ".git/COMMIT_EDITMSG")
    assert conflicts_of(laptop.mount) == sorted(("kept_both", f"/work/repo/{n}") for n in names)
    assert list(laptop.mount.state.glob("rtnfs/spool/*.spool")) == []

    laptop.await_current()
    tree = snapshot(there)
    laptop.board()
    assert differences(snapshot(here), tree) == []


def test_a_pin_follows_others_and_is_never_evicted(make_laptop, mount, volume):
    laptop, other = make_laptop(options="disk_cache=12M"), mount(volume)
    (other / "tree").mkdir()
    random_tree(other / "tree", 3, 20)
    (other / "filler").write_bytes(noise(16 * MIB))
    other.sync()
    error = laptop.pin(".", code=1).stderr
    assert "needs 1" in error
    assert "room for 1" in error
    assert laptop.mount.status()["pins"] == []
    laptop.pin("tree")

    (other / "tree/large").write_bytes(noise(3 * MIB + 1))
    with (other / "tree/sparse").open("wb") as file:
        file.seek(3 * MIB)
        file.write(b"end")
    other.sync()
    wait_until(lambda: laptop.mount.status()["head"] == other.status()["head"])
    laptop.await_current()
    assert (laptop / "filler").read_bytes() == noise(16 * MIB)
    (laptop / "tree/own").write_text("written just before leaving")
    tree = snapshot(laptop / "tree")
    laptop.board()
    assert laptop.mount.status()["pins"] == ["/tree"]
    assert differences(snapshot(laptop / "tree"), tree) == []

    laptop.mount.rtnfs("unpin", laptop / "tree")
    assert "not pinned" in laptop.mount.rtnfs("unpin", laptop / "tree", code=1).stderr
    assert list(laptop.mount.cache.glob("rtnfs/*.pinned/*")) == []
    laptop.mount.unmount()
    with pytest.raises(AssertionError, match="exited with 5"):
        laptop.mount.start()


def test_only_what_is_pinned_works_and_no_lock_does(make_laptop, open_fd):
    laptop = make_laptop(options="soft,timeo=10")
    shell(laptop.mount.path, "mkdir tree beside; echo old | tee tree/file beside/file")
    laptop.mount.remount()
    contents(laptop.mount.path)
    laptop.pin("tree")
    laptop.board()
    file = open_fd(laptop / "tree/file", os.O_RDWR)
    os.write(file, b"new\n")
    os.fsync(file)
    assert error_of(fcntl.lockf, file, fcntl.LOCK_EX) == "ENOLCK"
    assert error_of(fcntl.flock, file, fcntl.LOCK_SH) == "ENOLCK"
    assert error_of((laptop / "beside/file").read_text) == "ETIMEDOUT"
    assert error_of((laptop / ".git").stat) == "ENOENT"
    laptop.arrive()
    fcntl.lockf(file, fcntl.LOCK_EX)
    assert contents(laptop.mount.path)["tree/file"] == "new\n"


@pytest.mark.tsan
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=long) for seed in range(2, 6))])
def test_the_model_holds_through_kills_locks_and_returns(make_laptop, mount, volume, seed, long):
    laptop = make_laptop(options="soft,timeo=50")
    burst = Burst(seed, laptop / "tree", sync_share=0.02)
    laptop.pin("tree")

    def work():
        for _ in range(400 if long else 60):
            burst.step()

    def kill():
        laptop.mount.kill()
        laptop.mount.start()

    def lock():
        laptop.mount.rtnfs("lock", laptop.mount)
        laptop.mount.rtnfs("unlock", laptop.mount, "--passfile", volume.recovery_file)

    for _ in range(3 if long else 1):
        work()
        laptop.board()
        for event in (kill, lock, laptop.mount.remount):
            work()
            event()
            burst.check()
        laptop.link.plug_in()
        while laptop.mount.status()["offline"]:
            work()
        burst.check()
        laptop.await_current()
    assert conflicts_of(laptop.mount) == []
    burst.check(root=mount(volume) / "tree")


@pytest.mark.parametrize("loses", ["replies", pytest.param("calls", marks=long)])
def test_work_goes_on_when_the_link_falls_silent(pinned, mount, volume, loses):
    """The append and the rename are in flight, and must each happen once."""
    tree = pinned / "tree"
    shell(tree, "mkdir folder; echo old >folder/moved")
    pinned.await_current()
    with (tree / "file").open("ab", buffering=0) as log:
        contents(tree)
        setattr(pinned.link, "on_received" if loses == "replies" else "on_sent", lambda _: b"")
        for connection in pinned.link.urgent:
            connection.cut()
        pinned.link.refusing = True
        mover = threading.Thread(target=os.rename, args=(tree / "folder/moved", tree / "folder/to"))
        mover.start()
        log.write(b"in flight\n")
        os.fsync(log.fileno())
        mover.join()
        log.write(b"offline\n")
        pinned.link.on_received = pinned.link.on_sent = None
        pinned.link.cut()
        pinned.arrive()
        log.write(b"back\n")
    expected = {"file": "old\nin flight\noffline\nback\n", "folder": None, "folder/to": "old\n"}
    assert contents(mount(volume) / "tree") == contents(tree) == expected
    assert conflicts_of(pinned.mount) == []


@long
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_model_holds_on_a_link_that_comes_and_goes(make_laptop, mount, volume, seed):
    laptop = make_laptop(delay=0.04)
    burst = Burst(seed, laptop / "tree", sync_share=0.01)
    laptop.pin("tree")
    for _ in range(3):
        for change in (laptop.link.pause, laptop.link.resume):
            timer = threading.Timer(burst.random.random() / 2, change)
            timer.start()
            while timer.is_alive():
                burst.step()
            for _ in range(100):
                burst.step()
            burst.check()
        if seed % 2:  # or else the link goes again in mid-delivery
            laptop.arrive()
    laptop.arrive()
    assert conflicts_of(laptop.mount) == []
    assert view_of(mount(volume) / "tree") == view_of(laptop / "tree")


@long
def test_a_conflict_over_a_file_with_two_names_keeps_both_sides(pinned, mount, volume):
    os.link(pinned / "tree/file", pinned / "tree/second")
    pinned.board()
    shell(pinned / "tree", "echo first >file; rm file; echo mine >second")
    assert contents(pinned / "tree") == {"second": "mine\n"}
    other = mount(volume)
    shell(other / "tree", "echo theirs >second")
    pinned.arrive()
    assert contents(other / "tree") == {"file": "theirs\n", "second": "theirs\n", "file~": "mine\n"}


@long
@pytest.mark.parametrize("user", ["alice", "bob"])
def test_files_stay_private_in_a_folder_that_both_have_made(pinned, mount, volume, user):
    (pinned / "tree").chmod(0o777)
    pinned.board()
    shell(pinned / "tree", "mkdir -m 777 both; chmod 700 both; echo secret >both/new")
    shell(mount(volume, user) / "tree", "mkdir -m 777 both")
    pinned.arrive()
    (path,) = (mount(volume) / "tree").glob("*/new")
    assert path.read_text() == "secret\n"
    assert path.parent.stat().st_mode & 0o777 == 0o700


@long
def test_a_file_that_has_lost_both_its_names_keeps_what_was_written(pinned, mount, volume):
    os.link(pinned / "tree/file", pinned / "tree/second")
    pinned.board()
    shell(pinned / "tree", "echo one >file; echo two >>second")
    other = mount(volume)
    shell(other / "tree", "rm file second")
    pinned.arrive()
    assert list(contents(other / "tree").values()) == ["one\ntwo\n"]


@long
def test_work_that_cannot_be_shown_is_not_read_round(pinned, volume):
    pinned.board()
    shell(pinned / "tree", "echo mine >>file")
    pinned.mount.rtnfs("lock", pinned.mount)
    pinned.delete_cache()
    pinned.mount.rtnfs("unlock", pinned.mount, "--passfile", volume.recovery_file)
    threading.Timer(0.5, pinned.link.plug_in).start()
    shell(pinned.mount.path, "sed -i s/old/new/ tree/file")
    assert contents(pinned / "tree") == {"file": "new\nmine\n"}


@long
def test_new_work_does_not_wait_behind_what_was_refused(make_laptop, mounted, volume):
    shell(mounted.path, "mkdir -m 777 tree tree/shut")
    bob = make_laptop(volume.quick_access("bob"))
    bob.pin("tree")
    bob.board()
    (bob / "tree/shut/file").write_text("refused")
    (mounted / "tree/shut").chmod(0o755)
    bob.link.plug_in()
    wait_until(lambda: bob.mount.status()["held_operations"])
    bob.mount.unmount(code=1)
    bob.link.unplug()
    bob.mount.start()
    (bob / "tree/file").write_text("delivered")
    bob.link.plug_in()
    wait_until(lambda: not bob.mount.status()["offline"])
    assert (mounted / "tree/file").read_text() == "delivered"


@long
def test_a_change_above_a_pin_does_not_stop_an_offline_mount(pinned, mount, volume):
    pinned.mount.unmount()
    other = mount(volume)
    (other / "unrelated").write_text("new")
    other.unmount()
    pinned.mount.rtnfs("verify", volume.share, *volume.quick_access())
    pinned.link.unplug()
    pinned.mount.start()
    assert contents(pinned / "tree") == {"file": "old\n"}


@long
@pytest.mark.parametrize("blocks", [32, 2176])
def test_a_file_that_ends_with_a_whole_block_is_appended_to_offline(laptop, volume, blocks):
    data = noise(blocks * 4096)
    (laptop / "file").write_bytes(data)
    laptop.pin("file")
    laptop.board()
    writer = threading.Thread(target=shell, args=(laptop.mount.path, "echo more >> file"))
    writer.start()
    writer.join(10)
    has_waited = writer.is_alive()
    laptop.arrive()
    writer.join()
    assert not has_waited
    assert (laptop / "file").read_bytes() == data + b"more\n"


@long
def test_many_pins_in_one_deep_folder(laptop):
    for number in range(12):
        (laptop / f"a/b/c/d/e/f/{number}").mkdir(parents=True)
        laptop.pin(f"a/b/c/d/e/f/{number}", timeout=10)
    assert laptop.mount.status()["pins_current"]


def test_open_files_last_from_offline_to_online(pinned, mount, volume):
    pinned.board()
    (pinned / "tree/new").mkdir()
    with (
        (pinned / "tree/file").open("rb") as removed,
        tempfile.TemporaryFile(dir=pinned / "tree", buffering=0) as nameless,
        (pinned / "tree/new/file").open("wb", buffering=0) as named,
    ):
        for file in (nameless, named):
            file.write(noise(2 * MIB))
            os.fsync(file.fileno())
        (pinned / "tree/file").unlink()
        pinned.arrive()
        assert removed.read() == b"old\n"
        for file in (nameless, named):
            file.write(b"more")
            os.fsync(file.fileno())
        os.posix_fadvise(nameless.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(nameless.fileno(), 3 * MIB, 0) == noise(2 * MIB) + b"more"
    other = mount(volume)
    assert (other / "tree/new/file").read_bytes() == noise(2 * MIB) + b"more"
    assert os.listdir(other / "tree") == ["new"]


@long
def test_a_full_spool_refuses_the_writer_and_loses_nothing(
    make_laptop, mount, volume, scratch, cleanup
):
    disk, image = scratch / "disk", scratch / "image"
    disk.mkdir()
    run("mkfs.ext4", "-q", "-m", "0", image, "48M")
    run("mount", "-o", "loop", image, disk)
    cleanup.callback(run, "umount", "-l", disk)
    laptop = make_laptop(state=disk)
    (laptop / "tree").mkdir()
    laptop.pin("tree")
    laptop.board()
    fill(disk / "filler", spare_blocks=2000)
    written = []
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        while True:
            with (laptop / f"tree/{len(written)}").open("wb") as file:
                file.write(data := noise(300_000, len(written)))
            written.append(data)
    assert len(written) > 5
    assert [(laptop / f"tree/{n}").read_bytes() for n in range(len(written))] == written
    (disk / "filler").unlink()
    (laptop / "tree/later").write_text("there is room again")
    laptop.arrive()
    other = mount(volume)
    assert [(other / f"tree/{n}").read_bytes() for n in range(len(written))] == written
    assert (other / "tree/later").read_text() == "there is room again"


@long
def test_deleting_the_cache_loses_no_offline_work(pinned, mount, volume):
    pinned.board()
    shell(pinned / "tree", "echo new >>file; echo new >added")
    pinned.delete_cache()
    pinned.mount.unmount()
    with pytest.raises(AssertionError, match="no longer has what was pinned"):
        pinned.mount.start()
    pinned.link.plug_in()
    pinned.mount.start()
    expected = {"file": "old\nnew\n", "added": "new\n"}
    assert contents(mount(volume) / "tree") == expected
    pinned.delete_cache()
    wait_until(lambda: len(pinned.cached_files()) == 4)
    pinned.await_current()
    pinned.board()
    assert contents(pinned / "tree") == expected


@long
def test_what_the_server_would_refuse_is_refused_offline(make_laptop, mounted, volume):
    shell(
        mounted.path, "mkdir -m 1777 tree tree/shut; chmod 755 tree/shut; cd tree; echo a >public"
    )
    shell(mounted / "tree", "echo a >private; chmod 600 private")
    mounted.sync()
    bob = make_laptop(volume.quick_access("bob"))
    assert json.loads(bob.mount.rtnfs("pin", bob / "tree", "--json").stdout)["left_out"] == 1
    bob.board()
    assert [
        error_of((bob / "tree/private").read_text),
        error_of((bob / "tree/public").write_text, "b"),
        error_of((bob / "tree/shut/new").write_text, "b"),
        error_of((bob / "tree/public").unlink),
        error_of((bob / "tree/public").chmod, 0o666),
        error_of((bob / "tree/own").write_text, "b"),
    ] == ["EACCES", "EACCES", "EACCES", "EPERM", "EPERM", None]
    bob.arrive()
    assert (mounted / "tree/own").read_text() == "b"


@long
def test_an_old_passphrase_does_not_mount_offline(make_laptop, volume, scratch):
    laptop = make_laptop(volume.access())
    laptop.pin(".")
    laptop.mount.unmount()
    new = scratch / "new.pass"
    new.write_text("another staple of some other horse's battery\n")
    port = ["-o", f"port={laptop.link.port}"]
    laptop.mount.rtnfs(
        "key", "passwd", volume.share, *volume.access(), *port, "--new-passfile", new
    )
    laptop.link.unplug()
    with pytest.raises(AssertionError, match="exited with 3"):
        laptop.mount.start()
    volume.passfile.write_text(new.read_text())
    laptop.mount.start()
    assert os.listdir(laptop.mount) == []
