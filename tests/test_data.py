"""File contents, against a local file and against the documented format."""

import ctypes
import itertools
import mmap
import os
import random

import pytest

from support.filling import filling
from support.stored import BLOCK, HEADER_XATTR, stored_root
from support.trees import error_of

KIB, MIB, GIB, TIB = (1 << bits for bits in (10, 20, 30, 40))
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE = 1, 2, 8

# A block, the header's top, the kernel's read-ahead, a leaf page, a request, and each height.
BOUNDARIES = [BLOCK, 64 * KIB, 128 * KIB, 512 * KIB, MIB, 8 * MIB, 64 * MIB, GIB, 128 * GIB]
SIZES = [1, BLOCK - 1, BLOCK, BLOCK + 1, 512 * KIB - 1, 512 * KIB + 1, MIB - 1, MIB, MIB + 1]
NOISE = filling(4 * MIB, random.Random(4))

_libc = ctypes.CDLL(None, use_errno=True)


def fallocate(fd, mode, offset, length):
    if _libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)) != 0:
        raise OSError(ctypes.get_errno(), "fallocate")


class Twins:
    """A file on the mount and one on the local disk, to which the same is done."""

    def __init__(self, mount, scratch):
        self.mount = mount
        self.local = os.open(scratch / "twin", os.O_RDWR | os.O_CREAT)
        self.remote = os.open(mount / "twin", os.O_RDWR | os.O_CREAT)

    def both(self, function, *arguments):
        same = function(self.remote, *arguments) == function(self.local, *arguments)
        assert same, (function, [a if isinstance(a, int) else len(a) for a in arguments])

    def compare(self, offset, size):
        """Compare a range as the server has it, since the kernel's copy is dropped first."""
        os.posix_fadvise(self.remote, 0, 0, os.POSIX_FADV_DONTNEED)
        self.both(os.pread, size, max(offset, 0))
        self.both(lambda fd: os.fstat(fd).st_size)

    def remount(self):
        os.close(self.remote)
        self.mount.remount(forget=True)
        self.remote = os.open(self.mount / "twin", os.O_RDWR)

    def close(self):
        os.close(self.local)
        os.close(self.remote)


@pytest.fixture
def twins(mounted, scratch):
    pair = Twins(mounted, scratch)
    yield pair
    pair.close()


@pytest.mark.compresses
def test_writes_and_reads_at_every_boundary_match_a_local_file(twins):
    chance = random.Random(5)
    for boundary, size, shift in itertools.product(BOUNDARIES, SIZES, (-1, 0, 1)):
        for offset in (boundary + shift - size, boundary + shift):  # ending there, starting there
            if offset >= 0:
                twins.both(os.pwrite, NOISE[chance.randrange(MIB) :][:size], offset)
                twins.compare(offset - BLOCK - 1, size + 2 * BLOCK + 2)
    twins.remount()
    for boundary, size, shift in itertools.product(BOUNDARIES, SIZES, (-1, 0, 1)):
        twins.compare(boundary + shift, size)
        twins.compare(boundary + shift - size, size)


def test_truncation_across_every_boundary_leaves_nothing_behind(twins, server):
    # CephFS cuts even a hole 4 MiB at a time.
    boundaries = [at for at in BOUNDARIES if at < GIB or not server.file_system]
    for boundary, shift in itertools.product(boundaries, (-1, 0, 1)):
        twins.both(os.pwrite, NOISE[: 3 * BLOCK], 0)
        twins.both(os.pwrite, NOISE[: 4 * BLOCK], max(boundary - 2 * BLOCK, 0))
        twins.both(os.pwrite, b"far", 20 * boundary)
        twins.both(os.ftruncate, boundary + shift)
        twins.compare(boundary - 2 * BLOCK, 4 * BLOCK)
        twins.both(os.ftruncate, 20 * boundary + 3)
        for offset in (0, boundary - 2 * BLOCK, 20 * boundary - BLOCK):
            twins.compare(offset, 4 * BLOCK)
        twins.both(os.ftruncate, shift + 1)


@pytest.mark.tsan
@pytest.mark.parametrize("cache", [pytest.param("64M", marks=pytest.mark.long), "8M"])
@pytest.mark.compresses
def test_random_changes_match_a_local_file_and_the_format(volume, mount, scratch, cache, long):
    twins = Twins(mount(volume, options=f"cache={cache}"), scratch)
    chance = random.Random(6)
    for _ in range(5000 if long else 400):
        offset = chance.randrange(chance.choice([70 * KIB, MIB, 10 * MIB]))
        size = 1 + chance.randrange(chance.choice([100, 3 * BLOCK, 3 * BLOCK, 2 * MIB]))
        action = chance.random()
        if action < 0.7:
            twins.both(os.pwrite, NOISE[offset % MIB :][:size], offset)
        elif action < 0.73:
            twins.both(os.ftruncate, offset)
        elif action < 0.8:
            twins.both(fallocate, chance.choice([0, 1, 3, 3]), offset, size)
        else:
            twins.compare(offset, size)
    twins.remount()
    twins.compare(0, 16 * MIB)
    twins.close()
    assert (stored_root(volume) / "twin").contents() == (scratch / "twin").read_bytes()


@pytest.mark.tsan
@pytest.mark.compresses
def test_a_stream_in_odd_pieces_reads_back_in_odd_pieces(mounted):
    data = NOISE * 8
    with open(mounted / "stream", "wb", buffering=0) as file:
        for at in range(0, len(data), 100_003):
            file.write(data[at : at + 100_003])
    mounted.remount()
    with open(mounted / "stream", "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(70_001), b"")) == data


def test_what_was_read_ahead_yields_to_a_later_write(mounted):
    (mounted / "file").write_bytes(NOISE * 2)
    with open(mounted / "file", "r+b", buffering=0) as file:
        assert file.read(2 * MIB) == NOISE[: 2 * MIB]
        os.pwrite(file.fileno(), b"new", 3 * MIB + 1)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 3 * MIB, MIB, os.POSIX_FADV_DONTNEED)
        assert (
            file.read(2 * MIB)[MIB : MIB + 5]
            == NOISE[3 * MIB :][:1] + b"new" + NOISE[3 * MIB + 4 :][:1]
        )


def extents(fd):
    found, at = [], 0
    while error_of(os.lseek, fd, at, os.SEEK_DATA) is None:
        start = os.lseek(fd, at, os.SEEK_DATA)
        at = os.lseek(fd, start, os.SEEK_HOLE)
        found.append((start, at))
    return found


@pytest.mark.local_disk
@pytest.mark.compresses
def test_holes_cost_nothing_and_can_be_found_and_punched(volume, twins):
    for offset in (5 * BLOCK, 40 * MIB, 3 * GIB, 15 * TIB):
        twins.both(os.pwrite, NOISE[: 2 * MIB], offset)
    twins.both(os.ftruncate, 15 * TIB + GIB)
    twins.both(extents)
    twins.both(fallocate, PUNCH_HOLE | KEEP_SIZE, MIB + 1, 3 * GIB)
    twins.remount()
    twins.both(extents)
    assert len(extents(twins.remote)) == 3
    for offset in (0, 3 * GIB, 15 * TIB):
        twins.compare(offset, 3 * MIB)
    assert os.fstat(twins.remote).st_blocks * 512 == sum(b - a for a, b in extents(twins.remote))
    assert (stored_root(volume) / "twin").body.stat().st_blocks * 512 < 5 * MIB
    twins.both(lambda fd: error_of(os.lseek, fd, 15 * TIB + GIB, os.SEEK_HOLE))


@pytest.mark.compresses
def test_st_blocks_counts_what_is_written_or_reserved(twins):
    chance, taken = random.Random(8), set()
    for _ in range(150):
        # Multiples of 40 blocks, so that the ranges are few. Some lie deep in the tree.
        first = 40 * chance.randrange(12) + chance.choice([0, 0, 3000, 300_000])
        blocks = range(first, first + 40 * chance.randint(1, 4))
        place = first * BLOCK, len(blocks) * BLOCK
        action = chance.choice(["write", "write", "reserve", "punch", "cut"])
        if action == "write":
            blocks = blocks[: chance.randint(1, 60)]
            os.pwrite(twins.remote, NOISE[: len(blocks) * BLOCK], first * BLOCK)
            os.fsync(twins.remote)
        elif action == "cut":
            os.ftruncate(twins.remote, first * BLOCK)
            blocks = [block for block in taken if block >= first]
        else:
            fallocate(twins.remote, 0 if action == "reserve" else PUNCH_HOLE | KEEP_SIZE, *place)
        taken = taken.union(blocks) if action in ("write", "reserve") else taken.difference(blocks)
        assert os.fstat(twins.remote).st_blocks * 512 == len(taken) * BLOCK, action
    twins.remount()
    assert os.fstat(twins.remote).st_blocks * 512 == len(taken) * BLOCK


def test_fallocate_reserves_space_on_the_server(volume, twins):
    twins.both(fallocate, 0, 0, 3 * MIB)
    twins.compare(0, 4 * MIB)
    assert (stored_root(volume) / "twin").body.stat().st_blocks * 512 >= 3 * MIB
    assert error_of(fallocate, twins.remote, COLLAPSE_RANGE, 0, BLOCK) == "ENOTSUP"


@pytest.mark.local_disk
def test_past_the_largest_size_nothing_changes(twins):
    twins.both(os.pwrite, b"kept", 0)
    assert error_of(os.ftruncate, twins.remote, 2**51 + 1) == "EFBIG"
    assert error_of(os.pwrite, twins.remote, b"x", 2**51) == "EFBIG"
    assert error_of(fallocate, twins.remote, 0, 2**51, 1) == "EFBIG"
    # The export lies on the same file system as the local twin, so it has the same limit.
    twins.both(lambda fd: error_of(os.pwrite, fd, b"x", 100 * TIB))
    twins.compare(0, BLOCK)
    twins.both(os.ftruncate, 16 * TIB - BLOCK)
    twins.compare(16 * TIB - 3 * BLOCK, MIB)


@pytest.mark.compresses
def test_shared_mappings_reach_the_server(mounted):
    (mounted / "mapped").write_bytes(bytes(MIB))
    with open(mounted / "mapped", "r+b") as file:
        view = mmap.mmap(file.fileno(), MIB)
    view[5000:5005] = b"hello"
    view.flush()
    view[-3:] = b"end"
    view.close()
    mounted.remount()
    assert (mounted / "mapped").read_bytes() == bytes(5000) + b"hello" + bytes(MIB - 5008) + b"end"


@pytest.mark.parametrize("flag", [os.O_SYNC, os.O_DIRECT])
@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND])
def test_sync_and_direct_writes_are_stored_on_return(volume, mounted, access, flag):
    aligned = mmap.mmap(-1, 2 * BLOCK)
    aligned.write(NOISE[: 2 * BLOCK])
    with open(os.open(mounted / "file", access | flag | os.O_CREAT), "wb", buffering=0) as file:
        file.write(aligned)
        assert (stored_root(volume) / "file").contents() == NOISE[: 2 * BLOCK]


def test_a_worn_data_key_is_replaced_and_then_dropped(volume, mount):
    mounted = mount(volume, options="noledger")
    (mounted / "file").write_bytes(NOISE[: 2 * BLOCK])
    mounted.unmount()
    stored = stored_root(volume) / "file"
    os.setxattr(stored.body, HEADER_XATTR, stored.with_uses(2**31))
    mounted = mount(volume)
    for index, expected_keys in ((0, [0, 1]), (1, [1])):
        with open(mounted / "file", "r+b") as file:
            file.seek(index * BLOCK)
            file.write(b"k" * BLOCK)
        stored = stored_root(volume) / "file"
        assert list(stored.data_keys) == expected_keys
        mounted.remount()
        expected = b"k" * BLOCK * (index + 1) + NOISE[(index + 1) * BLOCK : 2 * BLOCK]
        assert stored.contents() == (mounted / "file").read_bytes() == expected
