"""rtnfs versions and rtnfs restore."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from support.acl import BLOCK, pattern
from support.commands import RTNFS, refusal, rtnfs, run
from support.slots import KeyedTeam, Slots
from support.snapshots import take
from support.terminal import Terminal
from support.trees import differences, error_of, random_tree, snapshot
from support.usage import MIB
from support.waiting import wait_until


def restore(path, *options, name="then", **more):
    return rtnfs("restore", path, "--from", name, *options, **more)


def versions(path, **options):
    return json.loads(rtnfs("versions", path, "--json", **options).stdout)["versions"]


def identities(root):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in root.rglob("*")}


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def test_versions_are_distinct_and_outlast_the_folder(team):
    alice, bob, _ = team.mounts
    file = alice / "a/b/file\n"
    take(alice, "before")
    file.parent.mkdir(parents=True)
    file.write_text("one")
    file.chmod(0o666)
    os.utime(file, (5, 5))
    take(alice, "first")
    file.chmod(0o646)
    take(alice, "chmod")
    team.slots.rotate()
    alice.rtnfs("rekey", alice)
    take(alice, "rekey")
    (bob / "a/b/file\n").write_text("two")
    os.utime(file, (5, 5))
    take(alice, "disguised")
    (bob / "a/b/file\n").write_text("three")
    take(alice, "last")
    assert [each["live"] for each in versions(file)] == [False, False, True]
    shutil.rmtree(alice / "a")
    found = versions("a/b/file\n", cwd=alice)
    assert [(each["snapshots"], each["size"], each["deleted"]) for each in found] == [
        (["first", "chmod", "rekey"], 3, False),
        (["disguised"], 3, False),
        (["last"], 5, True),
    ]
    assert (found[0]["snapshot"], found[0]["time"]) == ("rekey", 5)
    assert [found[i]["writer"].split("@")[0] for i in (0, 2)] == ["alice", "bob"]
    last = rtnfs("versions", file).stdout.splitlines()[-1]
    assert last.startswith("last ") and "bob@" in last and last.endswith("(then deleted)")

    restore(file, name="first")
    assert file.read_text() == "one" and file.parent.stat().st_mode & 0o777 == 0o755
    assert versions(file)[-1] | {"snapshot": None, "live": True} == versions(file)[-1]
    (alice / "a").chmod(0o700)
    assert "may lack versions" in refusal("versions", bob / "a/b/file\n", code=7)


def test_a_look_up_does_not_wait_for_another_in_its_folder(server, volume, mount, make_proxy):
    proxy = make_proxy(server)
    slow = mount(volume, via=proxy, options="actimeo=60")
    folder = take(slow, "then").parent
    assert os.listdir(folder) == ["then"]
    with proxy.paused(60):
        proxy.clear()
        first = subprocess.Popen(["test", "-d", folder / "then"])
        wait_until(lambda: proxy.sent)
        # No snapshot can have this name, so the mount need not ask.
        assert subprocess.Popen(["test", "-d", folder / "!"]).wait(20) == 1
    assert first.wait(60) == 0


def test_a_tree_comes_back_whole_and_what_is_right_is_left_alone(mounted, scratch, vast):
    tree = mounted / "tree"
    tree.mkdir()
    random_tree(tree, "restore", 48)
    with open(mounted / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"middle", vast // 2)
        file.truncate(vast)
    take(mounted, "then")
    then, untouched = snapshot(tree), identities(tree)
    assert restore(mounted).stdout.startswith("0 restored")
    assert identities(tree) == untouched
    restore(tree, "--to", mounted / "copy")
    assert differences(snapshot(mounted / "copy"), then) == []

    run("rm", "-r", tree, mounted / "sparse")
    restore(mounted)
    assert differences(snapshot(tree), then) == []
    untouched = identities(tree)
    assert restore(mounted).stdout.startswith("0 restored")
    assert identities(tree) == untouched and (mounted / "copy").exists()
    restore(mounted / "sparse", "--to", scratch / "outside")
    for path in (mounted / "sparse", scratch / "outside"):
        assert (path.stat().st_size, path.stat().st_blocks < 100) == (vast, True)
        with open(path, "rb") as file:
            assert os.pread(file.fileno(), 7, vast // 2) == b"middle\0"


def test_what_another_client_has_just_done_is_seen(volume, mount):
    victim, other = mount(volume, options="actimeo=60"), mount(volume)
    for name in ("gone/file", "kept/moved", "kept/shut", "kept/deleted", "kept/listed"):
        (victim / name).parent.mkdir(exist_ok=True)
        (victim / name).write_text("then")
    take(victim, "then")
    then = snapshot(victim)
    run("rm", "-r", other / "gone", other / "kept/deleted", other / "kept/listed")
    (other / "kept/moved").rename(other / "added")
    (other / "kept/shut").chmod(0o600)
    assert versions(victim / "kept/listed")[-1]["deleted"]
    restore(victim, "--overwrite")
    other.remount()
    (other / "added").unlink()
    assert differences(snapshot(other), then) == []


def test_nothing_is_overwritten_unasked(mounted, cleanup):
    for name in ("changed", "gone", "shut", "first"):
        (mounted / name).write_text("then")
    os.link(mounted / "first", mounted / "second")
    take(mounted, "then")
    then, inode = snapshot(mounted), (mounted / "second").stat().st_ino
    before = (mounted / "changed").stat()
    (mounted / "changed").write_text("evil")
    os.utime(mounted / "changed", ns=(before.st_atime_ns, before.st_mtime_ns))
    (mounted / "shut").chmod(0o600)
    os.setxattr(mounted / "shut", "user.new", b"")
    run("rm", mounted / "gone", mounted / "first")
    (mounted / "added").write_text("new")

    *listed, last = restore(mounted, code=1, input="y\n").stderr.splitlines()
    assert sorted(listed) == [f"differs: {mounted}/{name}" for name in ("changed", "shut")]
    assert "--overwrite" in last and (mounted / "gone").read_text() == "then"
    assert (mounted / "first").stat().st_ino == inode
    for answer, code, text in (("\n", 1, "evil"), ("y\n", 0, "then")):
        terminal = Terminal(cleanup, "restore", mounted, "--from", "then")
        terminal.answer("Overwrite them? [y/N]", answer)
        assert terminal.process.wait(30) == code and "compared" in terminal.shown
        assert (mounted / "changed").read_text() == text
    (mounted / "added").unlink()
    assert differences(snapshot(mounted), then) == []


def test_private_files_go_into_no_open_folder(mounted, scratch):
    private, shared = mounted / "private", scratch / "shared"
    (private / "deep").mkdir(parents=True)
    (private / "deep/file").write_text("secret")
    private.chmod(0o700)
    take(mounted, "then")
    (private / "deep/file").unlink()
    private.chmod(0o750)
    shared.mkdir()
    for options in ((), ("--to", shared)):
        assert "more open than it was" in restore(private, *options, code=1).stderr
    assert os.listdir(private / "deep") == os.listdir(shared) == []
    shared.chmod(0o1777)
    assert "own name" in restore(private, "--to", shared, "--overwrite", code=2).stderr
    restore(private, "--overwrite")
    assert (private / "deep/file").exists() and private.stat().st_mode & 0o777 == 0o700


def test_links_in_the_live_tree_lead_nowhere(mounted, scratch):
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "file").write_text("precious")
    (mounted / "folder").mkdir()
    for name in ("folder/file", "soft", "hard", "taken", "program"):
        (mounted / name).write_text("then")
    (mounted / "program").chmod(0o4755)
    take(mounted, "then")
    run("rm", "-r", *(mounted / name for name in ("folder", "soft", "hard", "taken")))
    (mounted / "folder").symlink_to(outside)
    (mounted / "soft").symlink_to(outside / "file")
    (mounted / "private").write_text("then")
    (mounted / "private").chmod(0o600)
    os.link(mounted / "private", mounted / "hard")
    (mounted / "taken/added").mkdir(parents=True)
    precious = snapshot(outside)

    assert f"differs: {mounted}/folder\n" in restore(mounted / "folder/file", code=1).stderr
    to = ("--to", mounted / "folder/file", "--overwrite")
    assert "symbolic link" in restore(mounted / "soft", *to, code=1).stderr
    failure, _ = restore(mounted, "--overwrite", code=1).stderr.splitlines()
    assert failure.startswith(f"not restored: {mounted}/taken: ") and "move that away" in failure
    assert snapshot(outside) == precious and (mounted / "taken/added").is_dir()
    assert {(mounted / name).read_text() for name in ("folder/file", "soft", "hard")} == {"then"}
    assert (mounted / "private").stat().st_mode & 0o777 == 0o600
    assert not list(mounted.path.glob(".rtnfs-*"))
    assert "set-id" in restore(mounted / "program", "--to", outside / "program", code=7).stderr
    assert (outside / "program").stat().st_mode & 0o7777 == 0o755


def test_taking_over_someone_elses_file_is_told_of(team):
    alice, bob, _ = team.mounts
    alice.path.chmod(0o777)
    bob.remount()
    (alice / "hers").write_text("then")
    (bob / "his").write_text("then")
    take(bob, "then")
    (alice / "hers").unlink()
    (bob / "his").unlink()
    assert restore(alice / "hers").stderr == ""
    assert "you now own 1 restored file of" in restore(alice / "his").stderr


def test_rules_and_seals_let_in_nobody_new(team):
    alice, bob, carol = team.mounts
    names = ["kept", "deleted", "cleared", "later", "sealed", "sealed-deleted", "same"]
    for name in names:
        (alice / name).write_bytes(pattern(0))
        if name != "later":
            rtnfs("acl", "set", alice / name, "bob:read", *["--sealed"] * ("sealed" in name))
    old = take(alice, "then")
    assert (old / "later").read_bytes() == pattern(0)
    rtnfs("acl", "set", alice / "later", "bob:read")
    for name in ("kept", "cleared", "sealed"):
        (alice / name).write_bytes(bytes(BLOCK))
    rtnfs("acl", "clear", alice / "cleared")
    run("rm", *(alice / name for name in ("deleted", "later", "sealed-deleted")))

    told = restore(alice, "--overwrite").stderr
    private = {"deleted", "cleared", "later", "sealed-deleted"}
    assert {name for name in names if f"kept private: {alice}/{name}:" in told} == private
    restore(alice / "same", "--to", alice / "copy")
    for name in [*names, "copy"]:
        assert (alice / name).read_bytes() == pattern(0)
        assert error_of((carol / name).read_bytes) == "EACCES", name
    assert {name for name in names if error_of((bob / name).read_bytes)} == private
    assert (alice / "kept").stat().st_mode & 0o777 == 0o644
    for name in ("sealed", "sealed-deleted"):
        assert json.loads(rtnfs("acl", "show", alice / name, "--json").stdout)["sealed"]
    assert restore(alice).stdout.startswith("0 restored")
    assert restore(carol / "same").stdout.startswith("0 restored")
    assert "Permission denied" in restore(carol / "same", "--to", carol / "x", code=7).stderr


@pytest.mark.parametrize(
    "how", [pytest.param(signal.SIGTERM, marks=pytest.mark.long), signal.SIGKILL]
)
def test_an_interruption_loses_nothing(server, volume, mount, make_proxy, how):
    proxy, data = make_proxy(server), os.urandom(24 * MIB)
    direct, slow = mount(volume), mount(volume, via=proxy)
    (direct / "file").write_bytes(data)
    take(direct, "then")
    (direct / "file").write_text("now")
    # The snapshot's blocks are held back until the signal has been sent.
    proxy.clear()
    proxy.on_received = lambda bytes_: (len(proxy.received) > MIB and hold()) or bytes_
    signalled = []

    def hold():
        if not signalled:
            signalled.append(how)
            command.send_signal(how)

    command = subprocess.Popen([RTNFS, "restore", slow / "file", "--from", "then", "--overwrite"])
    assert command.wait(60) == (1 if how == signal.SIGTERM else -how)
    proxy.on_received = None
    assert (slow / "file").read_text() == "now"
    assert len(os.listdir(slow)) == 1 + (how == signal.SIGKILL)
    restore(slow / "file", "--overwrite")
    assert os.listdir(slow) == ["file"] and (direct / "file").read_bytes() == data


def test_an_ordinary_user_restores_into_shut_folders(volume, mount, make_account):
    account = make_account()
    mounted = mount(volume, account=account)

    def shell(script):
        return account.run("sh", "-ec", f"cd {mounted}; {script}").stdout

    listing = "find . -mindepth 1 -printf '%p %m %T@\\n' | sort; cat */*"
    shell("mkdir a b c; for d in a b c; do echo $d >$d/f; done; chmod 444 */f; chmod 555 a b")
    then = shell(listing)
    take(mounted, "then")
    shell("chmod 755 a b; rm -rf a b/f c/f; chmod 555 b; chmod 0 c")
    mounted.rtnfs("restore", mounted, "--from", "then", "--overwrite")
    assert shell(listing) == then


def test_bad_input_is_refused_by_name(volume, mounted, mount, scratch):
    def refused(path, *options, name="then", code=1):
        return refusal("restore", path, "--from", name, *options, code=code)

    file = mounted / "file"
    file.write_text("then")
    take(mounted, "then")
    assert "--from" in refusal("restore", file, code=2)
    assert "no snapshot 'absent'" in refused(file, name="absent")
    assert "has no" in refused(mounted / "absent")
    assert "neither there now" in refusal("versions", mounted / "absent")
    assert "not inside" in refused(scratch) and "not inside" in refusal("versions", scratch)
    assert "own name" in refused(file, "--to", scratch, code=2)
    assert "make it first" in refused(file, "--to", scratch / "absent/file")
    assert "live volume" in refusal("versions", mounted / ".snapshots/then/file", code=2)
    for folder in (mounted / "part", scratch / "part"):
        folder.mkdir()
    script = f"mount --bind {mounted}/part part; touch part/new; {RTNFS} versions part/new"
    assert "only part" in run("unshare", "-m", "sh", "-ec", script, cwd=scratch, code=1).stderr
    renamed, without = (mount(volume, options=f"snapdir={name}") for name in ("past", ""))
    assert "snapdir" in refused(without / "file")
    (without / ".snapshots/then").mkdir(parents=True)
    (without / ".snapshots/then/file").write_text("forged")
    mounted.remount()
    assert "hides" in refused(file, "--overwrite") and "hides" in refusal("versions", file)
    (renamed / "file").unlink()
    restore(renamed / "file")
    assert (renamed / "file").read_text() == "then"
