"""Transactions and readers at the same time."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support import wire
from support.transactions import (
    BLOCK,
    COMMIT,
    CONFLICT,
    PIPELINED,
    RESERVE,
    bare_rename,
    blocks_of,
    new_name,
    parse_header,
    removal,
    renaming,
    stage,
)
from support.waiting import within
from support.wire import Status, getxattr, putfh, read, write

pytest_plugins = ["support.transaction_fixtures"]

PIPELINE_WAIT_S = 5
RESERVATION_S = 1


def in_parallel(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


def pipeline(file, letters):
    """Transactions that each expect the one before, and append a block."""
    header, steps = file.header, []
    for index, letter in enumerate(letters):
        old, header = header, header.next(blocks=index + 1)
        staging = stage(old, header, PIPELINED if index else 0)
        steps.append([putfh(file.body), staging, write(index * BLOCK, blocks_of(letter)), COMMIT])
    return steps


def test_a_pipeline_applies_in_order_however_it_arrives(alice, top):
    file, letters = alice.make_file(top), "abcdefghijklmnop"
    first, *rest = pipeline(file, letters)
    waiting = [alice.send(*ops) for ops in reversed(rest)]
    assert alice.run(putfh(file.body), getxattr("rtnfs"), read(0, BLOCK))[2] == b""
    alice.run(*first)
    assert [alice.wait(pending).status for pending in waiting] == [Status.OK] * len(rest)
    assert file.path.read_bytes() == blocks_of(letters)


def test_a_pipeline_fails_as_soon_as_its_first_step_does(alice, bob, top):
    def by_a_rival(file, first):
        bob.run(*file.update(), COMMIT)
        assert alice.status(*first) == CONFLICT

    def by_a_bad_write(_, first):
        assert alice.status(*first[:2], write(1, b"x"), COMMIT) == Status.INVAL

    def by_no_commit(_, first):
        alice.run(*first[:-1])

    for spoil in (by_a_rival, by_a_bad_write, by_no_commit):
        file, start = alice.make_file(top), time.monotonic()
        first, *rest = pipeline(file, "abcde")
        waiting = [alice.send(*ops) for ops in rest[:2]]
        spoil(file, first)
        waiting += [alice.send(*ops) for ops in rest[2:]]
        assert [alice.wait(pending).status for pending in waiting] == [CONFLICT] * len(rest)
        assert time.monotonic() - start < PIPELINE_WAIT_S
        assert file.path.read_bytes() == b""


def test_a_pipeline_gives_up_on_a_predecessor_that_never_comes(alice, top):
    _, orphan = pipeline(alice.make_file(top), "ab")
    start = time.monotonic()
    assert alice.refusal(top, *orphan) == CONFLICT
    assert time.monotonic() - start >= PIPELINE_WAIT_S


def test_a_reservation_lets_the_loser_go_first(alice, bob, top):
    def attempt():
        file = alice.make_file(top)
        rival, retry = file.update(writer=2), file.update(writer=1)
        assert alice.status(*file.stale_update(RESERVE, writer=1), COMMIT) == CONFLICT
        assert alice.status(*file.stale_update(PIPELINED, writer=1), COMMIT) == CONFLICT
        held = bob.send(*rival, COMMIT)
        bob.run(putfh(file.body), getxattr("rtnfs"))
        alice.run(*retry, COMMIT)
        assert bob.wait(held).status == CONFLICT
        assert file.header.writer == 1

    within(RESERVATION_S, attempt)


def test_a_reservation_does_not_lock_its_holder_out_of_a_directory(alice, bob, top):
    def attempt():
        file = alice.make_file(top)
        rival = [*top.update(writer=2), *bare_rename(top, file.name, top, new_name())]
        assert alice.status(*top.stale_update(RESERVE), COMMIT) == CONFLICT
        held = bob.send(*rival)
        bob.run(putfh(top.body), getxattr("rtnfs"))
        alice.run(putfh(top.handle), wire.lookup("rtnfs.dir"), top.update()[1], COMMIT)
        assert bob.wait(held).status == CONFLICT

    within(RESERVATION_S, attempt)


def test_a_reservation_lapses_and_is_not_for_borrowed_ids(alice, bob, top):
    file, start = alice.make_file(top), time.monotonic()
    assert alice.status(*file.stale_update(RESERVE, writer=7), COMMIT) == CONFLICT
    bob.run(*file.update(writer=7), COMMIT)
    assert time.monotonic() - start >= RESERVATION_S


def test_a_reader_cannot_reserve(alice, bob, top):
    def attempt():
        file = alice.make_file(top, mode=0o644)
        assert bob.status(*file.stale_update(RESERVE, writer=2), COMMIT) == CONFLICT
        alice.run(*file.update(), COMMIT)

    within(RESERVATION_S, attempt)


def test_readers_see_one_moment(alice, connect, top):
    """Each generation fills the body with its own number, and has a header of another size."""
    file, last, blocks = alice.make_file(top, "\1" * 16), 250, 16

    def keep_writing():
        for generation in range(2, last + 1):
            sealed = os.urandom(2500 if generation % 2 else 28)
            data = bytes([generation]) * BLOCK
            writes = [write(index * BLOCK, data) for index in range(blocks)]
            alice.run(*file.update(sealed=sealed), *writes, COMMIT)

    def keep_reading(client):
        seen, reads = set(), [read(index * BLOCK, BLOCK) for index in range(blocks)]
        while last not in seen:
            _, header, *data = client.run(
                putfh(file.body), getxattr("rtnfs"), *reads[:8], read(0, 0), *reads[8:]
            )
            generation = parse_header(header).generation
            assert b"".join(data) == bytes([generation]) * blocks * BLOCK
            seen.add(generation)
        return len(seen)

    readers = [partial(keep_reading, connect(user)) for user in ("bob", "carol")]
    assert min(in_parallel(*readers, keep_writing)[:2]) > 1


def test_a_snapshot_ends_with_its_reads(alice, bob, top):
    file = alice.make_file(top, "a", 0o600)
    for reads in ([], [read(0, 0)], [read(0, BLOCK)], [read(0, BLOCK), read(0, 0)]):
        alice.run(putfh(file.body), getxattr("rtnfs"), *reads, *file.update(), COMMIT)
    assert bob.status(putfh(file.body), getxattr("rtnfs"), read(0, BLOCK)) == Status.ACCESS
    alice.run(*file.update(), COMMIT)
    assert file.header.generation == 6


def test_compare_and_swap_loses_no_update(alice, connect, top):
    """A transaction adds one to two files' counters. Half the clients stage them backwards."""
    files, rounds = [alice.make_file(top, ".") for _ in range(2)], 40

    def add_one(client, order, flags):
        ops = []
        for file in files[::order]:
            _, header, data = client.run(putfh(file.body), getxattr("rtnfs"), read(0, 8))
            old, count = parse_header(header), int.from_bytes(data, "little")
            ops += [putfh(file.body), stage(old, old.next(writer=id(client)), flags)]
            ops += [write(0, (count + 1).to_bytes(BLOCK, "little"))]
        status = client.status(*ops, COMMIT)
        assert status in (Status.OK, CONFLICT)
        return status == Status.OK

    def count_up(client, order):
        for _ in range(rounds):
            flags = 0
            while not add_one(client, order, flags):
                flags = RESERVE

    plans = [(connect(user), order) for user in ("alice", "bob") for order in (1, -1)]
    in_parallel(*(partial(count_up, *plan) for plan in plans))
    for file in files:
        assert int.from_bytes(file.path.read_bytes(), "little") == rounds * len(plans)


def test_nobody_sees_a_directory_half_made_or_half_removed(alice, bob, top):
    file, name, finished, outcomes = alice.make_file(top), new_name(), [], set()

    def churn():
        try:
            for number in range(5000):
                if number >= 150 and outcomes >= {Status.OK, Status.NOENT}:
                    break
                alice.run(*alice.creation(top, name, blocks_of("a"), 0o777, directory=True))
                assert alice.status(*renaming(top, file.name, top, name)) == Status.ISDIR
                alice.run(*removal(top, name))
        finally:
            finished.append(True)

    def watch():
        while not finished:
            ops = [putfh(top.handle), wire.lookup(name), getxattr("rtnfs")]
            outcomes.update([bob.wait(each).status for each in [bob.send(*ops) for _ in range(8)]])

    in_parallel(churn, watch)
    assert outcomes - {Status.STALE} == {Status.OK, Status.NOENT}
