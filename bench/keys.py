"""Adding and removing one of 1,000 people, in a volume of 100 files and in one of 100,000."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.options import Options
from bench.processes import BenchError, Word, run
from bench.rig import HOST, Rig, Target

FEW_FILES = 100
FOLDER_FILES = 250
FILLERS = 16
TRIES_IN_A_RUN = 5


@dataclass(frozen=True)
class Result:
    """Every sample in seconds, by command and then by the number of files."""

    people: int
    record_bytes: int
    seconds: dict[str, dict[int, list[float]]]

    def table(self) -> str:
        lines = [f"{self.people} people, in a record of {self.record_bytes} bytes"]
        lines.append(f"{'command':<14}{'files':>10}{'ms':>10}{'x fewest':>12}")
        for command, cases in self.seconds.items():
            baseline = median(cases[min(cases)])
            for files, samples in cases.items():
                cost = median(samples)
                lines.append(f"{command:<14}{files:>10}{cost * 1e3:>10.1f}{cost / baseline:>12.2f}")
        return "\n".join(lines)


def _fill(rig: Rig, volume: Target, files: int) -> None:
    def fill_folder(first: int) -> int:
        folder = mount.path / str(first)
        folder.mkdir()
        for number in range(first, min(first + FOLDER_FILES, files)):
            (folder / str(number)).write_bytes(b"x")
        return len(os.listdir(folder))

    with rig.mounted(volume) as mount, ThreadPoolExecutor(FILLERS) as pool:
        if sum(pool.map(fill_folder, range(0, files, FOLDER_FILES))) != files:
            raise BenchError("the volume does not hold the files that were written")


def _key(rig: Rig, volume: Target, command: str, *arguments: Word) -> float:
    """Time a whole command. The recovery key keeps Argon2 out of the figure."""
    access = [*rig.access()[:-1], rig.folder / f"{volume.share}.recovery"]
    began = time.perf_counter()
    run(rig.rtnfs, "key", command, f"{HOST}:/{volume.share}", *arguments, *access)
    return time.perf_counter() - began


def _public_keys(rig: Rig, folder: Path, count: int) -> list[str]:
    folder.mkdir()
    return [run(rig.rtnfs, "identity", "new", folder / str(n)).strip() for n in range(count)]


def side(rig: Rig, options: Options) -> Result:
    people = 100 if options.quick else 1000
    many_files = options.files or (2000 if options.quick else 100_000)
    volumes = {files: rig.new_volume(f"files{files}") for files in sorted({FEW_FILES, many_files})}
    *members, newcomer = _public_keys(rig, rig.folder / "identities", people)

    def populate(files: int) -> None:
        for number, public_key in enumerate(members):
            _key(rig, volumes[files], "add", f"person{number}", "--recipient", public_key)

    for files, volume in volumes.items():
        _fill(rig, volume, files)
    with ThreadPoolExecutor() as pool:
        list(pool.map(populate, volumes))
    os.sync()

    commands = {"add": ["newcomer", "--recipient", newcomer], "remove": ["newcomer"]}
    seconds: dict[str, dict[int, list[float]]] = {
        f"key {command}": {files: [] for files in volumes} for command in commands
    }
    # The volumes take turns, so that drift falls on both alike.
    for _ in range(options.runs * TRIES_IN_A_RUN):
        for command, arguments in commands.items():
            for files, volume in volumes.items():
                seconds[f"key {command}"][files].append(_key(rig, volume, command, *arguments))
    record = rig.server / volumes[many_files].stored / "rtnfs.volume"
    return Result(people, record.stat().st_size, seconds)
