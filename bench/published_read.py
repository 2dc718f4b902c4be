"""How long a new machine takes to mount and list, far away, as the files grow tenfold."""

import os
import shutil
import time
from dataclasses import dataclass
from statistics import median

from bench import link, scale
from bench.options import Options
from bench.processes import BenchError, peak_resident_mib
from bench.published_size import stored_bytes
from bench.rig import RTNFS, Rig

FILES_PER_FOLDER = 1000


@dataclass(frozen=True)
class Row:
    """Seconds are medians, from the start of `rtnfs mount` to the end of `ls -l` of a folder."""

    files: int
    stored_mib: float
    new_s: float
    again_s: float
    peak_mib: float
    writer_peak_mib: float


@dataclass(frozen=True)
class Result:
    rows: list[Row]

    def table(self) -> str:
        lines = [f"{'files':>10}{'MiB':>8}{'new, s':>9}{'again, s':>10}{'daemon':>9}{'writer':>9}"]
        lines += [
            f"{row.files:>10,}{row.stored_mib:>8.1f}{row.new_s:>9.2f}{row.again_s:>10.2f}"
            f"{row.peak_mib:>5.0f} MiB{row.writer_peak_mib:>5.0f} MiB"
            for row in self.rows
        ]
        return "\n".join(lines)


def _grow(rig: Rig, folders: range) -> float:
    with rig.mounted(RTNFS) as mount:
        for number in folders:
            scale.fill(mount.path / f"{number // 32}/{number}", FILES_PER_FOLDER)
        return peak_resident_mib(mount.pid)


def _first_listing(rig: Rig, far: link.Link) -> tuple[float, float]:
    began = time.perf_counter()
    with rig.mounted(RTNFS, env={"XDG_STATE_HOME": str(rig.folder / "new")}, link=far) as mount:
        with os.scandir(mount.path / "0") as entries:
            if not [entry.stat() for entry in entries]:
                raise BenchError("the listing is empty")
        return time.perf_counter() - began, peak_resident_mib(mount.pid)


def side(rig: Rig, options: Options) -> Result:
    most = max((options.files or (20_000 if options.quick else 10**6)) // FILES_PER_FOLDER, 10)
    scale.check_space(options.dir, most * FILES_PER_FOLDER)
    rows, made = [], 0
    with link.delayed(rig.folder, 1, options.far) as far:
        for folders in (1, most // 10, most):
            writer_peak_mib, made = _grow(rig, range(made, folders)), folders
            os.sync()
            new, again = [], []
            for _ in range(options.runs):
                new.append(_first_listing(rig, far))
                again.append(_first_listing(rig, far))
                shutil.rmtree(rig.folder / "new")
            rows.append(
                Row(
                    folders * FILES_PER_FOLDER,
                    stored_bytes(rig.server / RTNFS.stored) / 2**20,
                    median(seconds for seconds, _ in new),
                    median(seconds for seconds, _ in again),
                    max(peak for _, peak in new),
                    writer_peak_mib,
                )
            )
    return Result(rows)
