"""One run of the benchmark: whose turn it is, and what becomes of each sample."""

import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import link, report
from bench.link import Link
from bench.mounts import Mount
from bench.options import Options
from bench.processes import (
    BenchError,
    check_interrupt,
    cpu_seconds,
    family_total,
    in_parallel,
    peak_resident_mib,
)
from bench.results import Figures, Point, Results, Sample
from bench.rig import Rig
from bench.systems import System

Measured = Iterator[tuple[Point, Figures]]

EXPIRY_S = 2  # by then the kernel has let names and attributes expire


def new_name() -> str:
    """Name a folder for one piece of work, so that it meets nothing that is already there."""
    return f"rtnfs-bench-{secrets.token_hex(4)}"


@contextmanager
def metered(system: System, way: Link, mounts: Sequence[Mount]) -> Iterator[Figures]:
    """Fill in what the block cost, leaving out whatever cannot be known here.

    Several hosts start it together, and none goes on to untimed work while another is still timed.
    """
    daemons = [pid for mount in mounts for pid in mount.pids]

    def read() -> dict[str, float | None]:
        servers = system.server_pids
        return {
            "client_cpu_s": family_total(cpu_seconds, daemons),
            "server_cpu_s": family_total(cpu_seconds, servers) if servers else None,
            "wire_bytes": way.bytes_carried(),
            "round_trips": way.round_trips(),
        }

    figures: Figures = {}
    before = read()
    system.meet_other_hosts()
    yield figures
    for name, after in read().items():
        if after is not None:
            figures[name] = figures.get(name, 0) + after - (before[name] or 0)
    figures["peak_mib"] = max(family_total(peak_resident_mib, mount.pids) for mount in mounts)
    if not daemons:  # the mount is the user's
        del figures["client_cpu_s"], figures["peak_mib"]
    system.meet_other_hosts()


def pace(way: Link, operations: int, seconds: float) -> Figures:
    figures = {"seconds": seconds, "operations": operations, "per_s": operations / seconds}
    return figures | ({"delays": seconds / way.delay_s} if way.delay_s else {})


@contextmanager
def timed(system: System, way: Link, mounts: Sequence[Mount], operations: int) -> Iterator[Figures]:
    """Meter the block until the server has all that it did, and none of what came before."""

    def finish() -> None:
        in_parallel(lambda mount: mount.finish(), mounts)

    finish()
    with metered(system, way, mounts) as figures:
        began = time.perf_counter()
        yield figures
        finish()
        figures.update(pace(way, operations, time.perf_counter() - began))


def record(options: Options, results: Results, samples: Sequence[Sample]) -> None:
    results.samples += samples
    if options.json:
        results.save(options.json)
    for sample in samples:
        print(f"  {report.progress(sample)}", file=sys.stderr)


@dataclass
class Workplace:
    """Where a client keeps its own files, and the link that it uses for untimed work."""

    folder: Path
    near: Link


class Session(Workplace):
    def __init__(self, rig: Rig, options: Options, results: Results, stack: ExitStack) -> None:
        super().__init__(rig.folder, Link(link.OWN) if options.share else link.LOOPBACK)
        self.rig, self.options, self.results = rig, options, results
        self.systems: list[System] = []

        self._stack = stack
        self._far: dict[str, Link] = {}
        self._lock = threading.Lock()

    def far(self, name: str) -> Link:
        """Give the delayed link of the named system. Only the main thread may ask first."""
        if name not in self._far:
            line = link.delayed(self.folder, len(self._far), self.options.far)
            self._far[name] = self._stack.enter_context(line)
        return self._far[name]

    def rounds(self) -> Iterator[list[System]]:
        """Each round starts with another system, so that none always goes first."""
        for number in range(self.options.runs):
            print(f"run {number + 1} of {self.options.runs}", file=sys.stderr)
            first = number % max(len(self.systems), 1)
            yield self.systems[first:] + self.systems[:first]

    def take(self, name: str, what: str, work: Callable[[], Measured]) -> None:
        """Keep the samples of some work, but only if all of it succeeds, checks included."""
        try:
            samples = [Sample(point, name, figures) for point, figures in work()]

        except (BenchError, OSError) as error:
            check_interrupt()
            samples = []
            sys.stderr.write(f"  FAILED: {what} on {name}: {error}\n")
            self.results.failures.append(f"{what} on {name}: {error}")
        with self._lock:
            record(self.options, self.results, samples)
