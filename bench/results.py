"""Every sample of a run, as it is saved, and the statistics over them."""

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

from bench.processes import BenchError

VERSION = 1
FILE_BYTES_MAX = 64 << 20

# Student's t for a two-sided 95% interval, by degrees of freedom. Others take the row before.
T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306}
T_95 |= {9: 2.262, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0}

Figures = dict[str, float]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Point:
    """What was measured. `amount` is the most bytes or files that the work was given."""

    part: str
    work: str
    link: str
    amount: int
    clients: int = 1
    processes: int = 1


@dataclass(frozen=True)
class Sample:
    point: Point
    system: str
    figures: Figures


def this_machine() -> dict[str, str | int]:
    def tcp(name: str) -> str:
        return " ".join(Path("/proc/sys/net/ipv4", name).read_text().split())

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        **{name: tcp(name) for name in ("tcp_congestion_control", "tcp_wmem", "tcp_rmem")},
    }


def distinct(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def half_interval(values: Sequence[float]) -> float | None:
    """Give half the width of the 95% confidence interval of the mean."""
    if len(values) < 2:
        return None
    t = T_95[max(freedom for freedom in T_95 if freedom < len(values))]
    return t * statistics.stdev(values) / math.sqrt(len(values))


@dataclass
class Results:
    arguments: list[str]
    machine: dict[str, str | int]
    complete: bool = False
    part_seconds: dict[str, float] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)  # the reason, by system
    versions: dict[str, str] = field(default_factory=dict)  # by peer
    hosts: dict[str, dict[str, str | int]] = field(default_factory=dict)  # each like `machine`
    failures: list[str] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    def points(self, part: str, work: str | None = None) -> list[Point]:
        points = distinct(sample.point for sample in self.samples)
        return [point for point in points if point.part == part and work in (None, point.work)]

    def values(self, point: Point, system: str, figure: str) -> list[float]:
        return [
            sample.figures[figure]
            for sample in self.samples
            if sample.system == system and figure in sample.figures and sample.point == point
        ]

    def median(self, point: Point, system: str, figure: str) -> float | None:
        values = self.values(point, system, figure)
        return statistics.median(values) if values else None

    def save(self, path: Path) -> None:
        """Replace the file in one step, so that it is whole however the run ends."""
        text = json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"
        if path.exists() and not path.is_file():
            path.write_text(text)
            return
        draft = path.resolve().with_name(f".{path.name}.new")
        draft.write_text(text)
        draft.replace(path.resolve())

    @classmethod
    def load(cls, path: Path) -> "Results":
        with path.open("rb") as file:
            text = file.read(FILE_BYTES_MAX)
        try:
            document = json.loads(text)
            if document.pop("version") != VERSION:
                raise ValueError
            samples = [
                Sample(
                    Point(**sample["point"]),
                    str(sample["system"]),
                    {name: float(value) for name, value in sample["figures"].items()},
                )
                for sample in document.pop("samples")
            ]
            return cls(**document, samples=samples)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BenchError(
                f"{path} does not hold results of this benchmark; give a file that --json wrote"
            ) from error
