"""What the disk cache saves after a remount, and what it costs a first read."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median

from bench import link, mounts, systems
from bench.link import LOOPBACK, Link
from bench.mounts import Mount
from bench.options import Options
from bench.processes import BenchError, Word, run
from bench.rig import RTNFS, Rig
from bench.snapshots import Result, Row
from bench.sources import Tree
from bench.workloads import MIB


def _write(mount: Mount, size: int) -> None:
    with (mount.path / "large").open("wb") as file:
        file.writelines([os.urandom(MIB)] * (size // MIB))
    mount.finish()


def _read(mount: Mount, size: int) -> float:
    began = time.perf_counter()
    with (mount.path / "large").open("rb", buffering=0) as file:
        if sum(map(len, iter(lambda: file.read(MIB), b""))) != size:
            raise BenchError("the data does not read back")
    return time.perf_counter() - began


def _timed(*command: Word) -> float:
    began = time.perf_counter()
    run(*command)
    return time.perf_counter() - began


class Cache:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._folder = rig, rig.folder / "kept-cache"

    def empty(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def mounted(self, way: Link, options: str = "") -> AbstractContextManager[Mount]:
        """Neither it nor the server's files are in the page cache."""
        self._folder.mkdir(exist_ok=True)
        mounts.drop_cache(self._folder)
        self._rig.drop_server_cache(RTNFS)
        env = {"XDG_CACHE_HOME": str(self._folder)}
        return self._rig.mounted(RTNFS, options=options, env=env, link=way)


def _first_read(cache: Cache, way: Link, size: int, runs: int, options: str = "") -> Row:
    """It leaves the file in the cache, as far as a first read does."""
    ratios, times = [], []
    for _ in range(runs):
        cache.empty()
        os.sync()  # or the disk would still be discarding its blocks
        with cache.mounted(way, ",".join(filter(None, ["disk_cache=0", options]))) as mount:
            without = _read(mount, size)
        with cache.mounted(way, options) as mount:
            times.append(_read(mount, size))
        ratios.append(without / times[-1])
    return (
        ", ".join(filter(None, ["A first read", way.name, options, "against no cache"])),
        f"{median(ratios):.2f} of the pace, at {size / median(times) / 1e6:.0f} MB/s",
    )


def _local_pace(rig: Rig, size: int, runs: int) -> str:
    if systems.missing_packages(systems.LOCAL):
        return "not run; install gocryptfs"
    local, times = systems.Gocryptfs(systems.LOCAL, rig, systems.Disk(rig)), []
    with local.mounted(LOOPBACK) as mount:
        _write(mount, size)
    for _ in range(runs):
        local.drop_server_cache()
        with local.mounted(LOOPBACK) as mount:
            times.append(_read(mount, size))
    return f"{size / median(times) / 1e6:.0f} MB/s"


def _stream(rig: Rig, cache: Cache, far: Link, options: Options) -> Iterator[Row]:
    size = options.size if options.quick else 1024 * MIB
    with rig.mounted(RTNFS) as mount:
        _write(mount, size)
    yield _first_read(cache, LOOPBACK, size, options.runs)
    yield _first_read(cache, far, size, options.runs, "nconnect=1")
    yield _first_read(cache, far, size, options.runs)
    times, carried = [], []
    for _ in range(options.runs):
        with cache.mounted(far) as mount:
            before = far.bytes_carried() or 0
            times.append(_read(mount, size))
            carried.append((far.bytes_carried() or 0) - before)
    yield (
        f"Reading {size // MIB:,} MiB again after a remount",
        f"{size / median(times) / 1e6:.0f} MB/s",
    )
    yield "The bytes that crossed the link for that", f"{max(carried) / size:.3%}"
    yield "The same from gocryptfs on the local disk", _local_pace(rig, size, options.runs)


def _tree(rig: Rig, cache: Cache, far: Link, options: Options) -> Iterator[Row]:
    origin = None if options.quick else Path("/usr/include")
    tree = Tree(rig.folder, options.files or (200 if options.quick else 2500), origin)
    with rig.mounted(RTNFS) as mount:
        run("tar", "--no-same-owner", "-xf", tree.archive, "-C", mount.path)

    def walk(title: str) -> float:
        with cache.mounted(far) as mount:
            top = mount.path / "source"
            if title == "git status":
                return _timed(*tree.git_in(top), "status", "-s")
            return _timed("grep", "-rchvF", "include", top)

    for title in ("git status", "grep -r"):
        cache.empty()
        first, again = walk(title), median(walk(title) for _ in range(options.runs))
        trips = again / far.delay_s / tree.files
        yield (
            f"{title} of {tree.files:,} files after a remount",
            f"{again:.2f} s, {trips:.3f} round trips a file; at first {first:.2f} s",
        )
    cache.empty()
    with cache.mounted(far) as mount:
        yield (
            "pin of that tree",
            f"{_timed(*far.enter, rig.rtnfs, 'pin', mount.path / 'source'):.2f} s",
        )


def side(rig: Rig, options: Options) -> Result:
    cache = Cache(rig)
    with link.delayed(rig.folder, 1, options.far) as far:
        return Result([*_stream(rig, cache, far, options), *_tree(rig, cache, far, options)])
