"""What runs on each of --hosts: the usual work, as bench.ssh orders, while the session lasts."""

import json
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any
from zipfile import ZipFile

from bench import sharing, streams, trees
from bench.link import OWN, Link
from bench.mounts import Mount
from bench.processes import (
    STOP_SIGNALS,
    BenchError,
    Word,
    check_interrupt,
    interrupt,
    run,
    with_descendants,
)
from bench.results import Point, this_machine
from bench.rig import check_space, new_rig
from bench.session import Measured, Workplace
from bench.sources import Tree
from bench.ssh import MARK, SILENCE_S
from bench.systems import Share, System

TREE, SECRETS = "tree/", "secrets/"  # folders in the archive
GRACE_S = 10

Samples = list[tuple[dict[str, Any], dict[str, float]]]


def _reply(kind: str, value: object = None) -> None:
    with suppress(OSError):  # the session has ended, and _watch deals with that
        print(MARK + json.dumps([kind, value]), flush=True)


def _samples(measured: Measured) -> Samples:
    return [(asdict(point), figures) for point, figures in measured]


def _in_memory(secret: bytes) -> Path:
    """Give a file that only this user can read, and that ends with this process."""
    descriptor = os.memfd_create("secret")
    os.fchmod(descriptor, 0o600)
    os.write(descriptor, secret)
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


class AlreadyMounted(System):
    """A mount of the user's. It is reached through a link, so that no tool must parse its path."""

    name = Share.name

    def __init__(self, folder: Path, path: Path) -> None:
        if not path.is_dir() or path.stat().st_dev == Path("/").stat().st_dev:
            raise BenchError(f"no share is mounted at {path}; mount it there, or use --share")
        self._link = folder / "mounted"
        self._link.symlink_to(path)

    def mounted(
        self, link: Link, client: int = 0, *, streaming: bool = False
    ) -> AbstractContextManager[Mount]:
        return nullcontext(Mount(self._link, [], partial(run, "sync", self._link)))


class Agent:
    """Each public method is an order. `prepare` comes first."""

    _place: Workplace
    _system: System
    _tree: Tree

    def __init__(self, archive: ZipFile, stack: ExitStack, meet: Callable[[], None]) -> None:
        self._archive, self._stack, self._meet = archive, stack, meet

    def prepare(
        self, parent: str, programs: list[str], share: str | None, at: str, options: str
    ) -> dict[str, str | int]:
        """Describe this machine."""
        if missing := " and ".join(name for name in programs if not shutil.which(name)):
            raise BenchError(
                f"it lacks {missing}; install that in the PATH that ssh gives commands"
            )
        if not os.access(parent, os.W_OK):
            raise BenchError(f"cannot write in {parent}; make that folder, or give another --dir")
        rig = self._stack.enter_context(new_rig(Path("rtnfs"), Path(parent).resolve()))
        arguments: list[Word] = ["-o", options] if options else []
        for name in self._archive.namelist():
            if name.startswith(SECRETS):
                arguments += [name.removeprefix(SECRETS), _in_memory(self._archive.read(name))]
        self._place = Workplace(rig.folder, Link(OWN))
        self._system = (
            Share(rig, share, arguments) if share else AlreadyMounted(rig.folder, Path(at))
        )
        self._system.meet_other_hosts = self._meet
        known = [name for name in programs if name in ("rtnfs", "fio")]
        versions = {name: run(name, "--version").split()[-1] for name in known}
        return this_machine() | versions

    def try_mount(self, bytes_needed: int) -> None:
        with ExitStack() as stack:
            try:
                mount = stack.enter_context(self._system.mounted(self._place.near))
            except BenchError as error:
                raise BenchError(f"cannot mount the share: {error}") from error
            check_space(mount.path, bytes_needed)

    def make_tree(self, files: int) -> None:
        """Use the files in the archive, or generate some if it has none."""
        folder = self._place.folder
        names = [name for name in self._archive.namelist() if name.startswith(TREE)]
        self._archive.extractall(folder, names)
        self._tree = Tree(folder, files, folder / TREE if names else None)

    def many_streams(self, point: dict[str, Any]) -> Samples:
        return _samples(streams.many_streams(self._place, self._system, Point(**point)))

    def small_requests(self, part: str, size: int) -> Samples:
        place = self._place
        return _samples(streams.small_requests(place, self._system, place.near, part, size))

    def source_tree(self, part: str) -> Samples:
        place = self._place
        return _samples(trees.source_tree(place, self._system, place.near, part, self._tree))

    def make_shared_folders(self, plan: dict[str, Any]) -> None:
        sharing.Plan(**plan).make_folders(self._system, self._place.near)

    def share_work(self, plan: dict[str, Any], part: str, work: str, clients: list[int]) -> Samples:
        near = self._place.near
        return _samples(sharing.Plan(**plan).measure(self._system, near, part, work, clients))

    def check_shared_folders(self, plan: dict[str, Any]) -> None:
        sharing.Plan(**plan).check_and_remove(self._system, self._place.near)


def _listen(lines: IO[bytes], heard: SimpleQueue[bytes]) -> None:
    with suppress(OSError):
        for line in lines:
            heard.put(line)
    heard.put(b"")


def _watch(heard: SimpleQueue[bytes], orders: SimpleQueue[Any]) -> None:
    """Pass orders on until the session ends or falls silent, and then stop the work.

    A call on a mount whose server is out of reach may end only with that mount's daemon.
    """
    with suppress(Empty, ValueError):
        while line := heard.get(timeout=SILENCE_S):
            if line.strip():
                orders.put(json.loads(line))
    children = []
    for pid in with_descendants([os.getpid()])[1:]:
        with suppress(ProcessLookupError):
            children.append(os.pidfd_open(pid))
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(GRACE_S)
    for child in children:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(child, signal.SIGKILL)


def main(archive: str, lines: IO[bytes]) -> None:
    """Only a signal ends it, so nothing can cut the cleaning short."""
    heard: SimpleQueue[bytes] = SimpleQueue()
    orders: SimpleQueue[Any] = SimpleQueue()

    def meet() -> None:
        _reply("waiting")
        orders.get()

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        agent = Agent(ZipFile(archive), stack, meet)
        threading.Thread(target=_listen, args=[lines, heard], daemon=True).start()
        threading.Thread(target=_watch, args=[heard, orders], daemon=True).start()
        while True:
            name, arguments = orders.get()
            try:
                _reply("done", getattr(agent, name)(**arguments))
            except (BenchError, OSError) as error:
                check_interrupt()  # it may have been raised while unwinding from the signal
                _reply("failed", str(error))
