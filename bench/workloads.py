"""The work that is timed, as fio jobs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from bench.processes import BenchError, CpuMeter, peak_resident_mib, run
from bench.rig import Mount, Rig, Target

MIB = 1 << 20
GIB = 1 << 30
FILE = "sequential"


@dataclass(frozen=True)
class Sample:
    """One timed run. The client's CPU time is that of the mount daemon and fio together."""

    work: str
    target: str
    mb_per_s: float
    client_cpu_s_per_gib: float
    server_cpu_s_per_gib: float
    client_peak_mib: float


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_s: float


def _fio(mount: Mount, direction: str, size: int, *options: str) -> Timing:
    output = run(
        "fio",
        f"--name={direction}",
        "--output-format=json",
        "--thread",
        "--filename=" + str(mount.path / FILE).replace(":", "\\:"),
        f"--rw={direction}",
        f"--size={size}",
        f"--bs={MIB}",
        "--ioengine=psync",
        "--fallocate=none",
        "--verify_state_save=0",
        *options,
    )
    [job] = json.loads(output[output.index("{") :])["jobs"]
    if job[direction]["io_bytes"] != size:
        raise BenchError(f"fio could {direction} only {job[direction]['io_bytes']} of {size} bytes")
    busy = (job["usr_cpu"] + job["sys_cpu"]) / 100
    return Timing(max(job[direction]["runtime"], 1) / 1000, busy * job["job_runtime"] / 1000)


def _measure(rig: Rig, target: Target, direction: str, size: int, *options: str) -> Sample:
    with rig.mounted(target) as mount:
        client, server = CpuMeter.on(mount.pid), CpuMeter.on(rig.server_pid)
        timing = _fio(mount, direction, size, *options)
        return Sample(
            work=f"sequential {direction}",
            target=target.name,
            mb_per_s=size / timing.seconds / 1e6,
            client_cpu_s_per_gib=(client.read() + timing.cpu_s) * GIB / size,
            server_cpu_s_per_gib=server.read() * GIB / size,
            client_peak_mib=peak_resident_mib(mount.pid),
        )


def check_contents(mount: Mount, size: int) -> None:
    """Fail unless every request of the file holds the checksum and offset it was written with."""
    try:
        if (found := (mount.path / FILE).stat().st_size) != size:
            raise BenchError(f"the file has {found} bytes, not {size}")
        _fio(mount, "read", size, "--readonly", "--verify=crc32c", "--verify_fatal=1")
    except (BenchError, OSError) as error:
        raise BenchError(f"the data does not read back: {error}") from error


def sequential(rig: Rig, target: Target, size: int) -> Iterator[Sample]:
    """Write a file with fsync inside the timing, and read it cold. Checking it is not timed."""
    write = _measure(
        rig, target, "write", size, "--end_fsync=1", "--verify=crc32c", "--do_verify=0"
    )
    rig.drop_server_cache(target)
    read = _measure(rig, target, "read", size, "--readonly")
    with rig.mounted(target) as mount:
        check_contents(mount, size)
        (mount.path / FILE).unlink()
    yield from (write, read)
