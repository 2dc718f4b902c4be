"""Medians and ratios, as a table and as JSON."""

import json
import os
import platform
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from bench.rig import KRB5P, SYS
from bench.workloads import Sample


@dataclass(frozen=True)
class Summary:
    """Medians over the runs of one work on one target. The memory is the highest of them."""

    work: str
    target: str
    runs: int
    mb_per_s: float
    times_krb5p: float | None
    times_sys: float | None
    client_cpu_s_per_gib: float
    server_cpu_s_per_gib: float
    client_peak_mib: float


def summarize(samples: list[Sample]) -> list[Summary]:
    groups: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.work, sample.target].append(sample)
    speeds = {key: median(sample.mb_per_s for sample in group) for key, group in groups.items()}

    def ratio(work: str, target: str, baseline: str) -> float | None:
        return speeds[work, target] / speeds[work, baseline] if (work, baseline) in speeds else None

    summaries = [
        Summary(
            work,
            target,
            len(group),
            speeds[work, target],
            ratio(work, target, KRB5P.name),
            ratio(work, target, SYS.name),
            median(sample.client_cpu_s_per_gib for sample in group),
            median(sample.server_cpu_s_per_gib for sample in group),
            max(sample.client_peak_mib for sample in group),
        )
        for (work, target), group in groups.items()
    ]
    works = [sample.work for sample in samples]
    return sorted(summaries, key=lambda summary: works.index(summary.work))


def table(samples: list[Sample]) -> str:
    row = "{:<18}{:<8}{:>5}{:>9}{:>9}{:>9}{:>14}{:>14}{:>10}".format
    headings = "work,target,runs,MB/s,x krb5p,x sys,client s/GiB,server s/GiB,peak MiB"
    lines = [row(*headings.split(","))]
    for s in summarize(samples):
        figures = (s.times_krb5p, s.times_sys, s.client_cpu_s_per_gib, s.server_cpu_s_per_gib)
        cells = ("not run" if figure is None else f"{figure:.2f}" for figure in figures)
        speed, peak = f"{s.mb_per_s:.0f}", f"{s.client_peak_mib:.0f}"
        lines.append(row(s.work, s.target, s.runs, speed, *cells, peak))
    return "\n".join(lines)


def save(path: Path, samples: list[Sample], size: int, *, complete: bool) -> None:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    document = {
        "complete": complete,
        "machine": {
            "cpu": models[0] if models else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "kernel": platform.release(),
        },
        "file_bytes": size,
        "medians": [asdict(summary) for summary in summarize(samples)],
        "samples": [asdict(sample) for sample in samples],
    }
    path.write_text(json.dumps(document, indent=2) + "\n")
