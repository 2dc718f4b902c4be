"""Compression. `--compress -m compresses` runs other suites with it."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import pytest
import zstandard

from support import keys, wire
from support.acl import PolicyClient, identity, pattern
from support.commands import refusal, rtnfs
from support.copies import decrypt, second_reader
from support.damage import HOME, at, blocks, repair, report, spoil, with_zeros
from support.disk import fill
from support.filling import compressible
from support.forgery import Forgery
from support.mirrors import Mirror, write_at
from support.slots import KeyedTeam, Slots, oldest_epoch
from support.snapshots import take
from support.stored import BLOCK, HAS_COMPRESSED_RUNS, place, stored_root
from support.trees import error_of
from support.wire import Status
from test_data import KEEP_SIZE, PUNCH_HOLE, Twins, extents, fallocate

pytest_plugins = ["support.disk_fixtures", "support.laptops", "support.transaction_fixtures"]

long = pytest.mark.long
RUN, MIB = 16 * BLOCK, 1 << 20
NOISE = random.Random(1).randbytes(4 * MIB)
TEXT = NOISE.translate(b"ac" * 128)  # a quarter of a run, or less
MIXED = compressible(4 * MIB, random.Random(2))
WARNING = "sizes tell the server something about contents"


@pytest.fixture
def volume(make_volume):
    return make_volume("--compress")


def disk_bytes(stored):
    return stored.body.stat().st_blocks * 512


def filled_places(stored):
    """Those of its blocks whose places hold anything."""
    return [index for index in range(stored.blocks) if any(stored.stored(place(0, index)))]


def is_compressed(stored):
    assert bool(stored.features & HAS_COMPRESSED_RUNS) == bool(stored.compressed_runs())
    return bool(stored.compressed_runs())


def test_it_is_on_only_where_asked_for_and_says_what_it_tells(server, volume, make_volume, mount):
    ordinary = make_volume()
    for each, options, wanted in [
        (volume, "", True),
        (volume, "nocompress", False),
        (ordinary, "", ordinary.compresses),
        (ordinary, "nocompress,compress", True),
    ]:
        mounted = mount(each, options=options)
        (mounted / "text").write_bytes(TEXT[: 3 * RUN])
        assert mounted.status()["compression"] == wanted
        assert is_compressed(stored_root(each) / "text") == wanted
    assert ordinary.compresses or WARNING in mounted.log()
    assert "Compression      yes" in mounted.rtnfs("status", mounted).stdout

    assert WARNING in rtnfs("init", f"{volume.share}-2", "--compress", *volume.access()).stderr
    line = refusal(
        "mount", f"{server.host}:/plain", mounted, "-o", "plain,sec=sys,compress", code=2
    )
    assert "leave out compress" in line


@pytest.mark.local_disk
def test_wire_and_disk_shrink_and_what_does_not_compress_is_stored_plain(volume, mounted):
    def carried(action, *arguments):
        before = mounted.status()
        result = action(*arguments)
        mounted.sync()
        after = mounted.status()
        return result, sum(after[key] - before[key] for key in ("bytes_sent", "bytes_received"))

    path = mounted / "file"
    path.write_bytes(NOISE)
    (mounted / "tiny").write_bytes(TEXT[:BLOCK])
    root = stored_root(volume)
    assert not is_compressed(root / "file") and not is_compressed(root / "tiny")
    assert disk_bytes(root / "file") > len(NOISE)

    assert carried(write_at, path, 0, TEXT)[1] < 0.3 * len(TEXT)
    assert disk_bytes(root / "file") < 0.3 * len(TEXT)
    mounted.remount()
    data, size = carried(path.read_bytes)
    assert data == TEXT and size < 0.4 * len(TEXT)
    with path.open("rb") as file:
        assert extents(file.fileno()) == [(0, len(TEXT))]
    assert path.stat().st_blocks * 512 == len(TEXT)

    path.write_bytes(NOISE[:RUN])
    assert not is_compressed(stored_root(volume) / "file")


def test_appends_end_up_in_whole_runs(volume, mounted):
    sizes = [100, 5000, 2 * BLOCK - 5100, 3 * BLOCK, 70_000, 1, MIB + 7, 20_000]
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        with (mounted / "log").open("ab") as file:
            file.write(TEXT[end - size : end])
        if size == 2 * BLOCK - 5100:
            mounted.remount()
    stored = stored_root(volume) / "log"
    assert stored.contents() == TEXT[:end]
    assert [run[0] for run in stored.compressed_runs()] == list(range(0, stored.blocks, 16))
    assert sum(run[1] for run in stored.compressed_runs()) == stored.blocks


@pytest.mark.tsan
@pytest.mark.local_disk
def test_random_changes_with_it_on_and_off_match_a_local_file(volume, mount, scratch, long):
    chance = random.Random(3)
    mounts = [mount(volume, options=f"actimeo=0,{word}") for word in ("compress", "nocompress")]

    for turn in range(201 if long else 9):
        twin = Twins(mounts[turn % 2], scratch)
        for _ in range(20):
            offset = chance.randrange(chance.choice([RUN, 5 * RUN, 2 * MIB]))
            offset -= offset % chance.choice([1, BLOCK, RUN])
            size = chance.choice([1, BLOCK, RUN]) * chance.randint(1, 9)
            action = chance.random()
            if action < 0.65:
                twin.both(os.pwrite, MIXED[chance.randrange(3 * MIB) :][:size], offset)
            elif action < 0.7:
                twin.both(os.ftruncate, offset)
            elif action < 0.8:
                twin.both(fallocate, PUNCH_HOLE | KEEP_SIZE, offset, size)
            else:
                twin.compare(offset, size)
        twin.compare(0, 4 * MIB)
        twin.close()
        stored = stored_root(volume) / "twin"
        runs = {index: (index, 1, 1) for index, _ in stored.leaves()}
        runs |= {run[0] + i: run for run in stored.compressed_runs() for i in range(run[1])}
        assert filled_places(stored) == [i for i, run in runs.items() if i < run[0] + run[2]]

    assert stored.compressed_runs()
    assert stored.contents() == (scratch / "twin").read_bytes()


def test_a_write_that_undoes_more_runs_than_a_call_can_carry_succeeds(volume, make_laptop, scratch):
    mounted = make_laptop(delay=0.02)
    # Most of each run is random, so that what is left of it no longer compresses.
    barely = (bytes(BLOCK) + NOISE[: 13 * BLOCK] + bytes(2 * BLOCK)) * 80
    for folder in (mounted, scratch):
        (folder / "file").write_bytes(barely)
    assert len((stored_root(volume) / "file").compressed_runs()) == 80
    for folder in (mounted, scratch):
        with (folder / "file").open("r+b") as file:
            os.pwrite(
                file.fileno(), NOISE[:MIB], 0
            )  # the next buffer waits behind it, and so grows
            for number in range(14):
                os.pwrite(file.fileno(), NOISE[: 2 * RUN + 2], (17 + 4 * number) * RUN - 1)
    assert (stored_root(volume) / "file").contents() == (scratch / "file").read_bytes()


@long
def test_a_write_that_is_delivered_in_steps_is_no_conflict_with_itself(volume, laptop):
    """In a tree this tall, its 14 extents may need more operations than a call has."""
    expected = bytearray(TEXT[: 28 * RUN])
    (laptop / "file").write_bytes(expected)
    os.truncate(laptop / "file", 1025 * MIB)
    laptop.pin("file")
    laptop.board()
    before = (stored_root(volume) / "file").generation
    with (laptop / "file").open("r+b") as file:
        for offset in range(RUN - 1, len(expected) - 1, 2 * RUN):
            os.pwrite(file.fileno(), b"!?", offset)
            expected[offset : offset + 2] = b"!?"
    laptop.arrive()
    assert list(stored_root(volume).entries()) == [b"file"]
    stored = stored_root(volume) / "file"
    assert stored.generation >= before + 2
    assert b"".join(map(stored.block, range(28 * 16))) == expected


@pytest.mark.tsan
def test_clients_that_write_different_bytes_of_one_run_lose_nothing(volume, mount):
    mounts = [mount(volume, options=word) for word in ("compress", "compress", "nocompress")]
    expected = bytearray(TEXT[: 20 * BLOCK])
    (mounts[0] / "file").write_bytes(expected)

    def write(number):
        with (mounts[number] / "file").open("r+b") as file:
            for offset in range(number, len(expected), 2000):
                os.pwrite(file.fileno(), b"%d" % number, offset)
                os.fsync(file.fileno())
                expected[offset] = ord("0") + number

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(3)))
    write(0)
    stored = stored_root(volume) / "file"
    assert stored.compressed_runs() and stored.contents() == expected


def test_a_burst_compresses_and_leaves_no_old_block(volume, mounted):
    (mounted / "old").write_bytes(NOISE[: 3 * RUN])
    mounted.begin_burst()
    for name in ("new", "old"):
        (mounted / name).write_bytes(TEXT[: 3 * RUN])
    mounted.sync()
    for stored in (stored_root(volume) / name for name in ("new", "old")):
        assert stored.contents() == TEXT[: 3 * RUN]
        assert len(filled_places(stored)) == sum(run[2] for run in stored.compressed_runs()) <= 12


def test_snapshots_rekey_mirrors_and_both_readers(volume, mounted, scratch):
    slots, mirror = Slots(volume, scratch), Mirror(volume, scratch / "mirror")
    data = bytearray(MIXED[: 2 * MIB + 5])
    (mounted / "large").write_bytes(data)
    (mounted / "small").write_bytes(TEXT[:30_000])
    mirror.follow(mounted)
    before = take(mounted, "before")
    for offset, patch in [(7, NOISE[:300_000]), (MIB - 9, TEXT[:MIB])]:
        write_at(mounted / "large", offset, patch)
        data[offset : offset + len(patch)] = patch
    mirror.follow(mounted)
    assert (before / "large").read_bytes() == MIXED[: len(data)]

    runs = {name: slots.stored(name).compressed_runs() for name in ("large", "small")}
    mounted.rtnfs("snapshot", "delete", mounted, "before")
    slots.rotate()
    mounted.rtnfs("rekey", mounted, code=None)
    for name, old in runs.items():
        assert oldest_epoch(slots.stored(name)) == 2 and slots.stored(name).compressed_runs() == old
    assert all(runs.values()) and mounted.status()["compression"]
    mounted.unmount()
    report(volume)
    assert decrypt(volume.stored, scratch / "first", volume.recovery_file) == []
    second_reader(volume.stored, scratch / "second", "--passfile", volume.recovery_file)
    for folder in ("first", "second"):
        assert (scratch / folder / "large").read_bytes() == data
        assert (scratch / folder / "small").read_bytes() == TEXT[:30_000]


@long
def test_the_disk_cache_serves_it_and_it_changes_offline(volume, laptop):
    (laptop / "file").write_bytes(TEXT)
    laptop.mount.remount()
    laptop.pin("file")
    assert laptop.hits_and_misses()[1] < 0.3 * len(TEXT)
    laptop.board()
    write_at(laptop / "file", RUN + 5, b"offline")
    expected = TEXT[: RUN + 5] + b"offline" + TEXT[RUN + 12 : 3 * MIB + 9]
    os.truncate(laptop / "file", len(expected))
    laptop.mount.remount()
    assert (laptop / "file").read_bytes() == expected
    laptop.arrive()
    stored = stored_root(volume) / "file"
    assert stored.contents() == expected and len(stored.compressed_runs()) == 48


@long
def test_decrypt_joins_a_run_that_is_partly_in_the_log(private_server, make_volume, mount, scratch):
    volume = make_volume("--compress", server=private_server)
    mounted, data = mount(volume), TEXT[: 2 * BLOCK] + MIXED[:RUN] + NOISE[: 8 * RUN]
    (mounted / "file").write_bytes(data[: 2 * BLOCK])
    old = stored_root(volume) / "file"
    start = old.body.read_bytes()
    write_at(mounted / "file", 2 * BLOCK, data[2 * BLOCK :])
    mounted.unmount()
    assert len(start) == BLOCK and (stored_root(volume) / "file").compressed_runs()[0][2] > 1
    private_server.kill()
    old.overwrite(0, start)  # as a power cut leaves it
    log = private_server.store / "journal/log"
    assert decrypt(volume.stored, scratch / "out", volume.recovery_file, "--log", log) == []
    assert (scratch / "out/file").read_bytes() == data


@long
@pytest.mark.local_disk
def test_a_mirror_with_no_key_is_imported_with_its_holes(
    volume, mounted, make_server, mount, scratch
):
    mirror, other = Mirror(volume, scratch / "mirror", keyless="carol"), make_server(options=())
    for data in (NOISE, TEXT):
        (mounted / "file").touch()
        write_at(mounted / "file", 0, data)
        fetched = mirror.follow(mounted)["bytes"]
    assert fetched < 0.3 * len(TEXT)
    other.add_user("alice")
    other.start()
    rtnfs("server", "import", other.dir, mirror.path, volume.name, "--same-names")
    volume.server, volume.share = other, f"{other.host}:/{volume.name}"
    assert disk_bytes(stored_root(volume) / "file") < 0.3 * len(TEXT)
    assert (mount(volume) / "file").read_bytes() == TEXT


@long
def test_overwrites_leave_a_full_disk_its_spare_room(make_disk_server, make_volume, mount):
    server = make_disk_server(size="64M")
    mounted = mount(make_volume("--compress", server=server))
    (mounted / "file").write_bytes(NOISE[:RUN] + TEXT[RUN:])
    mounted.sync()
    spare = server.store / "journal/spare"
    before = spare.stat().st_blocks
    fill(server.store / "filler")
    larger = TEXT[:RUN] + NOISE[: 3 * RUN]  # which also gives some places back
    assert error_of(write_at, mounted / "file", 0, larger) == "ENOSPC"
    assert spare.stat().st_blocks == before
    assert (mounted / "file").read_bytes() == NOISE[:RUN] + TEXT[RUN:]
    os.truncate(mounted / "file", RUN + 5 * BLOCK + 1)
    assert (mounted / "file").read_bytes() == NOISE[:RUN] + TEXT[RUN : RUN + 5 * BLOCK + 1]


@pytest.mark.alarms
def test_damage_costs_one_run_and_repair_keeps_the_rest(volume, mounted):
    data = TEXT[: 40 * RUN + 5]
    (mounted / "file").write_bytes(data)
    mounted.unmount()
    spoil(stored_root(volume) / "file", place(0, 33))
    lost = [blocks(32, 47)]
    assert repair(volume) == [("saved", "/file", f"{HOME}/file", lost, [])]
    mounted.start()
    assert at(mounted, f"{HOME}/file").read_bytes() == with_zeros(data, lost)


def frame_of(size):
    return zstandard.compress(b"x" * size)


BAD_RUNS = {
    "too long": (16, frame_of(RUN + 1)),
    "far too long": (16, frame_of(64 * MIB)),
    "too long, and not saying so": (
        16,
        zstandard.ZstdCompressor(write_content_size=False).compress(b"x" * (RUN + 1)),
    ),
    "too short": (16, frame_of(RUN - 1)),
    "no frame": (16, NOISE[:100]),
    "a frame of noise": (16, frame_of(RUN)[:7] + NOISE[:100]),
    "cut off": (16, zstandard.compress(TEXT[:RUN])[:BLOCK]),
    "two frames": (16, frame_of(RUN // 2) * 2),
    "bytes after it": (16, frame_of(RUN) + b"!"),
    "a place to spare": (16, frame_of(RUN) + bytes(BLOCK)),
    "no places": (16, frame_of(RUN), 0),
    "too many places": (16, frame_of(RUN), 200),
    "too many blocks": (31, frame_of(31 * BLOCK)),
}


@pytest.mark.alarms
def test_a_malformed_run_gives_eio_for_its_file_only(volume, mount, alice, scratch):
    mounted, cases = mount(volume, options="noledger"), BAD_RUNS | {"sound": (16, frame_of(RUN))}
    for name in cases:
        (mounted / name).write_bytes(TEXT[: 2 * RUN])
    mounted.unmount()
    for name, run in cases.items():
        stored = stored_root(volume) / name
        forgery = Forgery(stored, alice.node(stored.path).body).put_run(0, *run)
        assert alice.status(*forgery.ops()) == Status.OK
    mounted.start()
    for name in BAD_RUNS:
        assert error_of((mounted / name).read_bytes) == "EIO", name
        assert error_of(write_at, mounted / name, 5, b"part") == "EIO", name
        with pytest.raises(keys.Damaged, match="a run"):
            (stored_root(volume) / name).contents()
    assert (mounted / "sound").read_bytes() == b"x" * RUN + TEXT[RUN : 2 * RUN]
    findings = decrypt(volume.stored, scratch / "out", volume.recovery_file, code=6)
    assert sorted(findings) == sorted(f"damaged: /{n}: bytes 0-65535 are lost" for n in BAD_RUNS)
    write_at(mounted / "too long", 0, TEXT[:RUN])
    assert (mounted / "too long").read_bytes() == TEXT[: 2 * RUN]
    for name in BAD_RUNS:
        (mounted / name).unlink()


@pytest.fixture
def team(volume, scratch, mount_share):
    return KeyedTeam(Slots(volume, scratch), mount_share)


def test_a_file_with_rules_or_seals_is_stored_plain(team, open_fd):
    alice, bob, _ = team.file(blocks=600)
    assert is_compressed(team.stored())
    unaware = open_fd(team.mount("alice") / team.folder / "file")
    alice.acl("set", "bob:write", blocks="1-2")
    assert not is_compressed(team.stored())
    assert bob.rights(0, 1, 2, 3) == "-ww-"
    os.pwrite(unaware, b"".join(map(pattern, range(32))), 0)
    os.fsync(unaware)
    assert not is_compressed(team.stored())

    contents = alice.path.read_bytes()
    assert contents == b"".join(map(pattern, range(600)))
    (alice.folder / "saved").write_bytes(contents)
    assert is_compressed(team.stored("saved"))
    (alice.folder / "saved").chmod(0o600)
    (alice.folder / "saved").rename(alice.path)
    assert not is_compressed(team.stored())
    assert bob.rights(0, 1, 2, 3) == "-ww-"

    alice, bob, _ = team.file("sealed")
    alice.acl("set", "bob:read", "--sealed", blocks="5-20")
    assert not is_compressed(team.stored("sealed"))
    assert bob.rights(4, 5, 20, 21) == "-rr-"
    assert team.missed("carol", "sealed") == list(range(5, 21))


def test_until_then_a_run_is_open_only_to_those_who_may_have_all_of_it(team, bob):
    """The rule is set with no client to expand the file, as if that had been killed."""
    owner, reader, _ = team.file(blocks=48)
    node = bob.node(team.stored().path)
    with PolicyClient(team.server, "alice") as policy:
        policy.must(
            "set", file=identity(node), length=48, blocks=[0, 16], entries=[["bob", "write"]]
        )

    def status(*ops):
        return bob.status(wire.putfh(node.body), *ops)

    def forge():
        return Forgery(team.stored(), node.body)

    assert status(wire.read(0, BLOCK)) == Status.OK
    assert status(wire.read(place(0, 16) * BLOCK, BLOCK)) == Status.ACCESS
    assert status(*forge().put(16, pattern(16)).ops()) == Status.ACCESS
    assert status(*forge().change(features=2).ops()) == Status.ACCESS
    assert reader.rights(3, 16) == "w-"

    owner.acl("set", "bob:write", blocks="0-16")
    assert not is_compressed(team.stored())
    assert reader.rights(3, 16, 17) == "ww-"


@long
@pytest.mark.alarms
def test_an_append_does_not_need_the_plain_blocks_before_it(team, open_fd):
    def append(fd, block):
        os.pwrite(fd, pattern(block), block * BLOCK)
        os.fsync(fd)

    owner, bob, _ = team.file("ruled", blocks=4, mode=0o666)
    unaware = open_fd(bob.path)
    owner.acl("set", blocks="0-1")
    owner.acl("set", "bob:write", blocks="4-9")
    append(unaware, 4)

    for name, mode in [("unreadable", 0o622), ("damaged", 0o666)]:
        owner, bob, _ = team.file(name, blocks=0, mode=mode)
        owner.path.write_bytes(NOISE[: 2 * BLOCK])
        if name == "damaged":
            spoil(team.stored(name), place(0, 0))
        append(open_fd(bob.path, os.O_WRONLY), 2)
        assert team.stored(name).block(2) == pattern(2)


@long
def test_a_writer_of_one_block_cannot_make_it_part_of_a_run(team, bob):
    """Others would then need that block in order to read or write their own."""
    owner, _, carol = team.file(blocks=48)
    owner.acl("set", "bob:write", blocks="0-0")
    owner.acl("set", "carol:write", blocks="1-47")
    stored = team.stored()
    entry = stored.entry(0)[:30] + bytes([1 << 5 | 16, 1])
    forgery = Forgery(stored, bob.node(stored.path).body).set_entry(0, entry)
    status = bob.status(*forgery.ops())
    assert (status, carol.rights(3, 40)) == (Status.ACCESS, "ww")


@long
def test_a_writer_of_part_of_a_run_cannot_take_a_block_out_of_it(team, bob):
    _, _, carol = team.file(blocks=48)
    stored = team.stored()
    node = bob.node(stored.path)
    with PolicyClient(team.server, "alice") as policy:
        for user, span in [("bob", [5, 5]), ("carol", [32, 47])]:
            policy.must(
                "set", file=identity(node), length=48, blocks=span, entries=[[user, "write"]]
            )
    status = bob.status(*Forgery(stored, node.body).set_entry(5, bytes(32)).ops())
    assert (status, carol.rights(40)) == (Status.ACCESS, "w")
