"""The log and its recovery, with transactions built by hand and crashes at chosen system calls."""

import os
import shutil

import pytest

from support import wire
from support.commands import RTNFS, refusal, run
from support.disk import SYNCS, DiskServer
from support.metrics import of_server
from support.server import Server
from support.transactions import (
    BLOCK,
    COMMIT,
    PIPELINED,
    SET_MODE,
    Writer,
    blocks_of,
    linking,
    new_name,
    removal,
    renaming,
    stage,
    stored_state,
)
from support.wire import Status, putfh, write

pytestmark = pytest.mark.local_disk

# As many blocks as bypass the log.
RUN = 64


@pytest.fixture(scope="module")
def shared_disk_server(scratch_root):
    home = scratch_root / "log-disk"
    home.mkdir()
    server = DiskServer(home)
    yield server
    server.close()
    shutil.rmtree(home)


@pytest.fixture
def server(shared_disk_server):
    """Running, with an empty export and an empty log."""
    server = shared_disk_server
    server.check()
    server.stop()
    for volume in server.export.glob("volume-*"):
        shutil.rmtree(volume)
    (server.dir / "journal/log").unlink()
    server.forget_clients()
    server.start()
    server.sync()
    return server


def restart(server):
    server.forget_clients()
    server.start()
    assert not os.listdir(server.export / "rtnfs.new")


def contents(path):
    """Like stored_state, but without what differs in a copy."""
    return {
        each.relative_to(path): (mode, xattrs.get("user.rtnfs"), data, each.stat().st_nlink)
        for each, (_, mode, xattrs, data) in stored_state(path).items()
    }


def frames(log):
    """The offsets of the log's frames, which begin with the salt in its head."""
    data = log.read_bytes()
    return [at for at in range(BLOCK, len(data), BLOCK) if data[at : at + 8] == data[10:18]]


def flip(path, offset):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def overwrite(file, letters):
    return [*file.update(blocks=len(letters)), write(0, blocks_of(letters)), COMMIT]


def tangle(alice):
    """Make a volume whose names, by the end, are not those that its earlier records knew."""
    top = alice.make_volume()
    outer, other, doomed = (alice.make_directory(top, "d") for _ in range(3))
    file, victim = alice.make_file(outer, "ab"), alice.make_file(other, "v")
    second = new_name()
    alice.run(*overwrite(file, "cd"))
    alice.run(*linking(file, other, second, *file.update()))
    alice.run(*renaming(other, second, other, victim.name))
    alice.run(*linking(file, other, second, *file.update()))
    alice.run(*outer.update(SET_MODE, 0o750), COMMIT)
    last = overwrite(file, "e")
    alice.run(*removal(outer, file.name))
    alice.run(*last)
    alice.run(*renaming(top, outer.name, top, doomed.name))
    alice.run(*renaming(top, other.name, alice.node(doomed.path), other.name))
    return top


@pytest.mark.parametrize("crash", ["kill", "cut_power"])
def test_recovery_is_idempotent_and_a_clean_stop_empties_the_log(server, crash):
    log = server.dir / "journal/log"
    with Writer(server) as alice:
        top = tangle(alice)
        before = stored_state(top.path)
        getattr(server, crash)()
    unrecovered = log.read_bytes()
    if crash == "cut_power":
        assert stored_state(top.path) != before
        server.stop()
        # The export's probe is the first, so this ends the recovery part-way.
        dying = ["--trace=fsetxattr", "--inject=fsetxattr:signal=KILL:when=4"]
        traceable = {"ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0"}
        run("strace", "-qqf", *dying, RTNFS, "server", "start", server.dir, code=1, env=traceable)
        assert log.read_bytes() == unrecovered
    for _ in range(2):
        log.write_bytes(unrecovered)
        restart(server)
        assert stored_state(top.path) == before
        with Writer(server) as alice:
            alice.make_volume()
        assert frames(log)
        server.stop()
        assert not frames(log)


def test_a_copy_recovers_elsewhere_and_leaves_the_original_alone(server, cleanup):
    with Writer(server) as alice:
        top = tangle(alice)
        before = contents(top.path)
        server.cut_power()
    crashed = stored_state(top.path)
    assert contents(top.path) != before
    # On the same file system, where the log's handles still lead to the original.
    (server.disk / "elsewhere").mkdir()
    cleanup.callback(shutil.rmtree, server.disk / "elsewhere")
    copy = Server(server.disk / "elsewhere", options=())
    cleanup.callback(copy.close)
    for name in ("export", "journal"):
        shutil.rmtree(copy.dir / name)
        run("cp", "-a", server.dir / name, copy.dir)
    (copy.dir / "policy/state/guarded").mkdir(parents=True, exist_ok=True)

    run("cp", "-a", top.path, copy.export / "twice")
    assert "holds twice" in refusal("server", "start", copy.dir)
    shutil.rmtree(copy.export / "twice")
    copy.start()
    assert contents(copy.export / top.name) == before
    assert stored_state(top.path) == crashed


def test_a_volume_and_its_copy_beside_it_recover_apart(server):
    with Writer(server) as alice:
        top = alice.make_volume()
        file = alice.make_file(top, "ab")
        run("cp", "-a", top.path, server.export / "volume-copy")
        twin = alice.node(server.export / "volume-copy" / file.name)
        server.sync()
        alice.run(*overwrite(file, "cd"))
        alice.run(*twin.update(blocks=0), COMMIT)
        alice.run(*overwrite(twin, "e" * RUN))
        server.cut_power()
    restart(server)
    assert (file.path.read_bytes(), twin.path.read_bytes()) == (
        blocks_of("cd"),
        blocks_of("e" * RUN),
    )


def test_replay_spares_blocks_that_bypassed_the_log(server):
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "abc")
        alice.run(*overwrite(file, "def"))
        alice.run(*file.update(blocks=1), COMMIT)
        alice.run(*overwrite(file, "g" + "h" * RUN))
        alice.run(*file.update(), write(2 * BLOCK, blocks_of("i")), COMMIT)
        server.cut_power()
    assert blocks_of("h") not in (server.dir / "journal/log").read_bytes()
    restart(server)
    assert file.path.read_bytes() == blocks_of("ghi" + "h" * (RUN - 2))


@pytest.mark.parametrize(
    ("kind", "call", "nth"),
    [
        ("mkdir", "fsetxattr", 2),
        ("mkdir", "renameat", 1),
        ("rmdir", "renameat", 1),
        ("rmdir", "unlinkat", 1),
        ("rmdir", "unlinkat", 2),
        ("refused", "renameat", 2),
        ("refused", "syncfs", 1),
    ],
)
def test_a_kill_in_mid_transaction_leaves_all_or_none(server, kind, call, nth):
    name = new_name()
    with Writer(server) as alice:
        top = alice.make_volume()
        alice.run(*overwrite(top, "a"))
        outer, empty = alice.make_directory(top), alice.make_directory(top, "d")
        inner = alice.make_directory(outer)
        innermost = alice.make_directory(inner)
        before = stored_state(top.path)
        listing = write(0, blocks_of("b"))
        ops = {
            "mkdir": [*top.update(), listing, *alice.creation(top, name, directory=True)[2:]],
            "rmdir": removal(top, empty.name, listing),
            # A directory cannot move into itself, which only the file system finds out.
            "refused": renaming(top, outer.name, inner, innermost.name),
        }[kind]
        with server.traced(call, inject=f"signal=KILL:when={nth}"):
            alice.send(*ops)
            server.await_crash()
    restart(server)
    if kind == "refused" or call == "fsetxattr":
        assert stored_state(top.path) == before
        return
    directories = {outer.name, empty.name, name} if kind == "mkdir" else {outer.name}
    assert set(os.listdir(top.path)) == {"rtnfs.dir", "rtnfs.volume", *directories}
    assert all(os.getxattr(top.path / each / "rtnfs.dir", "user.rtnfs") for each in directories)
    assert (top.body_path.read_bytes(), top.header.generation) == (blocks_of("b"), 5)


def test_a_refused_transaction_is_never_replayed(server):
    with Writer(server) as alice:
        top = alice.make_volume()
        file = alice.make_file(top, "a")
        with server.traced("unlinkat", inject="error=EPERM"):
            assert alice.refusal(top, *removal(top, file.name)) == Status.PERM
        before = stored_state(top.path)
        server.cut_power()
    restart(server)
    assert stored_state(top.path) == before


def appends(file, count, blocks):
    """Transactions that each expect the one before, overwrite the first block and add some."""
    header, steps = file.header, []
    for index in range(count):
        old, header = header, header.next(blocks=header.blocks + blocks)
        letter = chr(ord("b") + index)
        growth = write(old.blocks * BLOCK, blocks_of(letter * blocks))
        staging = stage(old, header, PIPELINED)
        steps.append([putfh(file.body), staging, write(0, blocks_of(letter)), growth, COMMIT])
    return steps


def test_what_transactions_cost_in_syncs(server):
    with Writer(server) as alice:
        top = alice.make_volume()
        with server.traced(SYNCS) as made:
            file, small = alice.make_file(top, "a"), alice.make_file(top, "a")
            alice.run(*overwrite(small, "b"), wire.commit())
            alice.run(*removal(top, small.name))
        assert len(made) == 4

        with server.traced(SYNCS, inject="delay_enter=100ms") as made:
            sent = [alice.send(*ops) for ops in appends(file, 16, RUN)]
            assert {alice.wait(each).status for each in sent} == {Status.OK}
        assert made.count("fsync") == made.count("fdatasync") <= 8
        before = stored_state(top.path)
        server.cut_power()
    restart(server)
    assert stored_state(top.path) == before
    assert file.path.read_bytes() == blocks_of("q" + "".join(c * RUN for c in "bcdefghijklmnopq"))


def test_a_refusal_takes_with_it_all_that_were_logged_behind_it(server):
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "a")
        header = file.header
        with server.traced("fsetxattr", inject="error=ENOSPC:delay_enter=200ms"):
            sent = [alice.send(*ops) for ops in appends(file, 4, 1)]
            statuses = [alice.wait(each).status for each in sent]
        assert statuses == [Status.NOSPC] + [Status.BAD_RANGE] * 3
        server.cut_power()
    restart(server)
    assert (file.header, file.path.read_bytes()[:BLOCK]) == (header, blocks_of("a"))


def test_a_failed_sync_stops_writes_and_not_reads(server):
    with Writer(server) as alice:
        top = alice.make_volume()
        file = alice.make_file(top, "a")
        with server.traced(SYNCS, inject="error=EIO"):
            assert alice.refusal(top, *overwrite(file, "b")) == Status.IO
        assert alice.refusal(top, *overwrite(file, "c")) == Status.ROFS
        assert alice.run(putfh(file.body), wire.read(0, BLOCK))[-1] == blocks_of("a")
    assert "takes no more writes" in server.log()
    assert of_server(server)("server_read_only") == 1
    server.restart()
    with Writer(server) as alice:
        alice.run(*overwrite(file, "d"))


def test_a_bad_tail_is_dropped_and_other_damage_stops_the_start(server):
    log = server.dir / "journal/log"
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "a")
        server.sync()
        for letter in "bcd":
            alice.run(*overwrite(file, letter))
        server.cut_power()
    *_, middle, last = frames(log)
    crashed, saved = stored_state(server.export), log.read_bytes()
    for offset, message in [
        (middle + 100, f"{log} is damaged near byte {middle}"),
        (12, f"{log} is damaged near byte 0"),
        (8, "a later version"),
    ]:
        flip(log, offset)
        assert message in refusal("server", "start", server.dir)
        flip(log, offset)
        assert (stored_state(server.export), log.read_bytes() == saved) == (crashed, True)
    flip(log, last + 100)
    restart(server)
    assert (file.header.generation, file.path.read_bytes()) == (3, blocks_of("c"))
