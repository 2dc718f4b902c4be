"""rtnfs mirror: what it fetches, what it refuses, and what a kill leaves."""

import fcntl
import itertools
import json
import os
import random
import re
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from support import damage
from support.acl import PolicyClient
from support.commands import RTNFS, refusal, rtnfs, run
from support.copies import bottom, decrypt, second_reader
from support.filling import filling
from support.mirrors import MIB, OWN, Mirror, kinds, write_at
from support.snapshots import HISTORY, as_root, listed, take
from support.stored import ClearObject, place, stored_root
from support.trees import differences, random_tree, snapshot
from support.waiting import wait_until

pytest_plugins = ["support.team_fixtures", "support.disk_fixtures"]

BOTH = pytest.mark.parametrize("keyless", ["carol", pytest.param(None, marks=pytest.mark.long)])


def furnish(root):
    (root / "a/b").mkdir(parents=True)
    (root / "c").mkdir()
    (root / "a/b/large").write_bytes(filling(MIB))
    for name in ("a/one", "a/b/two", "c/three"):
        (root / name).write_text(name)
    os.link(root / "a/one", root / "c/link")


def rearrange(root):
    """Turn two directories inside out, and change something of each other kind."""
    (root / "a/b").rename(root / "b")
    (root / "a").rename(root / "b/a")
    write_at(root / "b/large", MIB // 2, b"changed")
    (root / "b/two").rename(root / "b/a/two")
    shutil.rmtree(root / "c")
    (root / "c").write_text("a file now")
    (root / "d").mkdir()
    (root / "d/new").write_text("new")


@BOTH
def test_only_what_has_changed_is_fetched(volume, mounted, scratch, keyless):
    copy = Mirror(volume, scratch / "copy", keyless)
    furnish(mounted)
    large = mounted / "a/b/large"
    write_at(large, 9 * MIB, filling(MIB))
    first = copy.follow(mounted)
    assert (first["verified"], first["compared_all"]) == (not keyless, True)
    assert 2 * MIB < first["bytes"] < 2.1 * MIB
    second_reader(copy.path, scratch / "read", "--passfile", volume.recovery_file)
    assert (scratch / "read/a/b/large").read_bytes() == large.read_bytes()

    same = copy.run()
    assert (same["compared_all"], same["compared"], same["bytes"]) == (False, 0, 0)
    write_at(large, 5000, b"x")
    assert copy.follow(mounted)["bytes"] == 3 * 4096  # the block, and a page of each level
    rearrange(mounted)
    moved = copy.follow(mounted)
    assert not moved["compared_all"] and moved["bytes"] < 16 * 4096
    assert [item["kind"] for name, item in listed(mounted).items() if "mirror" in name] == [
        "temporary"
    ]


@pytest.mark.compresses
def test_without_its_snapshot_it_compares_headers(volume, mounted, scratch):
    copy = Mirror(volume, scratch / "copy")
    furnish(mounted)
    mounted.sync()
    copy.run("--keep", "3w")
    (kept,) = (item for item in listed(mounted).values() if item["kind"] == "temporary")
    assert 20 * 86400 < kept["ends"] - kept["time"] < 22 * 86400
    as_root("delete", volume, kept["name"])
    rearrange(mounted)
    report = copy.follow(mounted, "--keep", "none")
    assert report["compared_all"] and report["bytes"] < 16 * 4096
    assert all(item["kind"] != "temporary" for item in listed(mounted).values())


def set_only_xattr(file, value):
    """A long one spills out of the header, and still fits where the copy is decrypted."""
    for name in os.listxattr(file):
        os.removexattr(file, name)
    os.setxattr(file, "user.big", value)


def change_at_random(pick, root):
    paths = sorted(root.rglob("*"))
    folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    new, file = pick.choice(folders) / f"n{pick.getrandbits(32)}", pick.choice(files)
    offset = pick.choice([0, 15, 16, 127, 128, 2047, 2048, 2200]) * 4096 + pick.randrange(4096)
    with suppress(OSError):  # such as a directory that would go into itself
        pick.choice(
            [
                new.mkdir,
                lambda: new.write_bytes(filling(pick.randrange(100_000), pick)),
                lambda: write_at(file, offset, filling(pick.randrange(1, 90_000), pick)),
                lambda: os.truncate(file, offset),
                lambda: run("fallocate", "-p", "-o", offset // 2, "-l", offset + 1, file),
                lambda: set_only_xattr(file, pick.randbytes(pick.choice([10, 3700, 3800]))),
                lambda: pick.choice(paths).rename(new),
                lambda: file.replace(pick.choice(files)),
                lambda: os.link(file, new),
                lambda: file.chmod(pick.choice([0o600, 0o644])),
                lambda: len(files) > 9 and file.unlink(),
                lambda: len(folders) > 9 and shutil.rmtree(folders[-1]),
            ]
        )()


@pytest.mark.long
@pytest.mark.parametrize("keyless", ["carol", None])
@pytest.mark.parametrize("seed", range(3))
def test_it_follows_random_changes(volume, mounted, scratch, seed, keyless):
    copy, pick = Mirror(volume, scratch / "copy", keyless), random.Random(seed)
    random_tree(mounted.path, seed, 40)
    furnish(mounted)
    for number in range(25):
        for _ in range(pick.randrange(1, 8)):
            change_at_random(pick, mounted.path)
            if pick.random() < 0.1:
                take(mounted, f"s{pick.getrandbits(32)}")
        for name, item in listed(mounted).items():
            if item["kind"] == "manual" and number % 3 == 0:
                as_root("delete", volume, name)
        copy.follow(mounted)


@pytest.mark.long
def test_wide_and_deep_trees(volume, mounted, scratch):
    copy = Mirror(volume, scratch / "copy")
    for number in range(1200):
        (mounted / str(number)).write_text(str(number))
    copy.follow(mounted)
    for number in range(400):
        (mounted / str(number)).rename(mounted / f"moved-{number}")
    assert copy.follow(mounted)["removed"] == 400
    with bottom(mounted, make=True) as last, open(f"{last}/file", "w") as file:
        file.write("deep")
    mounted.sync()
    copy.run()
    with bottom(mounted) as last:
        write_at(f"{last}/file", 0, b"D")
    mounted.sync()
    assert copy.run()["fetched"] == 1
    rtnfs("decrypt", copy.path, scratch / "plain", "--passfile", volume.recovery_file)
    with bottom(scratch / "plain") as last, open(f"{last}/file") as file:
        assert file.read() == "Deep"
    run("rm", "-rf", scratch / "plain", copy.path)


def killed_at(copy, calls, number):
    """Whether the run was still going at that system call."""
    inject = f"inject={calls}:signal=KILL:when={number}"
    tracer = ["strace", "-f", "-o", "/dev/null", "-e", f"trace={calls}", "-e", inject]
    env = {"ASAN_OPTIONS": f"{os.environ['ASAN_OPTIONS']}:detect_leaks=0"}
    code = run(*tracer, RTNFS, *copy.command(), code=None, env=env).returncode
    assert code in (0, -9, 137)
    return code != 0


@contextmanager
def stopped_after_snapshot(copy):
    """A run that stands still where it stages the record, and afterwards succeeds."""
    trace = copy.path.with_suffix(".trace")
    trace.touch()
    tracer = ["strace", "-f", "-o", trace, "-e", "trace=unlinkat"]
    tracer += ["-e", "inject=unlinkat:signal=STOP:when=1"]
    env = {"ASAN_OPTIONS": f"{os.environ['ASAN_OPTIONS']}:detect_leaks=0"}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *tracer, RTNFS, *copy.command(), env=env)
        wait_until(lambda: "stopped by" in trace.read_text())
        try:
            yield
        finally:
            os.kill(int(re.search(r"(\d+) +unlinkat", trace.read_text())[1]), signal.SIGCONT)
        running.result()


@pytest.mark.parametrize(
    ("calls", "numbers"),
    [
        ("syncfs", (1, 2)),
        *(
            pytest.param(calls, range(1, 99), marks=pytest.mark.long, id=calls)
            for calls in ("syncfs", "renameat", "linkat", "unlinkat", "fsetxattr", "fsync")
        ),
    ],
)
def test_a_kill_leaves_one_copy_or_the_other(volume, mounted, scratch, calls, numbers):
    copy = Mirror(volume, scratch / "copy", "carol")
    furnish(mounted)
    copy.follow(mounted)
    old = snapshot(mounted)
    run("cp", "-a", copy.path, scratch / "before")
    rearrange(mounted)
    mounted.sync()
    new, switches = snapshot(mounted), 0
    for number in numbers:
        shutil.rmtree(copy.path)
        run("cp", "-a", scratch / "before", copy.path)
        if not killed_at(copy, calls, number):
            break
        if not (copy.path / "rtnfs.volume").exists():
            switches += 1
            key = ["--passfile", volume.recovery_file]
            assert "mirror --finish" in refusal("decrypt", copy.path, scratch / "plain", *key)
            if switches % 2:
                assert rtnfs("mirror", "--finish", copy.path).stdout == "The copy is whole.\n"
            else:
                assert "now whole" in rtnfs("mirror", "no-share", copy.path, code=2).stderr
            assert differences(copy.files(), new) == []
        assert copy.files() in (old, new)
    assert switches
    copy.follow(mounted)


def test_a_killed_run_is_resumed_and_trusts_only_what_is_whole(volume, mounted, scratch):
    copy = Mirror(volume, scratch / "copy", "carol")
    (mounted / "large").write_bytes(filling(4 * MIB))
    mounted.sync()
    assert killed_at(copy, "syncfs", 1)
    assert "no run has yet" in refusal("mirror", "--finish", copy.path)
    staged = max((copy.path / OWN / "staged").glob("?/*"), key=os.path.getsize)
    write_at(staged, place(0, 200) * 4096, b"what a power cut may leave")
    write_at(mounted / "large", 3 * MIB, b"changed meanwhile")
    assert MIB <= copy.follow(mounted)["bytes"] < 1.1 * MIB
    assert sum(item["kind"] == "temporary" for item in listed(mounted).values()) == 1


@pytest.mark.long
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_power_cut_in_the_switch_loses_nothing(volume, mounted, make_disk_server, number):
    machine = make_disk_server()
    copy = Mirror(volume, machine.disk / "copy", "carol")
    furnish(mounted)
    copy.follow(mounted)
    old = snapshot(mounted)
    rearrange(mounted)
    mounted.sync()
    assert killed_at(copy, "syncfs", number)
    machine.start()
    machine.cut_power()
    rtnfs("mirror", "--finish", copy.path)
    assert differences(copy.files(), old if number == 1 else snapshot(mounted)) == []
    copy.follow(mounted)


def test_with_a_key_it_lists_what_is_denied(crew, mount_person, scratch):
    bob = mount_person(crew.add("bob", "--role", "editor"))
    copy = Mirror(crew.volume, scratch / "copy")
    (bob / "in/private").mkdir(parents=True)
    for name in ("in/private/note", "in/line\nbreak", "ruled", "open"):
        (bob / name).write_text(name)
    (bob / "in/private").chmod(0o700)
    (bob / "in/line\nbreak").chmod(0o600)
    bob.rtnfs("acl", "set", bob / "ruled")
    bob.sync()
    lines = rtnfs(*copy.command(), code=7).stdout.splitlines()
    assert sorted(line.split(": ")[1] for line in lines if line.startswith("denied")) == [
        "/in/line\\x0abreak",
        "/in/private",
        "/ruled",
    ]
    (bob / "in/private").chmod(0o755)
    (bob / "in/line\nbreak").chmod(0o644)
    bob.sync()
    assert kinds(copy.run(code=7)) == ["denied"]
    bob.rtnfs("acl", "clear", bob / "ruled")  # which changes nothing in the volume
    assert not copy.run()["compared_all"]
    assert copy.files().keys() == snapshot(bob).keys()


@pytest.mark.long
def test_the_role_mirror_gets_everything_and_nobody_narrows_its_copy(crew, mount_person, scratch):
    """The files change after the snapshot, in the ways that shut it to everybody else."""
    bob = mount_person(crew.add("bob", "--role", "editor"))
    copy = Mirror(crew.volume, scratch / "copy", "carol")
    (bob / "private").mkdir(0o700)
    names = ("private/note", "overwritten", "cleared", "deleted", "replaced")
    for name in names:
        (bob / name).write_text(name)
        bob.rtnfs("acl", "set", bob / name)
    bob.sync()
    expected = snapshot(bob)
    with stopped_after_snapshot(copy):
        for name in ("overwritten", "cleared"):
            write_at(bob / name, 0, b"later")
        bob.rtnfs("acl", "clear", bob / "cleared")
        (bob / "deleted").unlink()
        (bob / "new").write_text("later")
        (bob / "new").replace(bob / "replaced")
        bob.sync()
    assert differences(copy.files(), expected) == []
    assert len(json.loads((copy.path / OWN / "rules.json").read_text())["files"]) == len(names)

    before = copy.stored()
    assert "role mirror" in refusal(*Mirror(crew.volume, copy.path).command(), code=7)
    assert copy.stored() == before
    copy.follow(bob)


@pytest.mark.long
def test_many_rules_are_carried(volume, mounted, scratch):
    """More files than fit in one request, and more ranges than in one reply."""
    copy = Mirror(volume, scratch / "copy", "carol")
    for number in range(700):
        (mounted / str(number)).touch()
    mounted.sync()
    files = [
        {"volume": each.volume_id.hex(), "object": each.id.hex(), "creator": each.principal}
        for each in map(ClearObject, volume.stored.glob("[0-9a-f]*"))
    ]
    with PolicyClient(volume.server, "alice") as policy:
        for file in files:
            policy.must("set", file=file, blocks=[0, 0], entries=[["bob", "read"]])
        for block in range(2, 2000, 2):
            policy.must("set", file=files[5], blocks=[block, block], entries=[["bob", "write"]])
    copy.run()
    carried = json.loads((copy.path / OWN / "rules.json").read_text())["files"]
    counts = {file["object"]: len(file["ranges"]) for file in carried}
    assert counts == {file["object"]: 2000 if file is files[5] else 2 for file in files}


@pytest.mark.long
def test_each_run_is_of_one_moment(volume, mounted, scratch):
    """A writer keeps moving a token, and one of two counters is always at most one ahead."""
    copy, done = Mirror(volume, scratch / "copy"), threading.Event()
    for name in ("a", "b"):
        (mounted / name).mkdir()
        (mounted / name / "count").write_bytes(bytes(8))
    (mounted / "a/token").touch()
    mounted.sync()

    def write():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            for name, other in ("ab", "ba"):
                write_at(mounted / name / "count", 0, number.to_bytes(8))
                (mounted / name / "token").rename(mounted / other / "token")
                (mounted / name / f"{number}").touch()
                (mounted / name / f"{number - 1}").unlink(missing_ok=True)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for number in range(15):
                copy.run(*(["--keep", "none"] if number % 4 == 0 else []))
                plain = scratch / f"plain{number}"
                assert decrypt(copy.path, plain, volume.recovery_file, "--no-ledger") == []
                first, second = (int.from_bytes((plain / n / "count").read_bytes()) for n in "ab")
                assert first - second in (0, 1) and len(list(plain.glob("?/token"))) == 1
        finally:
            done.set()
        writing.result()


def test_unfit_folders_are_refused(make_volume, scratch, cleanup, open_fd):
    copy = Mirror(make_volume(), scratch / "copy")
    copy.path.mkdir()
    (copy.path / "thesis").write_text("mine")
    assert "not a mirror" in refusal(*copy.command())
    assert os.listdir(copy.path) == ["thesis"]
    (copy.path / "thesis").unlink()
    assert "32 days" in refusal(*copy.command("--keep", "5w"), code=2)
    copy.run()
    before = copy.stored()
    assert "another volume" in refusal(*Mirror(make_volume(), copy.path).command(), code=6)
    assert copy.stored() == before
    fcntl.flock(open_fd(copy.path / OWN, os.O_RDONLY), fcntl.LOCK_EX)
    assert "another 'rtnfs mirror'" in refusal(*copy.command())

    (scratch / "ram").mkdir()
    run("mount", "-t", "ramfs", "none", scratch / "ram")
    cleanup.callback(run, "umount", scratch / "ram")
    assert "xattrs" in refusal(*Mirror(copy.volume, scratch / "ram/copy").command())
    assert os.listdir(scratch / "ram") == []


@BOTH
def test_a_rollback_is_refused_until_it_is_accepted(volume, mount, scratch, keyless):
    copy, mounted = Mirror(volume, scratch / "copy", keyless), mount(volume)
    furnish(mounted)
    old = snapshot(mounted)
    take(mounted, "early")
    rearrange(mounted)
    mounted.sync()
    copy.run()
    mounted.unmount()
    before = copy.stored()
    as_root("rollback", volume, "early", "--yes")
    env = {"XDG_STATE_HOME": scratch / "new-machine"}
    assert "--accept-restore" in refusal(*copy.command(), code=6, env=env)
    assert copy.stored() == before
    rtnfs(*copy.command("--accept-restore"), env=env)
    assert differences(copy.files(), old) == []


SPOILERS = {
    "page": lambda file: damage.spoil(file, place(1, 1)),
    "zeros": lambda file: file.overwrite(place(0, 128) * 4096, bytes(4096)),
    "cut": lambda file: os.truncate(file.body, place(0, 128) * 4096),
    "header": lambda file: os.removexattr(file.body, "user.rtnfs"),
    "block": lambda file: damage.spoil(file, place(0, 128)),
    "seal": damage.spoil_header,
    "gone": lambda file: file.body.unlink(),
}


@pytest.mark.parametrize(
    ("harm", "keyless"),
    [
        ("block", None),
        *(pytest.param(harm, None, marks=pytest.mark.long) for harm in SPOILERS if harm != "block"),
        *(
            pytest.param(harm, "carol", marks=pytest.mark.long)
            for harm in ("page", "zeros", "cut", "header", "seal", "gone")
        ),
    ],
)
def test_damage_never_replaces_a_good_copy(volume, mount, scratch, harm, keyless):
    copy, mounted = Mirror(volume, scratch / "copy", keyless), mount(volume)
    (mounted / "file").write_bytes(filling(MIB))
    mounted.sync()
    copy.run()
    before = copy.stored()
    write_at(mounted / "file", MIB // 2, b"changed")
    mounted.unmount()
    SPOILERS[harm](stored_root(volume) / "file")
    report = copy.run(code=6)
    assert kinds(report) == ["damaged"] and report["time"] is None
    assert copy.stored() == before


@pytest.mark.long
@pytest.mark.parametrize("keyless", ["carol", None])
def test_a_change_that_the_server_hides_is_found(
    private_server, make_volume, mount, scratch, keyless
):
    volume = make_volume(server=private_server)
    copy, mounted = Mirror(volume, scratch / "copy", keyless), mount(volume)
    furnish(mounted)
    copy.follow(mounted)
    write_at(mounted / "a/b/two", 0, b"hidden")
    expected = snapshot(mounted)
    mounted.unmount()
    private_server.stop()
    with closing(sqlite3.connect(volume.stored / HISTORY / "catalog")) as catalog, catalog:
        assert catalog.execute("DELETE FROM names").rowcount
    private_server.start()
    assert copy.run()["compared_all"]
    assert differences(copy.files(), expected) == []


@pytest.mark.long
def test_all_mends_the_copy_and_a_key_checks_what_came_without_one(volume, mounted, scratch):
    copy = Mirror(volume, scratch / "copy", "carol")
    furnish(mounted)
    copy.follow(mounted)
    root = stored_root(volume)
    large, folder = (
        copy.path / each.path.relative_to(volume.stored)
        for each in (root / "a" / "b" / "large", root / "c")
    )
    shutil.rmtree(folder)
    rtnfs(*copy.command("--all"), code=None)
    copy.follow(mounted)
    write_at(large, 100, b"rot")
    assert MIB < Mirror(volume, copy.path).follow(mounted)["bytes"] < 1.1 * MIB


@pytest.mark.long
def test_hard_links_that_the_copy_has_lost_come_back(volume, mounted, scratch):
    copy = Mirror(volume, scratch / "copy", "carol")
    furnish(mounted)
    copy.follow(mounted)
    root = stored_root(volume)
    for each in (root / "a" / "one", root / "c" / "link"):
        name = copy.path / each.path.relative_to(volume.stored)
        name.unlink()
        copy.follow(mounted, "--all")
        run("cp", "-a", name, scratch / "twin")  # as `rsync` without -H leaves it
        (scratch / "twin").replace(name)
        write_at(mounted / "a/one", 0, os.urandom(4))
        copy.follow(mounted)
