"""What large directories cost, and the daemon's memory while `find` walks a large tree."""

import os
import random
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.processes import BenchError, peak_resident_mib, run
from bench.rig import RTNFS, Rig

SMALL, LARGE = 1000, 100_000
ROUNDS, CALLS_PER_ROUND = 10, 20
FILES_PER_FOLDER, FOLDERS_PER_GROUP = 1000, 32
BYTES_PER_FILE = 4400  # ext4 gives each header a block of its own


@dataclass(frozen=True)
class Scale:
    """Times are medians, for a directory of 1,000 entries and then one of 100,000."""

    create_us: tuple[float, float]
    lookup_us: tuple[float, float]
    files_walked: int
    walk_s: float
    walk_peak_mib: float

    def table(self) -> str:
        lines = [
            f"{work} at {SMALL:,} entries {small:.0f} us, at {LARGE:,} {large:.0f} us: "
            f"{large / small:.2f} times"
            for work, (small, large) in (("create", self.create_us), ("lookup", self.lookup_us))
        ]
        lines.append(
            f"find walked {self.files_walked:,} files in {self.walk_s:.0f} s; "
            f"the daemon peaked at {self.walk_peak_mib:.0f} MiB"
        )
        return "\n".join(lines)


def fill(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        os.mknod(f"{folder}/file-{number}")


def _populate(root: Path, files: int) -> int:
    """Make the two directories, then ordinary ones up to this many files. Give the total."""
    plan = {root / str(LARGE): LARGE, root / str(SMALL): SMALL}
    for number in range((files - LARGE - SMALL) // FILES_PER_FOLDER):
        plan[root / f"group-{number // FOLDERS_PER_GROUP}" / str(number)] = FILES_PER_FOLDER
    pool = ThreadPoolExecutor(8)
    try:
        for done, _ in enumerate(pool.map(fill, plan, plan.values())):
            if done % 100 == 0:
                print(f"filled {done + 1} of {len(plan)} directories", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
    return sum(plan.values())


def _compare(call: Callable[[int, int], object]) -> tuple[float, float]:
    """Time call(size, number) for the two sizes in turn, so that noise falls on both alike."""
    times: dict[int, list[float]] = {SMALL: [], LARGE: []}
    for first in range(0, ROUNDS * CALLS_PER_ROUND, CALLS_PER_ROUND):
        for size, samples in times.items():
            for number in range(first, first + CALLS_PER_ROUND):
                start = time.perf_counter()
                call(size, number)
                samples.append((time.perf_counter() - start) * 1e6)
    return median(times[SMALL]), median(times[LARGE])


def check_space(folder: Path, files: int) -> None:
    needed = max(files, LARGE + SMALL)
    if shutil.disk_usage(folder).free < needed * BYTES_PER_FILE or (
        0 < os.statvfs(folder).f_favail < needed
    ):
        raise BenchError(f"{folder} has no room for {needed:,} files; use --dir or fewer files")


def measure(rig: Rig, files: int) -> Scale:
    """Each part has a new mount, so every name that is looked up is new to the client."""
    with rig.mounted(RTNFS) as mount:
        total = _populate(mount.path, files)

    with rig.mounted(RTNFS) as mount:
        start = time.perf_counter()
        sizes = run("find", mount.path, "-type", "f", "-printf", "%s")
        walk_s, peak_mib = time.perf_counter() - start, peak_resident_mib(mount.pid)
    if sizes != "0" * total:
        raise BenchError(f"find saw {len(sizes)} files, not {total}")

    chance = random.Random(1)
    names = {size: chance.sample(range(size), ROUNDS * CALLS_PER_ROUND) for size in (SMALL, LARGE)}
    with rig.mounted(RTNFS) as mount:
        lookup = _compare(lambda size, i: os.stat(f"{mount.path}/{size}/file-{names[size][i]}"))
    with rig.mounted(RTNFS) as mount:
        create = _compare(lambda size, i: (mount.path / str(size) / f"new-{i}").touch())
    return Scale(create, lookup, total, walk_s, peak_mib)
