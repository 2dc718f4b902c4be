"""How long ls and a small read wait during a copy, at 1 MB/s and 100 ms unless --rate is given."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from statistics import median

from bench import link
from bench.link import Link, Shape
from bench.mounts import Mount
from bench.options import Options
from bench.processes import BenchError, Word, run
from bench.rig import RTNFS, Rig
from bench.snapshots import Result, Row
from bench.workloads import MIB

USUAL = Shape(100, 1)
COPY_S = 20
LOOKS = 8
SMALL = os.urandom(10_000)


def _fill(top: Path, source: Path) -> None:
    """Each look has folders of its own, so that nothing about them is cached."""
    run("cp", source, top / "large")
    for kind in ("listed", "read"):
        for number in range(LOOKS + 1):
            (folder := top / f"{kind}-{number}").mkdir()
            for name in ("one", "two"):
                (folder / name).write_bytes(SMALL)


def _look(top: Path, number: int) -> tuple[float, float]:
    began = time.perf_counter()
    listed = run("ls", top / f"listed-{number}").split()
    between = time.perf_counter()
    if (top / f"read-{number}" / "one").read_bytes() != SMALL or listed != ["one", "two"]:
        raise BenchError("the small files do not read back")
    return between - began, time.perf_counter() - between


def _copied_bytes(process: subprocess.Popen[bytes]) -> int:
    counts = Path(f"/proc/{process.pid}/io").read_text().split()
    return int(counts[counts.index("wchar:") + 1])


@contextmanager
def _copying(source: Word, target: Word) -> Iterator[subprocess.Popen[bytes]]:
    command = ["dd", f"if={source}", f"of={target}", "bs=128K", "status=none"]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def _during(title: str, mount: Mount, source: Word, target: Word, shape: Shape) -> Iterator[Row]:
    looks = []
    with _copying(source, target) as process:
        began = time.perf_counter()
        for number in range(LOOKS):
            time.sleep(max(began + (number + 0.5) * COPY_S / LOOKS - time.perf_counter(), 0))
            looks.append(_look(mount.path, number))
        if process.poll() is not None:
            raise BenchError("the copy has ended early")
        copied = _copied_bytes(process)
        stopped = time.perf_counter()
    ended = time.perf_counter()
    after = _look(mount.path, LOOKS)[0] + ended - stopped
    for work, times in zip(("ls", "A small read"), zip(*looks, strict=True), strict=True):
        yield f"{work} during {title}", f"{median(times):.2f} s, and at most {max(times):.2f} s"
    # What an upload has written is sent before it ends, and a download has what it has read.
    seconds = (ended if target != os.devnull else stopped) - began
    yield "The copy's share of the link", f"{copied / seconds / shape.mb_per_s / 1e6:.2f}"
    yield "From Ctrl-C until the end of an ls", f"{after:.2f} s"


def _head(mount: Mount, far: Link, size: int) -> Row:
    before = far.bytes_carried() or 0
    with (mount.path / "large").open("rb") as file:
        for _ in range(size // 8192):
            file.read(8192)
    time.sleep(3)
    fetched = ((far.bytes_carried() or 0) - before) / MIB
    return f"Reading only the first {size // MIB} MiB moves", f"{fetched:.1f} MiB"


def side(rig: Rig, options: Options) -> Result:
    shape = options.far if options.far.mb_per_s else USUAL
    source, rows = rig.folder / "source", []
    with source.open("wb") as file:
        file.writelines([os.urandom(MIB)] * (int(3 * COPY_S * shape.mb_per_s) + 32))
    with rig.mounted(RTNFS) as mount:
        _fill(mount.path, source)
    with link.delayed(rig.folder, 1, shape) as far:

        def mounted() -> AbstractContextManager[Mount]:
            return rig.mounted(RTNFS, options=options.mount_options, link=far)

        with mounted() as mount:
            listing, reading = _look(mount.path, 0)
            rows.append(
                (f"ls and a small read at {far.name}", f"{listing:.2f} and {reading:.2f} s")
            )
            rows.append(_head(mount, far, 8 * MIB))
        with mounted() as mount:
            rows += _during("a download", mount, mount.path / "large", os.devnull, shape)
        with mounted() as mount:
            rows += _during("an upload", mount, source, mount.path / "copy", shape)
    return Result(rows)
