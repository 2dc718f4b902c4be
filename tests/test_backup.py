"""rtnfs server backup and restore."""

import fcntl
import itertools
import multiprocessing
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

from support import wire
from support.acl import BLOCK, Person, PolicyClient, identity, pattern
from support.backups import RestoredServer
from support.commands import RTNFS, refusal, rtnfs, run
from support.copies import bottom, decrypt
from support.transactions import COMMIT, Writer, blocks_of, linking, new_name, removal
from support.trees import differences, snapshot
from support.waiting import wait_until
from support.wire import Status, putfh
from support.workload import Workload

FORK = multiprocessing.get_context("fork")
COUNTERS = [f"counter{number}" for number in range(8)]


@pytest.fixture
def restore(cleanup, new_folder):
    def make(backup, server, *users):
        users = {name: server.users[name] for name in users}
        restored = RestoredServer(new_folder("restored"), backup, users)
        cleanup.callback(restored.close)
        restored.start()
        return restored

    return make


def count(root, stop, rounds):
    """Write each number to every counter in turn."""
    for number in itertools.count(1):
        for name in COUNTERS:
            with (root / name).open("r+b", buffering=0) as file:
                file.write(b"%9d" % number)
                os.fsync(file.fileno())
        rounds.value = number
        if stop.is_set():
            return


def churn(workload, stop):
    while not stop.is_set():
        workload.step()


def assert_from_one_moment(root, earliest):
    numbers = [int((root / name).read_bytes()) for name in COUNTERS]
    assert numbers == sorted(numbers, reverse=True)
    assert earliest <= numbers[-1] >= numbers[0] - 1


@pytest.mark.alarms
def test_a_backup_under_load_works_elsewhere(
    private_server, make_volume, mount, restore, scratch, cleanup, long
):
    server = private_server
    volume = make_volume(server=server)
    alice = mount(volume)
    owner = Person(alice, ".", "guarded")
    owner.path.write_bytes(b"".join(map(pattern, range(3))))
    owner.path.chmod(0o600)
    rtnfs("group", "create", alice.path, "staff", "bob")
    owner.acl("set", "@staff:read", blocks="0-0")
    owner.acl("set", "bob:write", blocks="1-1")
    for name in COUNTERS:
        (alice / name).write_bytes(b"0")
    os.link(alice / "counter0", alice / "linked")

    stop, rounds = FORK.Event(), FORK.Value("i")
    workers = [
        FORK.Process(target=count, args=(alice.path, stop, rounds)),
        FORK.Process(target=churn, args=(Workload(1, alice / "work", scratch / "twin"), stop)),
    ]
    for worker in workers:
        worker.start()
        cleanup.callback(worker.kill)
    backup = scratch / "backup"
    for _ in range(40 if long else 2):
        run("rm", "-rf", backup, scratch / "plain")
        earliest = rounds.value + 1
        wait_until(lambda goal=earliest: rounds.value >= goal, 60)
        assert "is complete" in rtnfs("server", "backup", server.dir, backup).stdout
        stored = backup / "export" / volume.name
        assert decrypt(stored, scratch / "plain", volume.recovery_file) == []
        assert_from_one_moment(scratch / "plain", earliest)
    stop.set()
    for worker in workers:
        worker.join(60)
        assert worker.exitcode == 0
    (alice / "after the backup").touch()
    alice.unmount()

    before = snapshot(backup)
    volume.server = restore(backup, server, "alice", "bob")
    assert snapshot(backup) == before
    rtnfs(
        "ledger",
        "accept",
        volume.share,
        *volume.quick_access(),
        "--yes",
        env={"XDG_STATE_HOME": alice.state},
    )
    alice = mount(volume, state=alice.state)
    assert not differences(snapshot(alice), snapshot(scratch / "plain"))
    assert Person(mount(volume, "bob"), ".", "guarded").rights(0, 1, 2) == "rw-"
    (alice / "linked").write_bytes(b"through the link")
    alice.remount()
    assert (alice / "counter0").read_bytes() == b"through the link"
    assert "integrity" not in alice.log()


@pytest.mark.local_disk
def test_writes_wait_at_the_gate_and_reads_go_on(private_server):
    server, log = private_server, private_server.dir / "journal/log"
    with Writer(server) as writer, Writer(server) as reader, ThreadPoolExecutor() as pool:
        top = writer.make_volume()
        written, read = writer.make_file(top, "a"), writer.make_file(top, "b")
        header = written.header
        with log.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 2)
            update = pool.submit(writer.run, *written.update(), COMMIT)
            inode = f":{log.stat().st_ino} "

            def is_waiting():
                locks = Path("/proc/locks").read_text().splitlines()
                return update.done() or any("->" in line and inode in line for line in locks)

            wait_until(is_waiting)
            assert reader.run(putfh(read.body), wire.read(0, BLOCK))[-1] == blocks_of("b")
            assert written.header == header
        update.result()
        assert written.header.generation == header.generation + 1


@pytest.mark.long
@pytest.mark.local_disk
def test_one_writer_waits_at_the_gate_for_all(private_server, cleanup):
    """On Ceph each wait takes a thread of ceph-fuse's, which the backup and the heartbeat need."""
    server, log = private_server, private_server.dir / "journal/log"
    writers = [cleanup.enter_context(Writer(server)) for _ in range(12)]
    top = writers[0].make_volume()
    files = [writer.make_file(top, "a") for writer in writers]
    inode = f":{log.stat().st_ino} "

    def waiters():
        locks = Path("/proc/locks").read_text().splitlines()
        return sum("->" in line and inode in line for line in locks)

    with ThreadPoolExecutor(len(writers)) as pool, log.open("r+b") as gate:
        fcntl.lockf(gate, fcntl.LOCK_EX, 2)
        updates = [
            pool.submit(writer.run, *file.update(), COMMIT)
            for writer, file in zip(writers, files, strict=True)
        ]
        wait_until(waiters)
        assert not wait(updates, timeout=2).done
        assert waiters() == 1
    for update in updates:
        update.result()


def test_a_crashed_servers_log_and_rules_come_along(private_server, restore, scratch):
    server = private_server
    with Writer(server) as alice, PolicyClient(server, "alice") as policy:
        top = alice.make_volume()
        file, guarded = alice.make_file(top, "a"), alice.make_file(top, "a")
        policy.must("set", file=identity(guarded), entries=[])
        first_header = file.header
        alice.run(*file.update(), wire.write(0, blocks_of("b")), COMMIT)
        # This leaves a pending removal, until the guard finds that it still has a name.
        alice.run(*linking(guarded, top, second := new_name(), *guarded.update()))
        alice.run(*removal(top, second))
        server.kill()
    file.path.write_bytes(blocks_of("a"))
    # An older twin, as a repair leaves one.
    run("cp", "-a", file.path, twin := top.path / new_name())
    os.setxattr(twin, "user.rtnfs", bytes(first_header))
    rtnfs("server", "backup", server.dir, scratch / "backup")
    tar = ["tar", "-C", scratch, "--xattrs", "--numeric-owner"]
    run(*tar, "--sparse", "-cf", scratch / "backup.tar", "backup")
    run("rm", "-r", top.path, scratch / "backup")
    run(*tar, "-xpf", scratch / "backup.tar")

    restored = restore(scratch / "backup", server, "bob")
    top = restored.export / top.name
    assert (top / file.name).read_bytes() == blocks_of("b")
    assert (top / twin.name).read_bytes() == blocks_of("a")
    with closing(sqlite3.connect(restored.dir / "policy/state/rules.db")) as database:
        assert database.execute("SELECT ranges, doom FROM files").fetchall() == [(1, None)]
    with Writer(restored, "bob") as bob:
        body = bob.node(top / guarded.name).body
        assert bob.status(putfh(body), wire.read(0, BLOCK)) == Status.ACCESS


def test_any_shape_is_copied_exactly(make_server, scratch):
    server = make_server(options=())
    top, copy = server.export / "volume", scratch / "backup/export"
    top.mkdir()
    with (top / "sparse").open("wb") as file:
        file.seek(1 << 22)
        file.write(b"data")
        file.truncate(1 << 23)
    os.setxattr(top / "sparse", "user.rtnfs", os.urandom(3584))
    os.setxattr(top, "user.other", b"value")
    os.chown(top / "sparse", 1_900_000_000, 1_900_000_001)
    os.link(top / "sparse", top / "second")
    top.chmod(0o1750)
    (server.export / "deep").mkdir()
    with bottom(server.export / "deep", make=True) as deep:
        os.link(top / "sparse", f"{deep}/third")
    rtnfs("server", "backup", server.dir, copy.parent)
    with bottom(copy / "deep") as deep:
        assert (copy / "volume/sparse").samefile(f"{deep}/third")
    assert (copy / "volume/sparse").stat().st_blocks < 100
    for export in (server.export, copy):
        assert export.stat().st_mode & 0o7777 == 0o1777
        run("mv", export / "deep", export.parent)
    assert not differences(snapshot(copy), snapshot(server.export))


@pytest.mark.local_disk
def test_a_failing_disk_costs_only_what_it_will_not_give(make_server, scratch):
    server = make_server(options=())
    top = server.export / "volume"
    (top / "folder").mkdir(parents=True)
    for name in ("bad", "good"):
        (top / name).write_bytes(b"".join(map(pattern, range(3))))
    os.setxattr(top / "bad", "user.rtnfs", b"header")

    def back_up(name, paths, *failures):
        strace = ["strace", "-o", scratch / "trace", *(f"-P{path}" for path in paths)]
        strace += [f"--inject={calls}:error=EIO{when}" for calls, when in failures]
        # LeakSanitizer cannot work under strace.
        env = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        command = [RTNFS, "server", "backup", server.dir, scratch / name]
        said = run(*strace, *command, env=env, code=6)
        assert "the copy is finished" in said.stderr
        assert (scratch / name / "server.conf").exists()
        assert (scratch / name / "export/volume/good").read_bytes() == (top / "good").read_bytes()
        return sorted(said.stdout.splitlines())

    failures = [("copy_file_range,fgetxattr,getdents64", ""), ("pread64", ":when=2+3")]
    assert back_up("sector", [top / "bad", top / "folder"], *failures) == [
        "unreadable: export/volume/bad: 4096 bytes, for which the copy has zeros",
        "unreadable: export/volume/bad: its xattrs",
        "unreadable: export/volume/folder: some of the names in it",
    ]
    saved = (scratch / "sector/export/volume/bad").read_bytes()
    assert saved == pattern(0) + bytes(BLOCK) + pattern(2)
    assert back_up("inode", ["bad"], ("openat", "")) == ["unreadable: export/volume/bad: all of it"]


@pytest.mark.local_disk
def test_refusals(server, make_server, scratch):
    assert "is running" in refusal("server", "restore", server.dir, scratch / "new")
    stopped = make_server(options=())
    assert "own folder" in refusal("server", "backup", stopped.dir, stopped.export / "in", code=2)
    assert "new or empty" in refusal("server", "backup", stopped.dir, scratch)
    (stopped.export / "volume").mkdir()
    (stopped.export / "volume/rtnfs.dir").touch()
    assert "without xattrs" in refusal("server", "restore", stopped.dir, scratch / "new")
    assert not (scratch / "new").exists()
    assert "without xattrs" in rtnfs("server", "start", stopped.dir).stderr
