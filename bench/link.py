"""What lies between a client and the server: loopback, or a line with a delay."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import delay_line
from bench.processes import Word, daemon

USUAL_DELAY_MS = 40
NEAR, OWN = "loopback", "own network"


@dataclass(frozen=True)
class Link:
    name: str
    host: str = ""  # the server's address, as the client sees it
    device: str | None = None
    enter: tuple[Word, ...] = ()  # put before a command, to run it on the client's side
    counter: Path | None = None
    delay_s: float = 0  # of a round trip

    def bytes_carried(self) -> int | None:
        """Both directions together. Loopback receives what it sends, so that counts once."""
        for line in Path("/proc/net/dev").read_text().splitlines():
            name, _, counts = line.partition(":")
            if name.strip() == self.device:
                received, sent = counts.split()[0], counts.split()[8]
                return int(sent) + (0 if self.device == "lo" else int(received))
        return None

    def round_trips(self) -> int | None:
        return delay_line.COUNTER.unpack(self.counter.read_bytes())[0] if self.counter else None


LOOPBACK = Link(NEAR, "127.0.0.1", "lo")


@dataclass(frozen=True)
class Shape:
    delay_ms: int = USUAL_DELAY_MS  # of a round trip
    mb_per_s: float = 0  # in each direction, or no limit
    loss_percent: float = 0

    @property
    def name(self) -> str:
        rate = f", {self.mb_per_s:g} MB/s" if self.mb_per_s else ""
        loss = f", {self.loss_percent:g}% lost" if self.loss_percent else ""
        return f"{self.delay_ms} ms{rate}{loss}"


@contextmanager
def delayed(folder: Path, number: int, shape: Shape) -> Iterator[Link]:
    delay_s = shape.delay_ms / 1000
    log, counter = folder / f"delay-line-{number}.log", folder / f"round-trips-{number}"
    counter.write_bytes(delay_line.COUNTER.pack(0))
    figures = map(str, (delay_s / 2, shape.mb_per_s * 1e6, shape.loss_percent / 100))
    command: list[Word] = [sys.executable, "-BPm", delay_line.__name__, number, counter, *figures]
    with daemon(*command, log=log, ready=lambda: log.read_text() == "ready\n") as pid:
        host = delay_line.address(number, delay_line.SERVER_END)
        enter = ("nsenter", "--target", pid, "--net")
        yield Link(shape.name, host, delay_line.device(number), enter, counter, delay_s)
