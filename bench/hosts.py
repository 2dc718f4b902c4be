"""The paper's figures on the user's own clients, through fio's client/server mode.

Each host runs `fio --server`, and has the share mounted at the same path.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.processes import BenchError, Word
from bench.results import Figures, Point
from bench.session import Measured, Session, new_name
from bench.streams import PATTERNS, process_points
from bench.workloads import CHECKING, WRITING, Settings, job_file, run_fio, summarize

HOSTS_MAX, FILE_BYTES_MAX = 1000, 1 << 20
NAME = "share"


def read(path: Path) -> list[str]:
    """Take one host to a line, as fio spells it: NAME, NAME,PORT or ip6:ADDRESS. # is a comment."""
    with path.open("rb") as file:
        data = file.read(FILE_BYTES_MAX + 1)
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    lines = data.decode(encoding, "replace").splitlines()
    hosts = [host for line in lines if (host := line.partition("#")[0].strip())]
    if len(data) > FILE_BYTES_MAX or not 0 < len(hosts) <= HOSTS_MAX:
        raise BenchError(f"{path} must name 1 to {HOSTS_MAX} hosts, one to a line")
    for host in hosts:
        if not re.fullmatch(r"\w[\w.:-]*(,\d+)?", host, re.ASCII):
            raise BenchError(f"{path} has {host[:80]!r}, which is not HOST or HOST,PORT")
    return list(dict.fromkeys(hosts))


def _fio(session: Session, hosts: Sequence[str], files: list[str], settings: Settings) -> Figures:
    each = len(files) // len(hosts)
    arguments: list[Word] = []
    for number, host in enumerate(hosts):
        own = files[number * each : (number + 1) * each]
        arguments += [f"--client={host}", job_file(session.folder / f"{number}.fio", own, settings)]
    stats = run_fio(*arguments, cwd=session.folder).get("client_stats", [])
    jobs = [job for job in stats if job["jobname"] != "All clients"]
    if len(jobs) != len(files):
        raise BenchError(f"only {len(jobs)} of {len(files)} jobs ran; check every host's mount")
    jobs.sort(key=lambda job: (job["hostname"], job["port"]))
    figures = summarize(jobs, settings, len(hosts))
    del figures["client_cpu_s"]  # that of fio alone would mislead
    return figures | {"mb_per_s": figures["bytes"] / figures["seconds"] / 1e6}


def _streams(session: Session, hosts: Sequence[str], point: Point) -> Measured:
    """Before it reads a file, fio drops it from that client's page cache."""
    name, prefix, size = new_name(), PATTERNS[point.work], point.amount // point.processes
    files = [f"{session.options.at}/{name}-{number}" for number in range(point.processes)]
    reading: Settings = {**CHECKING, "unlink": 1}
    for direction, settings in (("write", WRITING), ("read", reading)):
        figures = _fio(session, hosts, files, {**settings, "rw": prefix + direction, "size": size})
        yield replace(point, work=f"{point.work} {direction}", link=session.near.name), figures


def measure(session: Session, hosts: Sequence[str]) -> None:
    options = session.options
    if not re.fullmatch(r"/[\w./+@-]*", options.at or ""):
        raise BenchError("--at needs a full path of letters, digits and ./+@-_ alone")
    groups = {"one-client": hosts[:1]} | ({"all-clients": hosts} if len(hosts) > 1 else {})
    for _ in session.rounds():
        for part, group in groups.items():
            for point in process_points(
                part, options.size * len(group), len(group), options.counts
            ):
                session.take(NAME, part, partial(_streams, session, group, point))
