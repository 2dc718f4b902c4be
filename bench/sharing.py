"""Several mounts at work at once: each making small files, and two appending to one file."""

import fcntl
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench.link import Link
from bench.mounts import Mount
from bench.processes import BenchError, check_interrupt, in_parallel, run, together
from bench.results import Point
from bench.rig import RTNFS
from bench.session import Measured, Session, new_name, timed
from bench.systems import System

FILE_BYTES = 4096
CONTENDERS = 2

# Takes a folder and a label, and writes the label's content somewhere in it.
Action = Callable[[Path, str], None]


def content(label: str) -> bytes:
    return label.encode().ljust(FILE_BYTES - 1) + b"\n"


def make_file(folder: Path, label: str) -> None:
    (folder / label).write_bytes(content(label))


def _append(folder: Path, label: str, *, locked: bool) -> None:
    with (folder / "log").open("ab", buffering=0) as file:
        if locked:
            fcntl.lockf(file, fcntl.LOCK_EX)
        file.write(content(label))


def _labels(client: int, each: int) -> list[str]:
    return [f"{client}-{number}" for number in range(each)]


def check(top: Path, clients: int, each: int) -> None:
    """Fail unless the files below hold the content of every label, once."""
    files = [path for path in top.rglob("*") if path.is_file()]
    found = [line for path in files for line in path.read_bytes().splitlines(keepends=True)]
    written = [content(label) for client in range(clients) for label in _labels(client, each)]
    if sorted(found) != sorted(written):
        raise BenchError("the data does not read back: a client's write is lost or doubled")


def at_once(session: Session, system: System, link: Link, part: str) -> Measured:
    name, clients = new_name(), session.options.clients
    files, appends = max(session.options.file_count() // clients, 1), session.options.file_count(12)
    # What each client does, how often, and in which folder.
    works: dict[str, tuple[Action, int, list[str]]] = {
        "files in own directories": (make_file, files, [str(n) for n in range(clients)]),
        "files in one directory": (make_file, files, ["all"] * clients),
        "locked appends": (partial(_append, locked=True), appends, ["all"] * CONTENDERS),
    }
    if system.name == RTNFS.name:  # ordinary NFS loses appends that race
        works["appends"] = (partial(_append, locked=False), appends, ["all"] * CONTENDERS)

    def work_on(work: str, mounts: Sequence[Mount], client: int) -> None:
        act, each, folders = works[work]
        for label in _labels(client, each):
            check_interrupt()
            act(mounts[client].path / name / work / folders[client], label)

    with system.mounted(session.near) as mount:
        for work, (_, _, folders) in works.items():
            for folder in set(folders):
                (mount.path / name / work / folder).mkdir(parents=True)
    for work, (_, each, folders) in works.items():
        count = len(folders)
        with (
            together([system.mounted(link, client) for client in range(count)]) as mounts,
            timed(system, link, mounts, each * count) as figures,
        ):
            in_parallel(partial(work_on, work, mounts), range(count))
        yield Point(part, work, link.name, each * count, count, count), figures
    with system.mounted(session.near) as mount:
        for work, (_, each, folders) in works.items():
            check(mount.path / name / work, len(folders), each)
        run("rm", "-r", mount.path / name)
