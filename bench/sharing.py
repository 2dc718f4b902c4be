"""Several mounts at work at once: each making small files, and two appending to one file."""

import fcntl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.link import Link
from bench.mounts import Mount
from bench.options import Options
from bench.processes import BenchError, check_interrupt, in_parallel, run, together
from bench.results import Point
from bench.rig import RTNFS
from bench.session import Measured, Session, new_name, timed
from bench.systems import System

FILE_BYTES = 4096
CONTENDERS = 2
USUAL_CLIENTS = 4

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


@dataclass(frozen=True)
class Plan:
    """What the clients do below the folder `name`. They may be on several machines."""

    name: str
    clients: int
    files: int  # for each client, as are the appends
    appends: int
    is_ours: bool  # ordinary NFS loses appends that race

    @classmethod
    def of(cls, options: Options, clients: int, *, is_ours: bool) -> "Plan":
        files = max(options.file_count() // clients, 1)
        return cls(new_name(), clients, files, options.file_count(12), is_ours)

    def works(self) -> dict[str, tuple[Action, int, list[str]]]:
        """Give what each client does, how often, and in which folder."""
        own, contended = [str(number) for number in range(self.clients)], ["all"] * CONTENDERS
        works: dict[str, tuple[Action, int, list[str]]] = {
            "files in own directories": (make_file, self.files, own),
            "files in one directory": (make_file, self.files, ["all"] * self.clients),
            "locked appends": (partial(_append, locked=True), self.appends, contended),
        }
        if self.is_ours:
            works["appends"] = (partial(_append, locked=False), self.appends, contended)
        return works

    def make_folders(self, system: System, link: Link) -> None:
        with system.mounted(link) as mount:
            for work, (_, _, folders) in self.works().items():
                for folder in set(folders):
                    (mount.path / self.name / work / folder).mkdir(parents=True)

    def measure(
        self, system: System, link: Link, part: str, work: str, clients: Sequence[int]
    ) -> Measured:
        """Run these clients of one work, each with a mount of its own."""
        (act, each, folders), count = self.works()[work], len(clients)

        def work_on(mounts: Sequence[Mount], place: int) -> None:
            folder = mounts[place].path / self.name / work / folders[clients[place]]
            for label in _labels(clients[place], each):
                check_interrupt()
                act(folder, label)

        with (
            together([system.mounted(link, client) for client in clients]) as mounts,
            timed(system, link, mounts, each * count) as figures,
        ):
            in_parallel(partial(work_on, mounts), range(count))
        yield Point(part, work, link.name, each * count, count, count), figures

    def check_and_remove(self, system: System, link: Link) -> None:
        with system.mounted(link) as mount:
            for work, (_, each, folders) in self.works().items():
                check(mount.path / self.name / work, len(folders), each)
            run("rm", "-r", mount.path / self.name)


def at_once(session: Session, system: System, link: Link, part: str) -> Measured:
    clients = session.options.clients or USUAL_CLIENTS
    plan = Plan.of(session.options, clients, is_ours=system.name == RTNFS.name)
    plan.make_folders(system, session.near)
    for work, (_, _, folders) in plan.works().items():
        yield from plan.measure(system, link, part, work, range(len(folders)))
    plan.check_and_remove(system, session.near)
