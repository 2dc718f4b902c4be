"""What compression saves on a tar of source code, and what it costs data that does not compress."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import link, mounts
from bench.link import LOOPBACK, Link
from bench.options import Options
from bench.processes import BenchError
from bench.rig import RTNFS, Rig
from bench.snapshots import Result, Row
from bench.sources import Tree
from bench.workloads import MIB

WORDS = ("nocompress", "compress")


@dataclass(frozen=True)
class Trip:
    """One file, written and then read through another mount. Each pair is in that order."""

    seconds: tuple[float, float]
    wire_bytes: tuple[int, int]
    disk_bytes: int


def _disk_bytes(rig: Rig) -> int:
    stored = mounts.stored_files(rig.server / RTNFS.stored)
    return sum(512 * path.stat().st_blocks for path in stored if path.name.isalnum())


def _trip(rig: Rig, way: Link, word: str, pieces: list[bytes]) -> Trip:
    options = f"{word},disk_cache=0"
    with rig.mounted(RTNFS, options=options, link=way) as mount:
        began, before = time.perf_counter(), way.bytes_carried() or 0
        with (mount.path / "file").open("wb", buffering=0) as file:
            file.writelines(pieces)
            os.fsync(file.fileno())
        writing, sent = time.perf_counter() - began, (way.bytes_carried() or 0) - before
    rig.drop_server_cache(RTNFS)
    disk_bytes = _disk_bytes(rig)
    with rig.mounted(RTNFS, options=options, link=way) as mount:
        began, before = time.perf_counter(), way.bytes_carried() or 0
        with (mount.path / "file").open("rb", buffering=0) as file:
            if any(file.read(len(piece)) != piece for piece in pieces):
                raise BenchError("the data does not read back")
        reading, received = time.perf_counter() - began, (way.bytes_carried() or 0) - before
        (mount.path / "file").unlink()
    return Trip((writing, reading), (sent, received), disk_bytes)


def _compare(rig: Rig, way: Link, pieces: list[bytes], runs: int) -> list[dict[str, Trip]]:
    """Each goes first in turn."""
    orders = [WORDS[:: -1 if run % 2 else 1] for run in range(runs)]
    return [{word: _trip(rig, way, word, pieces) for word in order} for order in orders]


def _paces(title: str, pairs: list[dict[str, Trip]], size: int) -> Iterator[Row]:
    for step, verb in enumerate(("Writing", "Reading")):
        off, on = ([pair[word].seconds[step] for pair in pairs] for word in WORDS)
        ratio = median(slow / fast for slow, fast in zip(off, on, strict=True))
        yield (
            f"{verb} {title}",
            f"{size / median(on) / 1e6:.0f} MB/s, {ratio:.2f} of the pace without",
        )


def _source(rig: Rig, far: Link, options: Options) -> Iterator[Row]:
    origin = None if options.quick else Path("/usr/include")
    tar = Tree(rig.folder, options.files or (200 if options.quick else 5000), origin).archive
    data = tar.read_bytes()
    pieces = [data[at : at + MIB] for at in range(0, len(data), MIB)]
    near = _compare(rig, LOOPBACK, pieces, options.runs)
    trips = [pair["compress"] for pair in near]
    for title, sizes in {
        f"A tar of {len(data) / MIB:.0f} MiB, on the server's disk": [t.disk_bytes for t in trips],
        "On the wire, written": [trip.wire_bytes[0] for trip in trips],
        "On the wire, read": [trip.wire_bytes[1] for trip in trips],
    }.items():
        yield title, f"{median(sizes) / len(data):.3f} of its size"
    yield from _paces(f"it, {LOOPBACK.name}", near, len(data))
    yield from _paces(f"it, {far.name}", _compare(rig, far, pieces, options.runs), len(data))


def _random(rig: Rig, options: Options) -> Iterator[Row]:
    size = options.size if options.quick else 512 * MIB
    pairs = _compare(rig, LOOPBACK, [os.urandom(MIB)] * (size // MIB), options.runs)
    yield from _paces(f"{size // MIB:,} MiB of random data", pairs, size)


def side(rig: Rig, options: Options) -> Result:
    with link.delayed(rig.folder, 1, options.far) as far:
        return Result([*_source(rig, far, options), *_random(rig, options)])
