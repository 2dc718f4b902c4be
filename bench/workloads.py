"""Reading and writing with fio. Every 4 KiB holds its offset and a checksum."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.processes import BenchError, Word, run
from bench.results import Figures

MIB = 1 << 20
GIB = 1 << 30
BLOCK = 4096
PERCENTILES = {"p50_ms": "50.000000", "p99_ms": "99.000000", "p999_ms": "99.900000"}

Settings = Mapping[str, Word]
Job = dict[str, Any]

COMMON: Settings = {
    "thread": 1,
    "ioengine": "psync",
    "bs": MIB,
    "fallocate": "none",
    "disk_util": 0,
    "unique_filename": 0,
    "verify_interval": BLOCK,
    "verify_state_save": 0,
}
WRITING: Settings = {"verify": "crc32c", "do_verify": 0, "end_fsync": 1, "create_on_open": 1}
READING: Settings = {"allow_file_create": 0}
CHECKING: Settings = {**READING, "verify": "crc32c", "verify_fatal": 1}


def job_file(path: Path, files: Sequence[Word], settings: Settings, *first: str) -> Path:
    """Write a job for each file. `first` are more lines for the first of them."""
    lines = ["[global]", *(f"{name}={value}" for name, value in {**COMMON, **settings}.items())]
    for number, file in enumerate(files):
        lines += [f"[job{number}]", f"filename={file}", *(() if number else first)]
    path.write_text("\n".join(lines) + "\n")
    return path


def run_fio(*arguments: Word, cwd: Path) -> dict[str, Any]:
    output = run("fio", "--output-format=json", "--alloc-size=65536", *arguments, cwd=cwd)
    try:
        return dict(json.JSONDecoder().raw_decode(output, output.index("{"))[0])
    except ValueError as error:
        raise BenchError(f"fio gave no results: {output.strip()[:200]!r}") from error


def summarize(jobs: Sequence[Job], settings: Settings, clients: int = 1) -> Figures:
    """The time is that of the slowest job. The jobs come client by client."""
    direction = str(settings["rw"]).removeprefix("rand")
    moved = [job[direction]["io_bytes"] for job in jobs]
    seconds = [max(job[direction]["runtime"], 1) / 1000 for job in jobs]
    if any(job["error"] for job in jobs):
        raise BenchError(f"fio could not {direction}: error {max(job['error'] for job in jobs)}")
    if min(moved) < (1 if "runtime" in settings else int(str(settings["size"]))):
        raise BenchError(f"fio could {direction} only {min(moved)} of {settings['size']} bytes")
    busy_s = sum((job["usr_cpu"] + job["sys_cpu"]) * job["job_runtime"] for job in jobs) / 1e5
    figures = {"bytes": sum(moved), "seconds": max(seconds), "client_cpu_s": busy_s}
    if len(jobs) == 1:
        latencies = jobs[0][direction]["clat_ns"]["percentile"]
        figures |= {name: latencies[key] / 1e6 for name, key in PERCENTILES.items()}
    if clients > 1:
        each = len(jobs) // clients
        spans = [slice(first, first + each) for first in range(0, len(jobs), each)]
        speeds = [sum(moved[span]) / max(seconds[span]) for span in spans]
        figures["slowest_client"] = min(speeds) / (sum(speeds) / clients)
    return figures


def fio(folder: Path, files: Sequence[Path], settings: Settings, clients: int = 1) -> Figures:
    """Work on all files at once. They lie below `folder`, whose own name fio is never told."""
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".fio") as job:
        names = [file.relative_to(folder) for file in files]
        job_file(Path(job.name), names, settings, "exec_prerun=touch started")
        return summarize(run_fio(job.name, cwd=folder)["jobs"], settings, clients)


def started_at(folder: Path) -> float:
    """Give the time of day at which the jobs of the last `fio` began, which it does not report."""
    return (folder / "started").stat().st_mtime


def read_back(
    folder: Path, files: Sequence[Path], size: int, pattern: str = "read", clients: int = 1
) -> Figures:
    """Fail unless the files have their size, and each block what it was written with."""
    try:
        for file in files:
            if (found := file.stat().st_size) != size:
                raise BenchError(f"a file has {found} bytes, not {size}")
        return fio(folder, files, {**CHECKING, "rw": pattern, "size": size}, clients)
    except (BenchError, OSError) as error:
        raise BenchError(f"the data does not read back: {error}") from error
