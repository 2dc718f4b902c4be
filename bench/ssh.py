"""A session over ssh with each host, in which bench.agent carries out orders.

The agent gets a zip archive, with its code and its inputs, and then one JSON line for each order.
Empty lines show that this side is still there. It answers with JSON lines that start with MARK.
"""

import json
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from bench.hosts_file import Host
from bench.processes import PATIENCE_S, BenchError, Word, tied

MARK = "rtnfs-bench: "  # a login script may print something too
GO = "go"
HEARTBEAT_S = 3
SILENCE_S = 20  # after which each side takes the other for gone
SSH_FAILED, NOT_FOUND = 255, 127
SSH_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ControlPath=none",  # a shared connection would outlive us, and have its own time-outs
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    f"ConnectTimeout={SILENCE_S}",
    f"ServerAliveInterval={HEARTBEAT_S}",
    f"ServerAliveCountMax={SILENCE_S // HEARTBEAT_S}",
)
# All that a host's shell ever sees. The archive stays in memory, since it holds the secrets.
BOOTSTRAP = (
    'import os, sys; lines = open(0, "rb"); held = open(os.memfd_create("bench"), "wb"); '
    "held.write(lines.read(int(lines.readline()))); held.flush(); "
    'sys.path.insert(0, "/proc/self/fd/%d" % held.fileno()); '
    "from bench import agent; agent.main(sys.path[0], lines)"
)

Order = tuple[str, Mapping[str, Any]]  # a method of the agent, and its arguments
Replies = SimpleQueue[tuple["_Connection", str | None]]  # None when a session has ended


class _Connection:
    def __init__(self, host: Host, config: Path | None, replies: Replies, log: IO[bytes]) -> None:
        self.host, self._log, self._has_answered = host, log, False
        self.outbox: SimpleQueue[bytes | None] = SimpleQueue()  # None ends the session
        command: list[Word] = ["ssh", *(f"-o{option}" for option in SSH_OPTIONS)]
        command += ["-F", config] if config else []
        command += ["-p", host.port] if host.port else []
        command += ["--", host.login, shlex.join(["exec", "python3", "-IBc", BOOTSTRAP])]
        # Ctrl-C must not reach ssh, which is needed to learn that the host has cleaned up.
        self._process = subprocess.Popen(
            tied(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=[replies], daemon=True).start()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            data = self.outbox.get()
            while data is not None:
                pipe.write(data)
                pipe.flush()
                try:
                    data = self.outbox.get(timeout=HEARTBEAT_S)
                except Empty:
                    data = b"\n"

    def _read(self, replies: Replies) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if reply := line.decode(errors="replace").partition(MARK)[2]:
                self._has_answered = True
                replies.put((self, reply))
        replies.put((self, None))

    def send(self, message: object) -> None:
        self.outbox.put(json.dumps(message).encode() + b"\n")

    def why_ended(self) -> str:
        code = self._process.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        said = said or f"exit code {code}"
        if self._has_answered:
            return f"it dropped out: {said}; check that machine and its network, and run again"
        if code == SSH_FAILED:
            return f"cannot reach it: {said}; make ssh log in there with no prompt, or leave it out"
        if code == NOT_FOUND:
            return f"{said}; install python3 there"
        return f"the benchmark did not start: {said}; it needs a shell and Python 3.11 or later"

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE_S)
        self._process.kill()


class Agents:
    """The hosts, by their number in the file."""

    def __init__(self, connections: Sequence[_Connection], replies: Replies) -> None:
        self._connections, self._replies = connections, replies

    def __len__(self) -> int:
        return len(self._connections)

    def ask(self, orders: Mapping[int, Order]) -> list[Any]:
        """Give each host's result. One that reaches a meeting point waits there for the others.

        It fails as soon as any host does, even one that has no order.
        """
        asked = [self._connections[number] for number in orders]
        for connection, order in zip(asked, orders.values(), strict=True):
            connection.send(order)
        results: dict[_Connection, Any] = {}
        waiting = []
        while len(results) < len(asked):
            connection, reply = self._replies.get()
            kind, value = json.loads(reply) if reply else ("failed", connection.why_ended())
            if kind == "failed":
                raise BenchError(f"host {connection.host}: {value}")
            if kind == "done":
                results[connection] = value
            else:
                waiting.append(connection)
            if len(waiting) + len(results) == len(asked):
                while waiting:
                    waiting.pop().send(GO)
        return [results[connection] for connection in asked]


@contextmanager
def agents(hosts: Sequence[Host], config: Path | None, archive: bytes) -> Iterator[Agents]:
    """At the end, every host that can still be reached has unmounted and removed its files."""
    replies: Replies = SimpleQueue()
    connections = []
    first = b"%d\n%b" % (len(archive), archive)
    with ExitStack() as stack:
        try:
            for host in hosts:
                log = stack.enter_context(tempfile.TemporaryFile())
                connections.append(_Connection(host, config, replies, log))
                connections[-1].outbox.put(first)
            yield Agents(connections, replies)
        finally:
            for connection in connections:
                connection.outbox.put(None)
            for connection in connections:
                connection.wait()
