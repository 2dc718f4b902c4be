"""One mount's first call in a directory where another mount has just made a burst of files."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

from bench.link import Link
from bench.processes import BenchError, check_interrupt, run, together
from bench.results import Point
from bench.session import EXPIRY_S, Measured, Session, metered, new_name, pace
from bench.sharing import content, make_file
from bench.systems import System

BURST_S_MAX = 3
IDLE_S = 0.2


def _burst(folder: Path, prefix: str, enough: Callable[[int], bool]) -> list[str]:
    names: list[str] = []
    while not names or not enough(len(names)):
        check_interrupt()
        names.append(f"{prefix}-{len(names)}")
        make_file(folder, names[-1])
    return names


def _first_burst(folder: Path, files: int) -> list[str]:
    end = time.monotonic() + BURST_S_MAX
    return _burst(folder, "first", lambda made: made == files or time.monotonic() > end)


@contextmanager
def _idle(_: Path) -> Iterator[None]:
    time.sleep(IDLE_S)
    yield


@contextmanager
def _bursting(folder: Path) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        burst = pool.submit(_burst, folder, "more", lambda _: stop.is_set())
        try:
            yield
        finally:
            stop.set()
        burst.result()


def _lists_all(directory: int, names: list[str]) -> bool:
    opened = os.open(".", os.O_RDONLY, dir_fd=directory)
    try:
        return set(names) <= set(os.listdir(opened))
    finally:
        os.close(opened)


def _reads_last(directory: int, names: list[str]) -> bool:
    with open(names[-1], "rb", opener=partial(os.open, dir_fd=directory)) as file:
        return file.read() == content(names[-1])


def _finds_last(directory: int, names: list[str]) -> bool:
    return os.stat(names[-1], dir_fd=directory).st_size == len(content(names[-1]))


STATES = {"idle": _idle, "in mid-burst": _bursting}
CALLS = {"stat": _finds_last, "read": _reads_last, "list": _lists_all}


def first_calls(
    session: Session, system: System, link: Link, part: str, maker: System | None = None
) -> Measured:
    """The visitor holds each directory by O_PATH, so that no walk of the path is timed.

    A `maker` makes those directories.
    """
    name, files = new_name(), session.options.tree_files
    cases = {f"{call}, holder {state}": (call, state) for state, call in product(STATES, CALLS)}
    with (maker or system).mounted(session.near) as mount:
        for work in cases:
            (mount.path / name / work).mkdir(parents=True)
    with together([system.mounted(link, n) for n in (0, 1)]) as mounts, ExitStack() as stack:
        holder, visitor = mounts
        directories = {}
        for work in cases:
            directories[work] = os.open(visitor.path / name / work, os.O_PATH)
            stack.callback(os.close, directories[work])
        time.sleep(EXPIRY_S)  # or the visitor may answer from what it has just seen
        for work, (call, state) in cases.items():
            folder = holder.path / name / work
            with metered(system, link, mounts) as costs:
                names = _first_burst(folder, files)
                with STATES[state](folder):
                    began = time.perf_counter()
                    right = CALLS[call](directories[work], names)
                    figures = pace(link, 1, time.perf_counter() - began)
                holder.finish()
            if not right:
                raise BenchError(f"the data does not read back: {work} missed a closed file")
            yield Point(part, work, link.name, files, 2), figures | {"peak_mib": costs["peak_mib"]}
    with system.mounted(session.near) as mount:
        run("rm", "-r", mount.path / name)
