"""Running programs so that none outlives the benchmark, and reading what they cost."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Word = str | int | Path
PATIENCE_S = 60


class BenchError(Exception):
    """A failure, as one line with its cause and its remedy."""


def _tied(command: tuple[Word, ...]) -> list[str]:
    """Have the kernel stop the command even if this process is killed outright."""
    return ["setpriv", "--pdeathsig", "TERM", *map(str, command)]


def _end(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.wait(PATIENCE_S)
    except subprocess.TimeoutExpired:
        process.kill()


def run(*command: Word) -> str:
    """Run a command to its end, and return its output."""
    result = subprocess.run(
        _tied(command), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        reason = result.stderr.strip().partition("\n")[0] or f"exit code {result.returncode}"
        raise BenchError(f"{Path(str(command[0])).name} failed: {reason}")
    return result.stdout


@contextmanager
def daemon(*command: Word, log: Path, ready: Callable[[], bool]) -> Iterator[int]:
    """Keep a command running, from the moment it is ready, and give its pid.

    It has a session of its own, so that Ctrl-C does not stop a server before its clients.
    """
    with log.open("w") as output:
        process = subprocess.Popen(
            _tied(command),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[1]} did not start: {log.read_text().strip()}")
            time.sleep(0.01)
        yield process.pid
    finally:
        _end(process)


def cpu_seconds(pid: int) -> float:
    """Give the user and system time of a running process, over all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_resident_mib(pid: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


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
