"""What snapshots cost: taking one, writing after it, and reading the oldest of many."""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import ledger, mounts, scale
from bench.mounts import Mount
from bench.options import Options
from bench.processes import BenchError, run
from bench.rig import Rig, Target
from bench.workloads import BLOCK, MIB

CHANGED_FILES = 100

Row = tuple[str, str]


@dataclass(frozen=True)
class Result:
    rows: list[Row]

    def table(self) -> str:
        return "\n".join(f"{title:<68}{figure}" for title, figure in self.rows)


def _timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _take(rig: Rig, mount: Mount) -> str:
    return run(rig.rtnfs, "snapshot", "create", mount.path).strip()


def _write_at(path: Path, data: bytes, offsets: range | list[int]) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as file:
        for offset in offsets:
            os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def _write_whole(path: Path, size: int) -> None:
    _write_at(path, ledger.MIB, range(0, size, MIB))


def _against_none(
    rig: Rig, volumes: list[Target], options: Options, work: Callable[[Path], None], turns: int
) -> str:
    """Give the first volume's pace over the second's. It has a snapshot before each run."""
    ratios = []
    for number in range(options.runs):
        with ExitStack() as stack:
            pair = [stack.enter_context(rig.mounted(volume)) for volume in volumes]
            _take(rig, pair[0])
            elapsed = [0.0, 0.0]
            for turn in range(turns):
                for side in (0, 1)[:: 1 if turn % 2 else -1]:
                    elapsed[side] += _timed(work, pair[side].path / f"{number}-{turn}")
                    elapsed[side] += _timed(pair[side].finish)
            ratios.append(elapsed[1] / elapsed[0])
    return f"{median(ratios):.2f} of the pace"


def _writing(rig: Rig, options: Options) -> Iterator[Row]:
    volumes = [rig.new_volume("scheduled"), rig.new_volume("bare", "--snapshots", "off")]
    size, turns = options.fraction(1, 16), 2 if options.quick else 16

    def stream(path: Path) -> None:
        _write_whole(path.with_suffix(".large"), size)

    def scatter(path: Path) -> None:
        places = random.Random(1).sample(range(0, size, BLOCK), 256)
        _write_at(path.with_suffix(".large"), bytes(BLOCK), places)

    for title, work, count in (
        ("New small files", ledger.create, 4 * turns),
        ("New streams", stream, turns),
        ("Overwriting a file for the first time since", stream, turns),
        ("The same, 4 KiB at random", scatter, turns),
    ):
        yield f"{title}, against no snapshots", _against_none(rig, volumes, options, work, count)


def _disk_bytes(folder: Path) -> int:
    os.sync()
    return sum(path.stat().st_blocks * 512 for path in mounts.stored_files(folder))


def _read_whole(rig: Rig, volume: Target, name: str, size: int) -> float:
    rig.drop_server_cache(volume)
    with rig.mounted(volume) as mount:
        began = time.perf_counter()
        with (mount.path / name).open("rb", buffering=0) as file:
            if sum(map(len, iter(lambda: file.read(MIB), b""))) != size:
                raise BenchError("the data does not read back")
        return time.perf_counter() - began


def _oldest(rig: Rig, options: Options) -> Iterator[Row]:
    """Between two snapshots one MiB is overwritten, and 16 lone blocks."""
    volume, size = rig.new_volume("many", "--snapshots", "off"), options.size
    chance, count = random.Random(1), 5 if options.quick else 200
    with rig.mounted(volume) as mount:
        path = mount.path / "large"
        _write_whole(path, size)
        oldest = _take(rig, mount)
        before = _disk_bytes(rig.server / volume.stored)
        _write_at(path, bytes(BLOCK), [size // 2])
        grown = _disk_bytes(rig.server / volume.stored) - before
        for _ in range(count - 1):
            _take(rig, mount)
            _write_at(path, bytes(MIB), [chance.randrange(0, size, MIB)])
            _write_at(path, bytes(BLOCK), chance.sample(range(0, size, BLOCK), 16))
    yield "A 4 KiB write to a large file after one", f"{grown / 1024:.0f} KiB more on disk"
    ratio = median(
        _read_whole(rig, volume, "large", size)
        / _read_whole(rig, volume, f".snapshots/{oldest}/large", size)
        for _ in range(options.runs)
    )
    yield f"Reading the oldest of {count}, against the live file", f"{ratio:.2f} of the pace"


def _longest_write(path: Path, is_done: Callable[[], bool]) -> float:
    longest = _timed(_write_at, path, bytes(BLOCK), [0])
    while not is_done():
        longest = max(longest, _timed(_write_at, path, bytes(BLOCK), [0]))
    return longest


def _taking(rig: Rig, options: Options) -> Iterator[Row]:
    volume = rig.new_volume("large")
    files = options.files or (10_000 if options.quick else 10**6)
    folders = [
        f"{number // 32}/{number}" for number in range(max(files // scale.FILES_PER_FOLDER, 1))
    ]
    scale.check_space(options.dir, files)
    with rig.mounted(volume) as mount:
        for folder in folders:
            scale.fill(mount.path / folder, scale.FILES_PER_FOLDER)
    os.sync()
    takes, waits = [], []
    with rig.mounted(volume) as mount, rig.mounted(volume) as writer, ThreadPoolExecutor() as pool:
        _write_at(writer.path / "busy", bytes(BLOCK), [0])
        for _ in range(10 * options.runs):
            taking = pool.submit(_timed, _take, rig, mount)
            waits.append(_longest_write(writer.path / "busy", taking.done))
            takes.append(taking.result())
        name = _take(rig, mount)
        for number in range(CHANGED_FILES):
            path = writer.path / folders[number * len(folders) // CHANGED_FILES] / f"file-{number}"
            path.write_bytes(b"changed")
    total = len(folders) * scale.FILES_PER_FOLDER
    yield f"Taking one, with {total:,} files", f"{median(takes):.3f} s; at most {max(takes):.3f}"
    yield "The longest write and fsync meanwhile", f"{max(waits) * 1000:.0f} ms"
    with rig.mounted(volume) as mount:
        began = time.perf_counter()
        changes = json.loads(run(rig.rtnfs, "snapshot", "diff", mount.path, name, "--json"))
        elapsed = time.perf_counter() - began
    if len(changes["changes"]) != CHANGED_FILES:
        raise BenchError(f"snapshot diff lists {len(changes['changes'])} changes")
    yield f"snapshot diff, after {CHANGED_FILES} of them changed", f"{elapsed:.2f} s"


def side(rig: Rig, options: Options) -> Result:
    return Result([*_writing(rig, options), *_oldest(rig, options), *_taking(rig, options)])
