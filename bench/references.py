"""What the comparison rests on: bare TCP, another NFS client, and the speed of gss_wrap."""

import os
import socket
import sys
import time

from bench.link import NEAR, Link
from bench.processes import PATIENCE_S, BenchError, in_parallel, run
from bench.results import Figures, Point
from bench.rig import KDC
from bench.session import Measured, Session, new_name
from bench.streams import FAR_STREAM_S
from bench.systems import System
from bench.targets import LIBNFS
from bench.workloads import MIB


def _speed(size: int, seconds: float) -> Figures:
    return {"bytes": size, "seconds": seconds, "mb_per_s": size / seconds / 1e6}


def bare_tcp(link: Link, part: str, size: int) -> Measured:
    """Send as much as a stream may, on a new connection, until the other end says it has it all."""
    with socket.create_server((link.host, 0)) as listener:
        listener.settimeout(PATIENCE_S)
        port = listener.getsockname()[1]

        def send() -> str:
            sender = (sys.executable, "-BPm", "bench.tcp_sender")
            return run(*link.enter, *sender, link.host, port, size, FAR_STREAM_S)

        def receive() -> str:
            with listener.accept()[0] as connection:
                buffer, count = bytearray(MIB), 0
                while got := connection.recv_into(buffer):
                    count += got
                connection.sendall(b"!")
            return str(count)

        said, count = in_parallel(lambda end: end(), [send, receive])
    sent, seconds = said.split()
    if count != sent:
        raise BenchError(f"only {count} of {sent} bytes arrived")
    for work in ("sequential write", "sequential read"):  # the link is the same both ways
        yield Point(part, work, link.name, size), _speed(int(sent), float(seconds))


def sys_read(session: Session, system: System, client: str, part: str, size: int) -> Measured:
    """Read a cold file of the plain export with cat, or with libnfs's nfs-cat."""
    assert system.stored
    file = system.stored / new_name()
    with file.open("wb") as output:
        output.writelines([os.urandom(MIB)] * (size // MIB))
    system.drop_server_cache()
    path = file.relative_to(session.rig.server)
    with system.mounted(session.near) as mount:
        url = f"nfs://{session.near.host}/{path}?version=4"
        command = ("nfs-cat", url) if client == LIBNFS else ("cat", str(mount.path / file.name))
        began = time.perf_counter()
        run(*command, discard=True)
        seconds = time.perf_counter() - began
    file.unlink()
    yield Point(part, "cat", NEAR, size), _speed(size, seconds)


def gss_wrap(session: Session, part: str) -> Measured:
    """Time one core, with a real context from the private realm."""
    output = run(sys.executable, "-BPm", "bench.gss_speed", session.rig.server, KDC)
    for work, seconds in zip(("wrap", "unwrap"), output.split(), strict=True):
        yield Point(part, work, NEAR, MIB), _speed(MIB, float(seconds))
