"""What the ledgers cost small files and streams: the same work with them, and with -o noledger."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.options import Options
from bench.processes import BenchError, CpuMeter
from bench.rig import Rig, Target

FOLDER_FILES = 50
CONTENTS = bytes(range(256)) * 8
MIB = CONTENTS * 512
STREAMS = 8
STREAM_STEPS = ("write a MiB", "read a MiB")
CASES = ("ledger", "noledger")

Cost = dict[str, float]  # "elapsed", and the daemon's "cpu", in microseconds for one file


@dataclass(frozen=True)
class Result:
    """For each run, each step's cost in each case."""

    files: int
    runs: list[dict[str, dict[str, Cost]]]

    def _row(self, title: str, steps: list[str]) -> str:
        row = f"{title:<24}"
        for measure in ("elapsed", "cpu"):
            kept, bare = (
                [sum(run[step][case][measure] for step in steps) for run in self.runs]
                for case in CASES
            )
            extra = median(a / b - 1 for a, b in zip(kept, bare, strict=True))
            row += f"{median(kept):>12.0f}{median(bare):>10.0f}{extra:>+9.1%}"
        return row

    def table(self) -> str:
        steps = [step for step in self.runs[0] if step not in STREAM_STEPS]
        heading = f"{f'us a file, of {self.files}':<24}"
        heading += "".join(f"{name:>12}{'noledger':>10}{'extra':>9}" for name in ("elapsed", "CPU"))
        rows = [self._row(step, [step]) for step in steps]
        streams = [self._row(step, [step]) for step in STREAM_STEPS]
        return "\n".join([heading, *rows, self._row("all", steps), *streams])


def create(folder: Path) -> None:
    folder.mkdir()
    for number in range(FOLDER_FILES):
        (folder / f"{number}").write_bytes(CONTENTS)


def _read(folder: Path) -> None:
    if [path.read_bytes() for path in folder.iterdir()] != [CONTENTS] * FOLDER_FILES:
        raise BenchError("the data does not read back")


def _write_stream(path: Path) -> None:
    """It has as many MiB as a folder has files."""
    with path.open("wb", buffering=0) as file:
        for _ in range(FOLDER_FILES):
            file.write(MIB)
        os.fsync(file.fileno())


def _read_stream(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        if any(file.read(len(MIB)) != MIB for _ in range(FOLDER_FILES)):
            raise BenchError("the data does not read back")
    path.unlink()


def _step(
    rig: Rig, volumes: dict[str, Target], state: Path, work: Callable[[Path], None], folders: int
) -> dict[str, Cost]:
    """Two new mounts take turns, a folder at a time, so that drift falls on both alike."""
    with ExitStack() as stack:
        env = {"XDG_STATE_HOME": str(state)}
        mounts = {
            case: stack.enter_context(rig.mounted(volumes[case], options=case, env=env))
            for case in CASES
        }
        meters = {case: CpuMeter.on(mount.pid) for case, mount in mounts.items()}
        elapsed = dict.fromkeys(CASES, 0.0)
        for number in range(folders):
            for case in CASES[:: 1 if number % 2 else -1]:
                began = time.perf_counter()
                work(mounts[case].path / f"{number}")
                elapsed[case] += time.perf_counter() - began
        scale = 1e6 / (folders * FOLDER_FILES)
        cpu = {case: meter.read() for case, meter in meters.items()}
    return {case: {"elapsed": elapsed[case] * scale, "cpu": cpu[case] * scale} for case in CASES}


def side(rig: Rig, options: Options) -> Result:
    folders = max((options.files or (2000 if options.quick else 10_000)) // FOLDER_FILES, 1)
    volumes = {case: rig.new_volume(case) for case in CASES}
    runs = []
    for number in range(options.runs):
        own, other = (rig.folder / f"state-{number}-{name}" for name in ("own", "other"))
        steps: list[tuple[str, Path, Callable[[Path], None]]] = [
            ("create", own, create),
            ("read", own, _read),
            ("read on a new machine", other, _read),
            ("delete", own, shutil.rmtree),
        ]
        os.sync()
        run = {name: _step(rig, volumes, state, work, folders) for name, state, work in steps}
        for name, stream in zip(STREAM_STEPS, (_write_stream, _read_stream), strict=True):
            run[name] = _step(rig, volumes, own, stream, STREAMS)
        runs.append(run)
    return Result(folders * FOLDER_FILES, runs)
