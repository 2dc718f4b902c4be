"""What common work costs on a distant server, in round trips."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.rounds import Rounds
from support.waiting import wait_until

TRIES = 6
MIB = 1 << 20


@pytest.fixture
def far(mount, volume, make_proxy):
    """far(actimeo) gives another mount of the volume, and its Rounds.

    By default nothing expires, so that a slow machine does not add to the counts.
    """

    def make(actimeo=3600):
        proxy = make_proxy(volume.server)
        distant = mount(volume, via=proxy, options=f"actimeo={actimeo}")
        rounds = Rounds(proxy)
        distant.remount()  # having seen only slow calls
        return distant, rounds

    return make


def fill(folder, names):
    folder.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: os.mknod(folder / name), names))


def test_creating_writing_and_closing_a_small_file_takes_two(far):
    distant, rounds = far()
    (distant / "known").mkdir()

    def as_tar_does(path):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.write(fd, b"small" * 2000)
        os.utime(fd, (1, 2))
        os.fchown(fd, 5, 6)
        os.fchmod(fd, 0o644)
        os.close(fd)

    assert rounds.least(2, lambda n: lambda: as_tar_does(distant / f"known/{n}")) == 2
    assert (distant / "known/0").stat().st_mtime == 2


def test_opening_and_reading_a_small_file_takes_two(mounted, far):
    for n in range(TRIES):
        (mounted / str(n)).write_bytes(b"small" * 20000)
    distant, rounds = far()

    def read(n):
        assert (distant / str(n)).read_bytes() == b"small" * 20000

    assert rounds.least(2, lambda n: lambda: read(n)) == 2


@pytest.mark.parametrize("size", [4096, 65536])
def test_a_random_read_takes_one(mounted, far, size, cleanup):
    data = random.Random(1).randbytes(size)
    offsets = [(7 * n + 3) * 1500 * MIB for n in range(TRIES)]  # three levels of pages, all cold
    with open(mounted / "large", "wb") as file:
        for offset in [*offsets, 2 * offsets[-1]]:
            os.pwrite(file.fileno(), data, offset)
    distant, rounds = far()
    fd = os.open(distant / "large", os.O_RDONLY)
    cleanup.callback(os.close, fd)

    def read(n):
        assert os.pread(fd, size, offsets[n]) == data

    assert rounds.least(1, lambda n: lambda: read(n)) == 1


def test_large_random_reads_take_one_once_they_are_a_habit(mounted, far, cleanup):
    data = random.Random(2).randbytes(MIB // 2)
    offsets = [(5 * n % 11 + 1) * 8 * MIB for n in range(3 + TRIES)]
    with open(mounted / "large", "wb") as file:
        for offset in [*offsets, 100 * MIB]:
            os.pwrite(file.fileno(), data, offset)
    distant, rounds = far()
    fd = os.open(distant / "large", os.O_RDONLY)
    cleanup.callback(os.close, fd)

    def read(n):
        assert os.pread(fd, len(data), offsets[n]) == data

    for n in range(3):
        read(n)
    assert rounds.least(1, lambda n: lambda: read(3 + n)) == 1


def test_a_stream_read_out_of_order_is_fetched_little_more_than_once(mounted, cleanup):
    piece = 128 * 1024
    data = random.Random(3).randbytes(16 * MIB)
    (mounted / "stream").write_bytes(data)
    mounted.remount()
    fd = os.open(mounted / "stream", os.O_RDONLY)
    cleanup.callback(os.close, fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)  # so that the kernel passes the order on

    for n in range(len(data) // piece):
        offset = (n if n < 32 else n ^ 4) * piece
        assert os.pread(fd, piece, offset) == data[offset : offset + piece]
    assert mounted.status()["bytes_received"] < 1.25 * len(data)


@pytest.mark.time_limit(180)
def test_a_lookup_in_a_large_directory_that_has_just_changed_takes_one(mounted, far, long, cleanup):
    # Long names make a small directory need tree pages too.
    names = [str(n) for n in range(100_000)] if long else [f"{n:0255}" for n in range(300)]
    fill(mounted / "large", names)
    distant, rounds = far(actimeo=0)
    folder = os.open(distant / "large", os.O_PATH)
    cleanup.callback(os.close, folder)

    def look_up(name, n):
        os.mknod(mounted / f"large/{name or 'other'}{n}")
        wanted = f"{name}{n}" if name else names[n]
        # O_PATH, since with no caching a stat would ask for the attributes once more.
        return lambda: os.close(os.open(wanted, os.O_PATH, dir_fd=folder))

    assert rounds.least(1, lambda n: look_up("new", n)) == 1
    assert rounds.least(1, lambda n: look_up("", n)) == 1


@pytest.mark.unsanitized
def test_listing_a_thousand_entries_with_their_attributes_takes_five(mounted, far):
    fill(mounted / "many", [f"file-{n}" for n in range(1000)])
    distant, rounds = far()

    def list_long():
        paths = [entry.path for entry in os.scandir(distant / "many")]
        assert [os.lstat(path).st_size for path in paths] == [0] * 1000
        assert not any(os.listxattr(path) for path in paths)

    def afresh(n):
        if n:
            distant.remount()
        return list_long

    assert 2 <= rounds.least(5, afresh) <= 5


def make_tree(root, folders, files):
    for n in range(folders):
        fill(root / f"part{n % 3}" / f"folder{n}", [f"file{m}" for m in range(files)])


def test_a_walk_takes_fewer_round_trips_than_it_has_directories(mounted, far):
    make_tree(mounted / "tree", 30, 2)
    distant, rounds = far()

    def walk():
        found = [
            os.lstat(f"{top}/{n}") for top, _, names in os.walk(distant / "tree") for n in names
        ]
        assert len(found) == 60

    def afresh(n):
        if n:
            distant.remount()
        return walk

    assert 3 <= rounds.least(30, afresh) <= 30


def test_looking_at_one_file_after_another_fetches_the_rest(mounted, far):
    for n in range(TRIES):
        fill(mounted / str(n), [str(m) for m in range(40)])
    distant, rounds = far()

    def look(n):
        assert [(distant / f"{n}/{m}").stat().st_size for m in range(40)] == [0] * 40

    assert 2 <= rounds.least(8, lambda n: lambda: look(n)) <= 8


@pytest.mark.tsan
def test_fetching_ahead_hides_no_change_and_raises_no_alarm(mounted, far):
    make_tree(mounted / "tree", 6, 3)
    distant, _ = far(actimeo=0.2)
    assert sum(len(names) for _, _, names in os.walk(distant / "tree")) == 18
    shutil.rmtree(mounted / "tree/part1")
    (mounted / "tree/part0/folder0/late").touch()
    wait_until(lambda: "part1" not in os.listdir(distant / "tree"))
    wait_until(lambda: sum(len(names) for _, _, names in os.walk(distant / "tree")) == 13)

    shutil.rmtree(distant / "tree")
    assert os.listdir(mounted) == []
    assert "integrity" not in distant.log()
