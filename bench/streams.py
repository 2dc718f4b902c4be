"""Work on large files: one stream, many at once, and small requests at random."""

import mmap
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.link import Link
from bench.mounts import Mount, stored_files
from bench.processes import run, together
from bench.results import Figures, Point
from bench.session import Measured, Workplace, metered, new_name
from bench.systems import Rclone, System
from bench.workloads import BLOCK, MIB, READING, WRITING, Settings, fio, read_back, started_at

PATTERNS = {"sequential": "", "random": "rand"}
FAR_STREAM_S = 5
RANDOM_S = 2
RANDOM_WRITES = 4096


def _disk_bytes(system: System) -> int:
    files = stored_files(system.stored) if system.stored else ()
    return sum(path.stat().st_blocks * 512 for path in files)


def _touch_memory(size: int) -> None:
    """Use and free what the client and the server will cache of this many bytes.

    A virtual machine may give idle memory back to its host, and the next to use it pays dearly.
    """
    free = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
    mmap.mmap(-1, min(2 * size, free // 2), mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def _timed(
    system: System, link: Link, mounts: Sequence[Mount], work: Callable[[], Figures], size: int
) -> Figures:
    _touch_memory(size)
    with metered(system, link, mounts) as figures:
        figures.update(work())
    figures["mb_per_s"] = figures["bytes"] / figures["seconds"] / 1e6
    return figures


def _write(
    place: Workplace, system: System, mounts: Sequence[Mount], files: list[Path], settings: Settings
) -> Figures:
    figures = fio(place.folder, files, {**WRITING, **settings}, len(mounts))
    if isinstance(system, Rclone) and system.stored:
        # Its fsync does nothing. So go by the last change on the server, and add a sync there.
        for mount in mounts:
            mount.finish()
        uploaded = max(path.stat().st_ctime for path in stored_files(system.stored))
        began = time.perf_counter()
        system.drop_server_cache()
        figures["seconds"] = max(figures["seconds"], uploaded - started_at(place.folder))
        figures["seconds"] += time.perf_counter() - began
    return figures


def _check_and_remove(place: Workplace, system: System, name: str, size: int) -> None:
    with system.mounted(place.near, streaming=True) as mount:
        read_back(place.folder, [mount.path / name], size)
        (mount.path / name).unlink()


def one_stream(place: Workplace, system: System, link: Link, part: str, size: int) -> Measured:
    """Write a file, read it cold, and then check it without the clock."""
    name, point = new_name(), Point(part, "sequential write", link.name, size)
    whole: Settings = {"rw": "write", "size": size}
    timed: Settings = {**whole, "runtime": FAR_STREAM_S} if link.delay_s else whole
    disk_before = _disk_bytes(system)
    with system.mounted(link, streaming=True) as mount:
        work = partial(_write, place, system, [mount], [mount.path / name], timed)
        figures = _timed(system, link, [mount], work, size)
    system.drop_server_cache()
    if system.stored:
        figures["disk_bytes"] = _disk_bytes(system) - disk_before
    yield point, figures

    if figures["bytes"] < size:  # time ran out, and the read needs all of it
        with system.mounted(place.near, streaming=True) as mount:
            read_back(place.folder, [mount.path / name], int(figures["bytes"]))
            (mount.path / name).unlink()
            _write(place, system, [mount], [mount.path / name], whole)
        system.drop_server_cache()
    with system.mounted(link, streaming=True) as mount:
        work = partial(fio, place.folder, [mount.path / name], {**timed, **READING, "rw": "read"})
        yield replace(point, work="sequential read"), _timed(system, link, [mount], work, size)
    _check_and_remove(place, system, name, size)


def many_streams(place: Workplace, system: System, point: Point) -> Measured:
    """Give each process a file in a folder of its own. The timed read is also the check."""
    name, link, prefix = new_name(), place.near, PATTERNS[point.work]
    size = point.amount // point.processes

    def files(mounts: Sequence[Mount]) -> list[Path]:
        return [
            mount.path / f"{name}-{client}" / str(process) / "data"
            for client, mount in enumerate(mounts)
            for process in range(point.processes // point.clients)
        ]

    clients = range(point.clients)
    with together([system.mounted(link, c, streaming=not prefix) for c in clients]) as mounts:
        for file in files(mounts):
            file.parent.mkdir(parents=True)
        settings: Settings = {"rw": f"{prefix}write", "size": size}
        work = partial(_write, place, system, mounts, files(mounts), settings)
        yield (
            replace(point, work=f"{point.work} write"),
            _timed(system, link, mounts, work, point.amount),
        )
    system.drop_server_cache()
    with together([system.mounted(link, c, streaming=not prefix) for c in clients]) as mounts:
        work = partial(read_back, place.folder, files(mounts), size, f"{prefix}read", len(mounts))
        yield (
            replace(point, work=f"{point.work} read"),
            _timed(system, link, mounts, work, point.amount),
        )
        run("rm", "-r", *{file.parents[1] for file in files(mounts)})


def process_points(part: str, total: int, clients: int, counts: Sequence[int]) -> list[Point]:
    """Share the total among the processes, in whole requests. The link is left to the caller."""
    return [
        Point(part, pattern, "", max(total // MIB // n, 1) * MIB * n, clients, n)
        for pattern in PATTERNS
        for n in (count * clients for count in counts)
    ]


def small_requests(place: Workplace, system: System, link: Link, part: str, size: int) -> Measured:
    """Read, then overwrite, 4 KiB at a time. No block is visited twice."""
    name = new_name()
    with system.mounted(place.near, streaming=True) as mount:
        _write(place, system, [mount], [mount.path / name], {"rw": "write", "size": size})
    settings: Settings = {"bs": BLOCK, "size": size, "runtime": RANDOM_S}
    for direction in ("read", "write"):
        system.drop_server_cache()
        with system.mounted(link) as mount:
            files = [mount.path / name]
            if direction == "read":
                reads: Settings = {**settings, **READING, "rw": "randread"}
                work = partial(fio, place.folder, files, reads)
            else:
                amount = min(RANDOM_WRITES * BLOCK, size // 4)
                writes: Settings = {**settings, "rw": "randwrite", "io_size": amount}
                work = partial(_write, place, system, [mount], files, writes)
            figures = _timed(system, link, [mount], work, size)
        figures["operations"] = figures["bytes"] / BLOCK
        figures["per_s"] = figures["operations"] / figures["seconds"]
        yield Point(part, f"4 KiB random {direction}", link.name, size), figures
    _check_and_remove(place, system, name, size)
