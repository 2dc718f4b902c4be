"""Running programs so that none outlives the benchmark, and reading what they cost."""

import ctypes
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Word = str | int | Path
PATIENCE_S = 60
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
CLONE_NEWNET = 0x40000000

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_stopping = threading.Event()
_running: set["subprocess.Popen[str]"] = set()


class BenchError(Exception):
    """A failure, as one line with its cause and its remedy."""


def interrupt(*_: object) -> None:
    """Unwind every thread, once. A second signal must not cut the cleaning short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    _stopping.set()
    for process in list(_running):
        process.kill()
    raise KeyboardInterrupt


def check_interrupt() -> None:
    if _stopping.is_set():
        raise KeyboardInterrupt


def tied(command: Iterable[Word]) -> list[str]:
    """Have the kernel stop the command if the calling thread ends, or is killed outright."""
    return ["setpriv", "--pdeathsig", "TERM", *map(str, command)]


def _end(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.wait(PATIENCE_S)
    except subprocess.TimeoutExpired:
        process.kill()


def run(*command: Word, cwd: Path | None = None, discard: bool = False) -> str:
    """Run a command to its end, and return its output, with nothing in it if `discard`."""
    check_interrupt()
    process = subprocess.Popen(
        tied(command),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if discard else subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="backslashreplace",
        start_new_session=True,
    )
    _running.add(process)
    try:
        check_interrupt()
        output, errors = process.communicate()
    finally:
        process.kill()
        _running.discard(process)
    check_interrupt()
    if process.returncode != 0:
        reason = errors.strip().partition("\n")[0] or f"exit code {process.returncode}"
        raise BenchError(f"{Path(str(command[0])).name} failed: {reason}")
    return output or ""


def wait_until(condition: Callable[[], bool], failure: str, patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        check_interrupt()
        if time.monotonic() > deadline:
            raise BenchError(failure)
        time.sleep(0.005)


@contextmanager
def daemon(*command: Word, log: Path, ready: Callable[[], bool]) -> Iterator[int]:
    """Keep a command running, from the moment it is ready, and give its pid.

    It has a session of its own, so that Ctrl-C does not stop a server before its clients.
    """
    with log.open("w") as output:
        process = subprocess.Popen(
            tied(command),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        )
    try:
        with suppress(BenchError):
            wait_until(lambda: process.poll() is not None or ready(), "", PATIENCE_S)
        if process.poll() is not None or not ready():
            said = log.read_text(errors="backslashreplace").strip().rpartition("\n")[2]
            raise BenchError(f"{log.stem} did not start: {said or 'it gave no reason'}")
        yield process.pid
    finally:
        _end(process)


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    with ThreadPoolExecutor(max(len(items), 1)) as pool:
        return list(pool.map(work, items))


@contextmanager
def together(managers: Sequence[AbstractContextManager[Item]]) -> Iterator[list[Item]]:
    """Enter all at once, and leave all at once. Each keeps its thread, which its daemons need."""
    stacks = [ExitStack() for _ in managers]

    def enter(number: int) -> Item:
        return stacks[number].enter_context(managers[number])

    with ExitStack() as outer:
        threads = [outer.enter_context(ThreadPoolExecutor(1)) for _ in managers]
        try:
            entering = [thread.submit(enter, number) for number, thread in enumerate(threads)]
            yield [future.result() for future in entering]
        finally:
            leaving = [t.submit(stack.close) for t, stack in zip(threads, stacks, strict=True)]
        for future in leaving:
            future.result()


def isolate_network() -> None:
    """Move this thread, and whatever it starts later, to a network that has only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        reason = os.strerror(ctypes.get_errno())
        raise BenchError(f"cannot make a network namespace: {reason}; run this as root")
    run("ip", "link", "set", "lo", "up")


def _stat(pid: int | str) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def cpu_seconds(pid: int) -> float:
    """Give the user and system time of a process, its threads and its finished children."""
    return sum(map(int, _stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def with_descendants(pids: Iterable[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            children.setdefault(int(_stat(name)[1]), []).append(int(name))
    family = list(pids)
    for pid in family:
        family.extend(children.get(pid, ()))
    return family


def peak_resident_mib(pid: int) -> float:
    found = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    if not found:
        raise ProcessLookupError(f"process {pid} has ended")
    return int(found[0]) / 1024


def family_total(read: Callable[[int], float], pids: Iterable[int]) -> float:
    total = 0.0
    for pid in with_descendants(pids):
        with suppress(FileNotFoundError, ProcessLookupError):
            total += read(pid)
    return total


@dataclass(frozen=True)
class CpuMeter:
    """The CPU time that a process has used since this was made."""

    pid: int
    start_s: float

    @classmethod
    def on(cls, pid: int) -> "CpuMeter":
        return cls(pid, cpu_seconds(pid))

    def read(self) -> float:
        return cpu_seconds(self.pid) - self.start_s
