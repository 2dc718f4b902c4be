"""What the server makes of batches and of numbered updates, sent by hand."""

import itertools
import os
from contextlib import suppress

import pytest

from support import wire
from support.batches import START_WRITING, Batch, Holder, busy_batch, number
from support.transactions import (
    COMMIT,
    CONFLICT,
    SET_MODE,
    WRONG_EPOCH,
    Writer,
    new_name,
    stored_state,
)
from support.wire import Status, getxattr, putfh, setxattr

pytest_plugins = ["support.transaction_fixtures", "support.disk_fixtures"]


def shape(path):
    """Give all that is stored below a folder, in terms that a crash does not change."""
    return {
        str(each.relative_to(path)): (mode, xattrs.get("user.rtnfs"), body, each.stat().st_nlink)
        for each, (_, mode, xattrs, body) in stored_state(path).items()
    }


def test_a_batch_makes_all_its_changes_and_gives_the_new_handles(alice, top):
    batch, check = busy_batch(alice, top)
    made = alice.run(*batch.ops(), getxattr("rtnfs.made"))[-1]
    check()
    folder = made[4 : 4 + int.from_bytes(made[:4])]
    alice.run(putfh(folder), wire.lookup("rtnfs.dir"))


def test_a_batch_costs_as_many_syncs_whatever_its_size(disk_server, cleanup):
    alice = cleanup.enter_context(Writer(disk_server))
    batch = Batch(alice, alice.make_volume())
    for _ in range(500):
        batch.name(0, new_name(), after=batch.new("a"))
    with disk_server.traced("fsync,fdatasync,syncfs") as made:
        alice.run(*batch.ops())
    assert made == ["fsync"]


def test_a_batch_that_breaks_a_rule_changes_nothing(alice, bob, top):
    file, folder = alice.make_file(top, "a"), alice.make_directory(top)
    inner, closed = alice.make_directory(folder), alice.make_file(top, "a", 0o644)
    private, sticky = alice.make_directory(top, mode=0o755), alice.make_directory(top, mode=0o1777)
    hers, elsewhere = alice.make_file(sticky), alice.make_volume()
    invalid, free = Status.INVAL, new_name()

    def into_itself(b):
        place = b.old(folder)
        b.name(0, folder.name, place)
        b.name(b.old(inner), free, after=place)

    def new_ring(b):
        one, two = b.new(directory=True), b.new(directory=True)
        b.name(one, free, after=two)
        b.name(two, free, after=one)

    cases = [
        (alice, CONFLICT, lambda b: b.old(file, expected=file.header.next())),
        (alice, CONFLICT, lambda b: b.name(0, file.name, after=b.new())),
        (alice, CONFLICT, lambda b: b.name(0, free, b.old(file))),
        (alice, CONFLICT, lambda b: b.old(elsewhere)),
        (alice, WRONG_EPOCH, lambda b: b.old(file, epoch=2)),
        (alice, invalid, lambda b: b.old(file, generation=1)),
        (alice, invalid, lambda b: b.old(file, generation=1 << 20)),
        (alice, invalid, lambda b: b.old(file, object_id=bytes(16))),
        (alice, invalid, lambda b: b.old(file, "abc", blocks=1)),
        (alice, invalid, lambda b: (b.old(file), b.old(file))),
        (alice, invalid, lambda b: b.new()),
        (alice, invalid, lambda b: b.name(0, free, after=b.old(folder))),
        (alice, invalid, lambda b: b.name(b.old(file), free, after=b.new())),
        (alice, invalid, lambda b: b.name(0, free, after=99)),
        (alice, invalid, lambda b: [b.name(0, free, after=b.new()) for _ in range(2)]),
        (alice, invalid, lambda b: [b.name(0, new_name(), after=b.new()) for _ in range(512)]),
        (alice, invalid, lambda b: b.name(0, free, after=b.new("a" * 769))),
        (alice, invalid, into_itself),
        (alice, invalid, new_ring),
        (alice, Status.NOTEMPTY, lambda b: b.name(0, folder.name, b.old(folder))),
        (alice, Status.XDEV, lambda b: b.name(0, free, after=b.new(volume=bytes(32)))),
        (alice, Status.PERM, lambda b: b.name(0, free, after=b.new(principal="bob"))),
        (bob, Status.ACCESS, lambda b: b.old(closed, "b")),
        (bob, Status.ACCESS, lambda b: b.name(0, free, after=b.old(closed))),
        (bob, Status.ACCESS, lambda b: b.name(b.old(private), free, after=b.new())),
        (bob, Status.PERM, lambda b: b.old(file, flags=SET_MODE, mode=0o600)),
        (bob, Status.PERM, lambda b: b.name(b.old(sticky), hers.name, b.old(hers))),
    ]
    for index, (writer, status, spoil) in enumerate(cases):
        batch = Batch(writer, top)
        batch.name(0, new_name(), after=batch.new("g"))
        spoil(batch)
        assert writer.refusal(top, *batch.ops()) == status, index

    batch, _ = busy_batch(alice, top)
    whole = batch.manifest()
    for manifest in [whole + b"\0", *(whole[:size] for size in range(1, len(whole), 211))]:
        assert alice.refusal(top, *batch.ops(manifest)) == invalid
    assert alice.refusal(top, *batch.ops()[:-1]) == Status.OK


def applied(writer, top, mount_id, slot=0):
    value = writer.run(putfh(top.handle), getxattr(f"rtnfs.applied.{mount_id:016x}"))[-1]
    return int.from_bytes(value[8 * slot : 8 * slot + 8])


def test_a_batch_that_is_sent_again_is_answered_and_not_applied(alice, bob, top):
    batch, check = busy_batch(alice, top)
    batch.number = number(7, 1, 5)
    made = alice.run(*batch.ops(), getxattr("rtnfs.made"))[-1]
    before = stored_state(top.path)
    assert alice.run(*batch.ops(), getxattr("rtnfs.made"))[-1] == made
    assert stored_state(top.path) == before
    check()
    assert (applied(alice, top, 7), applied(bob, top, 7)) == (5, 0)
    batch.number = number(7, 1, 6)
    assert alice.refusal(top, *batch.ops()) == CONFLICT


def test_a_repeated_number_gains_no_lease_on_another_s_file(alice, bob, top):
    hers, first, again = alice.make_file(top, mode=0o644), Batch(bob, top), Batch(bob, top)
    Holder(bob, top.handle).report(START_WRITING)
    first.number = again.number = number(7, 1)
    bob.run(*first.ops())
    again.name(0, hers.name, after=again.new(header=hers.header))
    assert bob.run(*again.ops(), getxattr("rtnfs.made"))[-1][-17] == 0


def test_what_a_dead_mount_has_sent_is_refused_once_its_heir_has_asked(connect, alice, top):
    batch, _ = busy_batch(alice, top)
    batch.number = number(8, 1)
    assert applied(connect("alice"), top, 8) == 0
    assert alice.refusal(top, *batch.ops()) == CONFLICT


def restart(server):
    server.forget_clients()
    server.start()


def test_numbers_outlast_power_cuts_and_checkpoints(disk_server):
    with Writer(disk_server) as alice:
        top = alice.make_volume()
    for value, stop in enumerate([disk_server.cut_power, disk_server.stop] * 2, 1):
        numbered = [putfh(top.handle), setxattr("rtnfs.number", number(9, value, slot=3))]
        with suppress(OSError, EOFError), Writer(disk_server) as alice:
            alice.run(*numbered, *top.update(), COMMIT)
            stop()
        restart(disk_server)
        with Writer(disk_server) as alice:
            assert alice.refusal(top, *numbered, *top.update(), COMMIT) == Status.BAD_COOKIE


@pytest.mark.time_limit(300)
@pytest.mark.parametrize("calls", ["renameat,renameat2", "fsetxattr", "unlinkat", "linkat,fsync"])
def test_a_batch_that_is_cut_short_is_finished_or_never_was(disk_server, calls, long):
    outcomes = set()
    for when in itertools.count(1, 1 if long else 4):
        with suppress(OSError, EOFError), Writer(disk_server) as alice:
            top = alice.make_volume()
            batch, check = busy_batch(alice, top)
            batch.number, before = number(when, 1), shape(top.path)
            with disk_server.traced(calls, inject=f"signal=KILL:when={when}"):
                alice.run(*batch.ops())
            break
        disk_server.await_crash()
        restart(disk_server)
        with Writer(disk_server) as alice:
            outcomes.add(is_applied := applied(alice, top, when))
        if is_applied:
            check()
        else:
            assert shape(top.path) == before
        assert not os.listdir(disk_server.export / "rtnfs.new")
    assert outcomes
    check()
