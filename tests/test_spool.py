"""What becomes of changes that a mount has accepted, and could not deliver in time."""

import json
import os
import re
import signal
import threading

import pytest

from support.conflicts import conflicts_of, contents, shell
from support.team import Team
from support.trees import error_of
from support.waiting import wait_until


class Laptop:
    """A mount whose link can be taken away in mid-burst."""

    def __init__(self, volume, mount, link):
        self.volume, self.link = volume, link
        self.mount = mount(volume, via=link)

    def work_cut_off(self, script):
        """The script's changes are all in the spool afterwards, and the link is still down."""
        self.mount.begin_burst(self.mount.path, *self.mount.path.rglob("*"))
        contents(self.mount.path)
        self.mount.sync()
        self.link.pause()
        shell(self.mount.path, script)

    def kill(self):
        self.mount.kill()
        self.link.cut()
        self.link.resume()

    def spool(self, command, *arguments, **options):
        access = [*self.volume.quick_access(), "-o", f"port={self.link.port}"]
        return self.mount.rtnfs("spool", command, self.volume.share, *arguments, *access, **options)

    def spool_file(self):
        (path,) = self.mount.state.glob("rtnfs/spool/*.spool")
        return path


@pytest.fixture
def laptop(volume, mount, make_proxy):
    return Laptop(volume, mount, make_proxy(volume.server))


START = """echo old | tee plan.odt log removed both-removed replaced moved chmodded edited closed
    mkdir emptied gone"""
MINE = """echo mine >plan.odt; echo again >>plan.odt; echo mine >>log; echo mine >new.txt
    mkdir shared; echo mine >shared/a; echo mine >shared/same; rm removed both-removed
    rmdir emptied
    echo mine >tmp; mv tmp replaced; mv moved away; chmod 600 chmodded; echo mine >gone/file
    mkdir clash; echo mine >clash/file; echo mine >alone
    mv edited backup; chmod 666 closed; mkdir -m 700 private; echo mine >private/a"""
THEIRS = """echo theirs >plan.odt; echo theirs >>log; echo theirs >new.txt
    mkdir shared; echo theirs >shared/b; echo theirs >shared/same; echo theirs >removed
    rm both-removed moved; echo theirs >emptied/file; echo theirs >replaced; echo theirs >chmodded
    rmdir gone; echo theirs >clash; echo theirs >edited; chmod 600 closed; mkdir private"""
BOTH = {
    "plan.odt": "theirs\n",
    "plan~.odt": "mine\nagain\n",
    "log": "old\ntheirs\nmine\n",
    "new.txt": "theirs\n",
    "new~.txt": "mine\n",
    "shared": None,
    "shared/a": "mine\n",
    "shared/b": "theirs\n",
    "shared/same": "theirs\n",
    "shared/same~": "mine\n",
    "private": None,
    "private~": None,
    "private~/a": "mine\n",
    "removed": "theirs\n",
    "emptied": None,
    "emptied/file": "theirs\n",
    "replaced": "theirs\n",
    "replaced~": "mine\n",
    "chmodded": "theirs\n",
    "gone": None,
    "gone/file": "mine\n",
    "clash": "theirs\n",
    "clash~": None,
    "clash~/file": "mine\n",
    "alone": "mine\n",
    "edited": "theirs\n",
    "closed": "old\n",
}
CONFLICTS = [
    *(("kept_both", f"/{n}") for n in ("clash", "new.txt", "plan.odt", "private", "replaced")),
    ("kept_both", "/shared/same"),
    ("not_moved", "/edited"),
    ("not_moved", "/moved"),
    ("not_removed", "/emptied"),
    ("not_removed", "/removed"),
    ("remade", "/gone"),
]


@pytest.mark.tsan
@pytest.mark.parametrize("is_killed", [pytest.param(False, marks=pytest.mark.long), True])
def test_both_sides_of_a_conflict_are_kept(laptop, mount, volume, open_fd, is_killed):
    mine = laptop.mount
    shell(mine.path, START)
    laptop.work_cut_off(MINE)
    if is_killed:
        laptop.kill()
    other = mount(volume, options="actimeo=0")
    shell(other.path, THEIRS)
    if is_killed:
        mine.start()
    else:
        laptop.link.resume()
        root = os.open(mine.path, os.O_RDONLY)
        errors = [error_of(os.fsync, root), error_of(os.fsync, root)]
        os.close(root)
        assert errors == ["EIO", None]

    assert contents(other.path) == BOTH
    wait_until(lambda: not error_of(contents, mine.path) and contents(mine.path) == BOTH)
    assert [(other / name).stat().st_mode & 0o777 for name in ("chmodded", "closed")] == [0o600] * 2
    assert re.search(r"/plan.odt: .* yours is plan.conflict-", mine.rtnfs("status", mine).stdout)
    mine.remount()
    assert conflicts_of(mine) == CONFLICTS
    assert mine.status()["spooled_operations"] == 0
    mine.rtnfs("status", mine, "--clear-conflicts")
    assert conflicts_of(mine) == []
    mine.rtnfs("verify", volume.share, *volume.quick_access())


def test_a_write_that_waits_through_a_conflict_spares_the_other_side(laptop, mount, volume, long):
    mine, other = laptop.mount, mount(volume, options="actimeo=0")
    (mine / "file").write_text("old\n")
    waiting = [(), (os.ftruncate, 2), *[(os.posix_fallocate, 0, 99)] * long]
    for count, call in enumerate(waiting, 1):  # a later copy must not take an earlier one's id
        mine.begin_burst(mine.path, mine / "file")
        mine.sync()
        laptop.link.pause()
        fd = os.open(mine / "file", os.O_WRONLY | os.O_TRUNC)
        (other / "file").write_text("theirs\n")
        os.write(fd, b"mine")
        threading.Timer(0.8, laptop.link.resume).start()
        assert not call or error_of(call[0], fd, *call[1:]) == "EIO"
        assert error_of(os.close, fd) == "EIO"
        assert (other / "file").read_text() == "theirs\n"
        assert [path.read_text() for path in mine.path.glob("file.conflict-*")] == [""] * count


def test_a_copy_is_closed_to_those_whom_a_new_rule_shuts_out(laptop, mount, volume):
    shell(laptop.mount.path, "echo old text >file")
    laptop.work_cut_off("printf new | dd of=file conv=notrunc")
    laptop.kill()
    other = mount(volume, options="actimeo=0")
    (other / "file").write_text("a secret\n")
    other.rtnfs("acl", "set", other / "file")
    laptop.mount.start()
    (copy,) = other.path.glob("file.conflict-*")
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("newecret\n", 0o600)


def test_changes_follow_a_folder_that_another_client_has_moved(laptop, mount, volume):
    shell(laptop.mount.path, "mkdir -p above/folder")
    laptop.work_cut_off("echo mine >above/folder/file")
    laptop.kill()
    other = mount(volume, options="actimeo=0")
    (other / "above").rename(other / "moved")
    laptop.mount.start()
    assert contents(other.path) == {
        "moved": None,
        "moved/folder": None,
        "moved/folder/file": "mine\n",
    }
    assert conflicts_of(laptop.mount) == []


FILES = "mkdir folder; for n in 1 2 3; do echo secret-text-$n >folder/secret-name-$n; done"
SAVED = {"folder": None} | {f"folder/secret-name-{n}": f"secret-text-{n}\n" for n in (1, 2, 3)}


def test_the_spool_holds_only_ciphertext_and_is_saved_with_no_server(laptop, scratch):
    laptop.work_cut_off(FILES)
    laptop.kill()
    laptop.link.refusing = True
    assert b"secret" not in laptop.spool_file().read_bytes()
    assert laptop.spool_file().stat().st_mode & 0o077 == 0
    listed = json.loads(laptop.spool("list", "--json").stdout)
    assert listed["operations"] == 7
    assert listed["spools"][0]["items"][0] == {"operation": "make", "path": "/folder"}
    assert "write  /folder/secret-name-3" in laptop.spool("list").stdout

    assert "give a new folder" in laptop.spool("save", laptop.mount.state, code=1).stderr
    laptop.spool("save", scratch / "saved")
    assert contents(scratch / "saved") == SAVED
    assert json.loads(laptop.spool("list", "--json").stdout)["operations"] == 0
    assert "nothing of" in laptop.spool("save", scratch / "again", code=1).stderr


def test_two_spools_are_saved_apart_and_another_share_s_is_left_alone(laptop, scratch):
    folder = laptop.mount.state / "rtnfs/spool"
    for text in ("the first", "second"):
        laptop.work_cut_off(f"echo {text} >file")
        laptop.kill()
        laptop.spool_file().rename(scratch / laptop.spool_file().name)
        laptop.mount.start()
    laptop.kill()
    for path in scratch.glob("*.spool"):
        path.rename(folder / path.name)
    (folder / "other.spool").write_text("whose head is damaged")
    laptop.spool("save", scratch / "saved")
    assert [(scratch / f"saved/{n}/file").read_text() for n in (1, 2)] == [
        "the first\n",
        "second\n",
    ]
    laptop.spool("discard")
    assert os.listdir(folder) == ["other.spool"]


def test_locking_a_soft_mount_waits_for_its_spool(volume, mount, make_proxy):
    link = make_proxy(volume.server)
    mounted = mount(volume, via=link, options="soft,timeo=10")
    mounted.begin_burst()
    link.pause()
    (mounted / "file").write_text("text")
    link.refusing = True
    link.cut()
    mounted.rtnfs("lock", mounted, code=5)
    assert mounted.status()["lock_state"] == "locking"
    link.refusing = False
    link.resume()
    wait_until(lambda: mounted.status()["lock_state"] == "locked")
    assert (mount(volume) / "file").read_text() == "text"


def test_what_is_discarded_is_never_delivered(laptop):
    laptop.work_cut_off(FILES)
    assert "Discarded 0" in laptop.spool("discard").stdout  # the mount still has it
    laptop.kill()
    assert "Discarded 7" in laptop.spool("discard").stdout
    laptop.mount.start()
    assert contents(laptop.mount.path) == {}


def test_a_torn_tail_is_dropped(laptop):
    laptop.work_cut_off(FILES)
    laptop.kill()
    os.truncate(laptop.spool_file(), laptop.spool_file().stat().st_size - 10)
    laptop.mount.start()
    assert contents(laptop.mount.path) == SAVED | {"folder/secret-name-3": ""}
    assert not list(laptop.mount.state.glob("rtnfs/spool/*"))


@pytest.mark.parametrize("at", [pytest.param(20, marks=pytest.mark.long), -600])
def test_damage_is_reported_and_the_spool_left_as_it_is(laptop, scratch, at):
    laptop.work_cut_off(FILES)
    laptop.kill()
    damaged = bytearray(laptop.spool_file().read_bytes())
    damaged[at] ^= 1
    laptop.spool_file().write_bytes(damaged)
    laptop.mount.start()
    assert "damaged" in laptop.mount.log()
    assert laptop.mount.status()["damaged_spools"] == 1
    laptop.mount.rtnfs("sync", laptop.mount, code=1)
    laptop.spool("save", scratch / "saved", code=6)
    assert laptop.spool_file().read_bytes() == damaged
    if at < 0:
        assert contents(scratch / "saved").items() >= {("folder/secret-name-1", "secret-text-1\n")}
    laptop.spool("discard")
    laptop.mount.sync()


def test_what_the_server_refuses_stays_until_it_will_take_it(mounted, mount, volume, make_proxy):
    (mounted / "folder").mkdir()
    (mounted / "folder").chmod(0o777)
    link = make_proxy(volume.server)
    bob = mount(volume, "bob", via=link)
    bob.begin_burst(bob / "folder")
    bob.sync()
    link.pause()
    (bob / "folder/file").write_text("his")
    (mounted / "folder").chmod(0o755)
    link.resume()
    assert "could not be delivered" in bob.rtnfs("sync", bob, code=1).stderr
    assert bob.status()["held_operations"] == 2

    (mounted / "folder").chmod(0o777)
    wait_until(lambda: not error_of(os.utime, bob / "folder"))
    bob.begin_burst(bob / "folder")
    (bob / "folder/later").write_text("his too")
    bob.unmount(code=1)
    bob.start()
    assert contents(bob / "folder") == {"file": "his", "later": "his too"}


def test_someone_who_was_removed_can_still_save_their_spool(
    volume, mount_share, make_proxy, scratch
):
    team, link = Team(volume, scratch), make_proxy(volume.server)
    alice, bob = mount_share(volume.share, team.admin.access), team.add("bob")
    alice.path.chmod(0o777)
    his = mount_share(volume.share, bob.access, via=link)
    his.begin_burst()
    link.pause()
    (his / "file").write_text("his")
    his.kill()
    link.cut()
    team.key(team.admin, "remove", "bob")
    his.rtnfs("spool", "save", volume.share, scratch / "saved", *bob.access)
    assert contents(scratch / "saved") == {"file": "his"}


@pytest.mark.parametrize("was_applied", [False, True])
def test_bytes_that_are_unwritten_when_the_daemon_must_exit_are_kept(
    laptop, mount, volume, was_applied
):
    mine, link, data = laptop.mount, laptop.link, os.urandom(1_000_000)
    (mine / "log").write_text("old\n")
    log, large = (
        os.open(mine / "log", os.O_WRONLY | os.O_APPEND),
        os.open(mine / "large", os.O_WRONLY | os.O_CREAT),
    )
    link.on_received = lambda piece: b""
    link.on_sent = None if was_applied else link.on_received
    os.write(log, b"new\n")
    assert os.write(large, data) == len(data)  # in several pieces, of which the window takes some
    wait_until(lambda: len(link.sent) > 256 << 10)
    link.refusing = True
    link.cut()
    mine.process.send_signal(signal.SIGTERM)
    mine.await_exit(5)
    error_of(os.close, log), error_of(os.close, large)
    assert "kept in this machine's spool" in mine.log()

    mine.kill()
    link.on_sent, link.on_received, link.refusing = None, None, False
    mine.start()
    assert (mine / "log").read_text() == "old\nnew\n"
    assert (mine / "large").read_bytes() == data
    assert conflicts_of(mine) == []
