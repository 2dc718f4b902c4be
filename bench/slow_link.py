"""How long ls and a small read wait during a copy, at 1 MB/s and 100 ms unless --rate is given."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from bench import link
from bench.link import Link, Shape
from bench.mounts import Mount
from bench.options import Options
from bench.processes import BenchError, Word, run
from bench.rig import RTNFS, Rig
from bench.session import new_name
from bench.snapshots import Result, Row
from bench.workloads import MIB

USUAL = Shape(100, 1)
COPY_S = 40
LOOKS = 8
SMALL = os.urandom(10_000)


def _prepare(other: Mount) -> str:
    """Another mount makes what is looked at just before, so that it cannot be fetched ahead."""
    name = new_name()
    for kind in ("listed", "read"):
        (folder := other.path / f"{name}-{kind}").mkdir()
        for file in ("one", "two"):
            (folder / file).write_bytes(SMALL)
    other.finish()
    return name


def _list(mount: Mount, name: str) -> float:
    began = time.perf_counter()
    if run("ls", mount.path / f"{name}-listed").split() != ["one", "two"]:
        raise BenchError("the small files are not listed")
    return time.perf_counter() - began


def _read(mount: Mount, name: str) -> float:
    began = time.perf_counter()
    if (mount.path / f"{name}-read" / "one").read_bytes() != SMALL:
        raise BenchError("a small file does not read back")
    return time.perf_counter() - began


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


def _during(mount: Mount, other: Mount, source: Word, target: Word, shape: Shape) -> Iterator[Row]:
    looks, title = [], "a download" if target == os.devnull else "an upload"
    with _copying(source, target) as process:
        began = time.perf_counter()
        for number in range(LOOKS):
            time.sleep(max(began + (number + 0.5) * COPY_S / LOOKS - time.perf_counter(), 0))
            name = _prepare(other)
            looks.append((_list(mount, name), _read(mount, name)))
        name = _prepare(other)
        if process.poll() is not None:
            raise BenchError("the copy has ended early")
        copied = _copied_bytes(process)
        stopped = time.perf_counter()
    ended = time.perf_counter()
    after = _list(mount, name) + ended - stopped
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
    with rig.mounted(RTNFS) as other, link.delayed(rig.folder, 1, shape) as far:
        run("cp", source, other.path / "large")
        mounted = partial(rig.mounted, RTNFS, options=options.mount_options, link=far)
        with mounted() as mount:
            name = _prepare(other)
            idle = f"{_list(mount, name):.2f} and {_read(mount, name):.2f} s"
            rows += [(f"ls and a small read at {far.name}", idle), _head(mount, far, 8 * MIB)]
        with mounted() as mount:
            rows += _during(mount, other, mount.path / "large", os.devnull, shape)
        with mounted() as mount:
            rows += _during(mount, other, source, mount.path / "copy", shape)
    return Result(rows)
