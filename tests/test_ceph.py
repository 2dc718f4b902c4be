"""What FSAL_RTP must do differently on CephFS."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial

import pytest

from support import keys, wire
from support.batches import Batch, busy_batch
from support.ceph import PrivateFileSystem, ceph
from support.commands import rtnfs
from support.ledgers import sending, strangers
from support.published import ENTRY, FOLDER, pack, segment_name
from support.snapshots import listed, refused, take
from support.transactions import (
    BLOCK,
    COMMIT,
    SET_MODE,
    Header,
    Writer,
    bare_rename,
    blocks_of,
    linking,
    new_name,
    removal,
    renaming,
    stage,
)
from support.waiting import wait_until
from support.wire import Client, Status, putfh, write

pytestmark = [pytest.mark.ceph, pytest.mark.time_limit(300)]
pytest_plugins = ["support.transaction_fixtures"]

MIB = 1 << 20
CHECKPOINT = wire.setxattr("rtnfs.scrub")


@pytest.fixture
def start_server(make_server):
    def start(**options):
        server = make_server(options=(), **options)
        server.add_user("alice")
        server.start()
        return server

    return start


@pytest.fixture
def file_system(scratch, cleanup):
    return cleanup.enter_context(closing(PrivateFileSystem(scratch / "cephfs")))


def changes(alice, top):
    """Map each kind of change to its operations and a test of what is stored. None interfere."""
    small, large, cut, chmod, tagged = (alice.make_file(top, "ab") for _ in range(5))
    made, linked, moved, emptied = (alice.make_directory(top, "d") for _ in range(4))
    first, mover, empty = (
        alice.make_file(linked),
        alice.make_file(moved),
        alice.make_directory(emptied),
    )
    name, listing, run = new_name(), write(0, blocks_of("e")), "x" * 64

    def holds(node, letters):
        return (node.body_path.read_bytes(), node.header.blocks) == (
            blocks_of(letters),
            len(letters),
        )

    def names(node):
        return set(os.listdir(node.path)) - {"rtnfs.dir"}

    return {
        "overwrite": (
            [*small.update(blocks=3), write(BLOCK, blocks_of("cd")), COMMIT],
            lambda: holds(small, "acd"),
        ),
        "append past the log": (
            [
                *large.update(blocks=66),
                write(0, blocks_of("c")),
                write(2 * BLOCK, blocks_of(run[1:] + "y")),
                COMMIT,
            ],
            lambda: holds(large, "cb" + run[1:] + "y"),
        ),
        "punch and cut": (
            [*cut.update(blocks=1), wire.deallocate(0, BLOCK), COMMIT],
            lambda: holds(cut, "."),
        ),
        "mode": (
            [*chmod.update(SET_MODE, 0o640), COMMIT],
            lambda: (chmod.path.stat().st_mode & 0o777, chmod.header.generation) == (0o640, 2),
        ),
        "create": (
            alice.creation(made, name, blocks_of("n")),
            lambda: names(made) == {name} and (made.path / name).read_bytes() == blocks_of("n"),
        ),
        "link": (
            linking(first, linked, name, *first.update()),
            lambda: names(linked) == {name, first.name} and first.header.generation == 2,
        ),
        "rename": (
            renaming(moved, mover.name, moved, name, listing),
            lambda: names(moved) == {name} and holds(moved, "e"),
        ),
        "rmdir": (
            removal(emptied, empty.name, listing),
            lambda: not names(emptied) and holds(emptied, "e"),
        ),
        "xattr": (
            [putfh(tagged.handle), wire.setxattr("tag", b"kept")],
            lambda: os.listxattr(tagged.path).count("user.tag") == 1,
        ),
    }


def test_recovery_finishes_each_kind_of_transaction(start_server):
    server = start_server()
    with Writer(server) as alice:
        cases = changes(alice, alice.make_volume())
    del cases["xattr"]
    for kind, (ops, is_stored) in cases.items():
        with Writer(server) as alice, server.traced("fdatasync", inject="signal=KILL"):
            alice.send(*ops)
            server.await_crash()
        assert not is_stored(), kind
        server.forget_clients()
        server.start()
        assert is_stored(), kind
    assert not os.listdir(server.export / "rtnfs.new")


def test_what_has_left_the_log_survives_the_server_and_the_mds(start_server, file_system, long):
    server = start_server(file_system=file_system)
    with Writer(server) as alice:
        cases = changes(alice, alice.make_volume())
    # A sync for one change also saves the earlier ones, so it is the last that is on trial.
    kinds = list(cases)[::-1]
    for group in [[kind] for kind in kinds] if long else [kinds[1:], kinds[:1]]:
        crash = file_system.prepare_crash(server)
        with Writer(server) as alice:
            # The first wipes the whole log, which gives Ceph the time to save all by itself.
            alice.run(*wire.walk("/rtnfs"), CHECKPOINT)
            for kind in group:
                alice.run(*cases[kind][0])
            alice.run(*wire.walk("/rtnfs"), CHECKPOINT)
            crash()
        server.forget_clients()
        server.start()
        assert [kind for kind in group if not cases[kind][1]()] == []
    assert not server.recovered()


def large_batch(alice, top):
    """Give one with every kind of change and many new files, and a check of what it leaves."""
    batch, check_rest = busy_batch(alice, top)
    letters = {new_name(): chr(ord("a") + number % 26) for number in range(100)}
    for name, letter in letters.items():
        batch.name(0, name, after=batch.new(letter))

    def check():
        check_rest()
        for name, letter in letters.items():
            assert (top.path / name).read_bytes() == blocks_of(letter)
            assert os.getxattr(top.path / name, "user.rtnfs")

    return batch, check


def test_a_batch_that_has_left_the_log_survives_the_server_and_the_mds(start_server, file_system):
    server = start_server(file_system=file_system)
    crash = file_system.prepare_crash(server)
    with Writer(server) as alice:
        batch, check = large_batch(alice, alice.make_volume())
        alice.run(*wire.walk("/rtnfs"), CHECKPOINT)
        alice.run(*batch.ops(), *wire.walk("/rtnfs"), CHECKPOINT)
        crash()
    server.forget_clients()
    server.start()
    check()
    assert not server.recovered()


def test_a_batch_waits_for_the_blocks_of_its_new_files(start_server, file_system):
    """They alone go to a pool that is stalled, and the log does not."""
    pool = file_system.add_data_pool()
    server = start_server(file_system=file_system)
    os.setxattr(server.export / "rtnfs.new", "ceph.dir.layout.pool", pool.encode())
    with Writer(server) as alice, ThreadPoolExecutor() as threads:
        top = alice.make_volume()
        alice.make_file(top, "a")  # libcephfs tries a pool before its first write there
        batch, name = Batch(alice, top), new_name()
        batch.name(0, name, after=batch.new("b"))
        with file_system.stalled_data(pool):
            sent = threads.submit(alice.run, *batch.ops())
            assert not wait([sent], timeout=4).done
        sent.result()
    assert (top.path / name).read_bytes() == blocks_of("b")


def test_a_batch_is_all_or_none_whenever_the_server_and_the_mds_die(
    start_server, file_system, long
):
    """The first dies with its record written. The others die at random, before or after that."""
    server = start_server(file_system=file_system)
    with Writer(server) as alice:
        batch, check = large_batch(alice, alice.make_volume())
        with server.traced("fdatasync", inject="signal=KILL"), pytest.raises((OSError, EOFError)):
            alice.run(*batch.ops())
    server.await_crash()
    server.forget_clients()
    server.start()
    check()
    with Writer(server) as alice:
        ops = large_batch(alice, alice.make_volume())[0].ops()
        began = time.monotonic()
        alice.run(*ops)
        seconds = time.monotonic() - began

    for _ in range(20 if long else 3):
        crash = file_system.prepare_crash(server)
        with Writer(server) as alice, ThreadPoolExecutor() as pool:
            top = alice.make_volume()
            batch, check = large_batch(alice, top)
            names, header = set(os.listdir(top.path)), top.header
            sent = pool.submit(alice.run, *batch.ops())
            wait([sent], timeout=seconds * random.uniform(0.4, 1))
            crash()
        server.forget_clients()
        server.start()
        if top.header.generation == header.generation:
            assert sent.exception() and set(os.listdir(top.path)) == names
        else:
            check()
        assert not os.listdir(server.export / "rtnfs.new")


def test_batches_leave_a_standby_little_to_replay(start_server):
    server = start_server()
    with Writer(server) as alice:
        top = alice.make_volume()
        for _ in range(2):
            batch = Batch(alice, top)
            for _ in range(256):
                batch.name(0, new_name(), after=batch.new())
            alice.run(*batch.ops())
        server.kill()
    server.forget_clients()
    server.start()
    assert server.recovered() == [1]


def test_no_reply_comes_before_the_mds_has_stored_the_header(start_server, file_system):
    """Ceph saves so soon by itself that a kill seldom shows a missing sync. This does."""
    server = start_server(file_system=file_system)
    pause = partial(ceph, "tell", f"mds.{file_system.name}:0", "config", "set", "mds_log_pause")
    with Writer(server) as alice, ThreadPoolExecutor() as pool:
        file = alice.make_file(alice.make_volume())
        first = file.header
        second = first.next()
        alice.run(putfh(file.body), stage(first, second), COMMIT)
        pause("true")
        try:
            update = pool.submit(alice.run, putfh(file.body), stage(second, second.next()), COMMIT)
            assert not wait([update], timeout=3).done
        finally:
            pause("false")
        update.result()
    assert file.header.generation == 3


def test_a_rename_over_one_name_of_a_file_leaves_its_others(alice, top):
    """A look at the export meanwhile would make libcephfs forget what it has cached."""
    header, names = top.header, [new_name() for _ in range(3)]

    def next_turn():
        nonlocal header
        old, header = header, header.next()
        return [putfh(top.body), stage(old, header)]

    made = [Header(header.volume, header.principal) for _ in range(2)]
    for name, new in zip(names, made, strict=False):
        opening = [putfh(top.handle), wire.open_file(name, wire.GUARDED), wire.close()]
        alice.run(*next_turn(), stage(None, new, mode=0o666), *opening)
    find = [putfh(top.handle), wire.lookup(names[0])]
    first = alice.run(*find, wire.getfh())[-1]
    restaged = [putfh(first), stage(made[0], made[0].next())]
    alice.run(*next_turn(), *restaged, wire.savefh(), putfh(top.handle), wire.link(names[2]))
    alice.run(*next_turn(), *bare_rename(top, names[1], top, names[2]))
    assert alice.run(*find, wire.getfh())[-1] == first
    assert set(os.listdir(top.path)) == {names[0], names[2], "rtnfs.dir", "rtnfs.volume"}


def test_a_clean_stop_leaves_no_session_to_block_others(start_server):
    server = start_server()
    with Writer(server) as alice:
        top = alice.make_volume()
        alice.run(putfh(top.handle), wire.open_file(alice.make_file(top, "a").name))
        assert len(server.file_system.clients(server.ceph_path)) == 2
        server.stop()
    assert server.file_system.clients(server.ceph_path) == []


def test_a_ganesha_that_is_evicted_ends(start_server):
    server = start_server()
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "a")
        server.file_system.evict(f"{server.ceph_path}/export")

        def has_ended():
            with suppress(OSError):
                alice.status(putfh(file.body), wire.getxattr("rtnfs"))
            return not server.pids()["nfs"]

        wait_until(has_ended, timeout=60)
        server.await_crash()
    assert "has evicted this Ganesha" in server.log()
    server.forget_clients()
    server.start()
    assert file.path.read_bytes() == blocks_of("a")


def test_a_backup_does_not_wait_for_a_killed_ganesha(start_server, server, scratch):
    killed = start_server(file_system=server.file_system.confined(scratch))
    with Writer(killed) as alice:
        file = alice.make_file(alice.make_volume(), "a")
        alice.run(*alice.creation(alice.make_volume(), new_name(), blocks_of("b")))
        killed.kill(evict=False)
    wait_until(lambda: not any(killed.pids().values()))
    assert killed.file_system.clients(f"{killed.ceph_path}/export")
    assert not rtnfs("server", "backup", killed.dir, scratch / "copy", timeout=60).stderr
    assert not killed.file_system.clients(killed.ceph_path)
    copied = scratch / "copy/export" / file.path.relative_to(killed.export)
    assert copied.read_bytes() == blocks_of("a")


def test_a_segment_that_cannot_be_read_is_not_replaced(start_server, server, make_volume, scratch):
    """Its bytes lie in a namespace of the pool for which this Ceph user has no right."""
    confined = server.file_system.confined(scratch, "allow rw pool=data namespace=''")
    volume = make_volume(server=start_server(file_system=confined))
    data = pack(ENTRY, strangers(3))
    stored = volume.stored / FOLDER / segment_name(keys.sha256(data))
    stored.parent.mkdir(exist_ok=True)
    stored.touch()
    os.setxattr(stored, "ceph.file.layout.pool_namespace", b"elsewhere")
    stored.write_bytes(data)
    inode = stored.stat().st_ino
    with Client(volume.server) as client:
        assert client.status(*sending(volume, data, "rtnfs.segment")) == Status.PERM
    assert stored.stat().st_ino == inode


def test_mending_a_segment_leaves_snapshots_their_links(volume, server, mounted):
    """It takes two, since the MDS moves the inode to one's name, and so has that looked up anew.

    A look at the snapshots in the export would also make libcephfs forget what it has cached.
    """
    data = pack(ENTRY, strangers(3))
    name, home = segment_name(keys.sha256(data)), f"/rtnfs/{volume.name}"
    (mounted / "file").touch()
    mounted.sync()
    with Client(server) as client:
        client.run(*sending(volume, data, "rtnfs.segment"))
    (volume.stored / FOLDER / name).write_bytes(b"damaged")
    take(mounted, "first")
    take(mounted, "second")
    with Client(server) as client:
        number, looks = bytes(8), []
        for _ in range(2):
            listing = wire.getxattr(f"rtnfs.snapshots.{number.hex()}")
            number = client.run(*wire.walk(home), listing)[-1][:8]
            looks.append(wire.walk(f"{home}/rtnfs.snapshot.{number.hex()}/{FOLDER}/{name}"))
            client.run(*looks[-1])
        client.run(*sending(volume, data, "rtnfs.segment"))
        for look in looks:
            client.run(*look)
    assert (volume.stored / FOLDER / name).read_bytes() == data


def test_a_confined_user_serves_and_reaches_no_other_server(
    start_server, make_server, server, alice, top, scratch
):
    first = start_server(file_system=server.file_system.confined(scratch))
    second = make_server(standby_of=first)
    theirs = alice.make_file(top, "t")
    with Writer(first) as writer:
        ours = writer.make_file(writer.make_volume(), "o")
    first.kill(evict=False)
    second.start()
    with Writer(second) as writer:
        assert writer.run(putfh(ours.body), wire.read(0, BLOCK))[-1] == blocks_of("o")
        assert writer.status(putfh(theirs.body), wire.read(0, BLOCK)) == Status.STALE
        assert writer.status(putfh(top.handle), wire.readdir()) == Status.STALE


def test_the_last_of_the_space_is_kept_for_deleting(start_server):
    """A quota stands in for the cluster's size, since statfs then reports it."""
    server = start_server()
    with Writer(server) as alice:
        top = alice.make_volume()
        kept, doomed = alice.make_file(top, "ab"), alice.make_file(top, "c")
        os.setxattr(server.export, "ceph.quota.max_bytes", b"%d" % (1200 * MIB))
        with open(server.export / "filler", "wb") as filler:
            filler.truncate(1192 * MIB)
            os.fsync(filler.fileno())

        def overwrite():
            return alice.status(*kept.update(), write(0, blocks_of("a")), COMMIT)

        wait_until(lambda: overwrite() == Status.NOSPC, timeout=60)
        assert alice.refusal(top, *alice.creation(top, new_name())) == Status.NOSPC
        alice.run(*removal(top, doomed.name))
        alice.run(*kept.update(blocks=1), COMMIT)
        (server.export / "filler").unlink()
        wait_until(lambda: overwrite() == Status.OK, timeout=60)


def test_the_last_of_the_space_takes_no_snapshot_that_stays(start_server, make_volume, mount):
    server = start_server()
    mounted = mount(make_volume(server=server))
    os.setxattr(server.export, "ceph.quota.max_bytes", b"%d" % (1200 * MIB))
    with open(server.export / "filler", "wb") as filler:
        filler.truncate(1192 * MIB)
        os.fsync(filler.fileno())

    def is_refused():
        return mounted.rtnfs("snapshot", "create", mounted, new_name(), code=None).returncode

    wait_until(is_refused, 60)
    assert "full" in refused(mounted, "create", "late", code=1)
    assert "late" not in listed(mounted)
    (server.export / "filler").unlink()
    wait_until(lambda: not is_refused(), 60)


def test_a_quota_reaches_the_writer_and_leaves_the_old_state(start_server):
    server = start_server()
    with Writer(server) as alice:
        top = alice.make_volume()
        file = alice.make_file(top, "ab")
        os.setxattr(server.export, "ceph.quota.max_bytes", b"%d" % (16 * BLOCK))
        growth = [write(0, blocks_of("c")), write(2 * BLOCK, blocks_of("x" * 64))]
        assert alice.refusal(top, *file.update(blocks=66), *growth, COMMIT) == Status.DQUOT
        alice.run(*file.update(), growth[0], COMMIT)


def test_a_pool_that_fills_under_a_writer_leaves_all_or_none(start_server, file_system):
    server = start_server(file_system=file_system)
    set_quota = partial(ceph, "osd", "pool", "set-quota", file_system.data_pool, "max_bytes")
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "a")
        header = file.header

        def is_refused():
            """Number the first block, and add one. The export is not looked at meanwhile."""
            nonlocal header
            new = header.next(blocks=header.blocks + 1)
            edits = [write(at * BLOCK, new.blocks.to_bytes(BLOCK)) for at in (0, header.blocks)]
            try:
                status = alice.status(putfh(file.body), stage(header, new), *edits, COMMIT)
            except OSError:
                return True
            if status != Status.OK:
                assert status in (Status.NOSPC, Status.DQUOT, Status.IO)
                return True
            header = new
            return False

        # It refuses, stops writing or exits, according to the step that is interrupted.
        server.expect_to_end()
        assert not is_refused()
        set_quota(BLOCK)
        wait_until(is_refused, timeout=120)
    set_quota(0)
    wait_until(lambda: "full" not in ceph("osd", "pool", "ls", "detail"), timeout=60)
    server.stop()
    server.forget_clients()
    server.start()
    blocks = file.header.blocks
    assert blocks in (header.blocks, header.blocks + 1)
    expected = b"".join(number.to_bytes(BLOCK) for number in (blocks, *range(2, blocks + 1)))
    assert file.path.read_bytes()[: len(expected)] == expected


def test_snapshots_are_out_of_reach(alice, top):
    file = alice.make_file(top, "a")
    snapshot = top.path / ".snap" / top.name
    snapshot.mkdir()
    try:
        assert alice.status(putfh(top.handle), wire.lookup(".snap")) == Status.NOENT
        # A handle ends with the inode's number, its snapshot's and the file system's.
        live = file.path.stat().st_ino.to_bytes(8, "little") + (-2).to_bytes(
            8, "little", signed=True
        )
        snapshots = json.loads(ceph("tell", "mds.cephfs:0", "dump", "snaps"))["snaps"]
        number = next(each["snapid"] for each in snapshots if each["name"] == top.name)
        assert live in file.handle
        handle = file.handle.replace(live, live[:8] + number.to_bytes(8, "little"))
        assert alice.status(putfh(handle), wire.read(0, BLOCK)) == Status.STALE
    finally:
        snapshot.rmdir()
