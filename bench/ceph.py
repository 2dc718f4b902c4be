"""One stream and small files, on a one-node Ceph cluster and on the local disk."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench import streams
from bench.options import Options
from bench.processes import BenchError, run
from bench.results import Results
from bench.rig import RTNFS, Rig
from bench.session import Session, new_name, timed
from bench.systems import Nfs, System

PORT = 2149
SMALL_BYTES = 8192
SYNCED_SHARE = 3  # that many times fewer files are made when each is synced


@dataclass(frozen=True)
class Result:
    """Every sample, by case and then by "local" or "ceph"."""

    speeds: dict[str, dict[str, list[float]]]

    def table(self) -> str:
        lines = [f"{'':<28}{'local':>10}{'ceph':>10}{'x local':>10}"]
        for case, samples in self.speeds.items():
            local, ceph = median(samples["local"]), median(samples["ceph"])
            lines.append(f"{case:<28}{local:>10.0f}{ceph:>10.0f}{ceph / local:>10.2f}")
        return "\n".join(lines)


class OnCeph(Nfs):
    """A second server, which runs until `stack` ends."""

    def __init__(self, beside: Rig, options: str, stack: ExitStack) -> None:
        rig = Rig(beside.rtnfs, beside.folder / "ceph")
        rig.folder.mkdir()
        rig.create("--ceph", f"/{new_name()}", "--ceph-user", "admin", "--port", PORT)
        self._running = stack.enter_context(ExitStack())
        self._running.enter_context(rig.running())
        super().__init__(rig, rig.new_volume("on-ceph"), options)
        self.stored, self.server_pids = None, ()

    def drop_server_cache(self) -> None:
        """Ganesha and the OSD each cache in their own memory."""
        self._running.close()
        run("ceph", "tell", "osd.0", "cache", "drop")
        self._running.enter_context(self._rig.running())


def _small_files_per_s(session: Session, system: System, count: int, *, syncs: bool) -> float:
    """The clock runs until the server has them all. Files that are synced cannot share a batch."""
    data = os.urandom(SMALL_BYTES)
    with system.mounted(session.near) as mount:
        folder = mount.path / new_name()
        folder.mkdir()
        with timed(system, session.near, [mount], count) as figures:
            for number in range(count):
                with (folder / str(number)).open("wb", buffering=0) as file:
                    file.write(data)
                    if syncs:
                        os.fsync(file.fileno())
    with system.mounted(session.near) as mount:
        if [path.read_bytes() for path in (mount.path / folder.name).iterdir()] != [data] * count:
            raise BenchError("the small files do not read back")
    return figures["per_s"]


def side(rig: Rig, options: Options) -> Result:
    if not Path(os.environ.get("CEPH_CONF", "/")).parent.name.startswith("rtnfs-ceph-"):
        raise BenchError("this needs the cluster of ci/ceph; run ./bench/run --side ceph")
    speeds: dict[str, dict[str, list[float]]] = {}

    def note(case: str, name: str, speed: float) -> None:
        speeds.setdefault(case, {}).setdefault(name, []).append(speed)

    with ExitStack() as stack:
        session = Session(rig, options, Results([], {}), stack)
        systems = {
            "local": Nfs(rig, RTNFS, options.mount_options),
            "ceph": OnCeph(rig, options.mount_options, stack),
        }
        for _ in range(options.runs):
            for name, system in systems.items():
                stream = streams.one_stream(session, system, session.near, "ceph", options.size)
                for point, figures in stream:
                    note(f"{point.work}, MB/s", name, figures["mb_per_s"])
                count = options.file_count(SYNCED_SHARE)
                small = partial(_small_files_per_s, session, system)
                note("8 KiB files, each synced, /s", name, small(count, syncs=True))
                note("8 KiB files in a burst, /s", name, small(options.file_count(1), syncs=False))
    return Result(speeds)
