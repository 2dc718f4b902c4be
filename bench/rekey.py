"""How fast rtnfs rekey converts a large file, against writing it, and many small ones."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench.options import Options
from bench.processes import BenchError, run
from bench.rig import HOST, RTNFS, Rig
from bench.workloads import MIB

SMALL_BYTES = 8192


@dataclass(frozen=True)
class Result:
    """Every sample, by case and then by "write" or "rekey"."""

    speeds: dict[str, dict[str, list[float]]]

    def table(self) -> str:
        lines = [f"{'':<24}{'write':>10}{'rekey':>10}{'x write':>10}"]
        for case, samples in self.speeds.items():
            write, rekey = median(samples["write"]), median(samples["rekey"])
            lines.append(f"{case:<24}{write:>10.0f}{rekey:>10.0f}{rekey / write:>10.2f}")
        return "\n".join(lines)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _fill(folder: Path, files: int, piece: bytes, pieces: int) -> None:
    for number in range(files):
        with (folder / str(number)).open("wb", buffering=0) as file:
            for _ in range(pieces):
                file.write(piece)
            os.fsync(file.fileno())


def _rotate(rig: Rig, recipient: str) -> None:
    share = f"{HOST}:/{RTNFS.share}"
    run(rig.rtnfs, "key", "add", share, "leaver", "--recipient", recipient, *rig.access())
    run(rig.rtnfs, "key", "remove", share, "leaver", *rig.access())


def _rekey(rig: Rig, mount: Path, size: int) -> None:
    report = json.loads(run(rig.rtnfs, "rekey", mount, "--json"))
    if report["bytes"] < size or report["min_epoch"] != report["epoch"]:
        raise BenchError(f"rekey should convert {size} bytes and retire the epoch: {report}")


def _check_and_empty(folder: Path, piece: bytes) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            if set(iter(partial(file.read, len(piece)), b"")) != {piece}:
                raise BenchError("the data does not read back")
        path.unlink()


def side(rig: Rig, options: Options) -> Result:
    recipient = run(rig.rtnfs, "identity", "new", rig.folder / "leaver").strip()
    small_files = options.files or 1000
    cases = {
        "one file, MB/s": (1, MIB, options.size // MIB, options.size / 1e6),
        "8 KiB files, each s": (small_files, SMALL_BYTES, 1, small_files),
    }
    speeds: dict[str, dict[str, list[float]]] = {case: {"write": [], "rekey": []} for case in cases}
    for _ in range(options.runs):
        for case, (files, piece_size, pieces, amount) in cases.items():
            piece = os.urandom(piece_size)
            with rig.mounted(RTNFS) as mount:
                seconds = _seconds(partial(_fill, mount.path, files, piece, pieces))
            speeds[case]["write"].append(amount / seconds)
            _rotate(rig, recipient)
            rig.drop_server_cache(RTNFS)
            with rig.mounted(RTNFS) as mount:
                seconds = _seconds(partial(_rekey, rig, mount.path, files * piece_size * pieces))
                _check_and_empty(mount.path, piece)
            speeds[case]["rekey"].append(amount / seconds)
    return Result(speeds)
