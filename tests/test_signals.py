"""A program that waits for an absent server can be interrupted, and the mount carries on."""

import fcntl
import os
import signal
import subprocess
import sys

import pytest

from support.trees import error_of
from support.waiting import wait_until

# Opens its file, says so, and goes on when told to. A caught SIGUSR1 prints a line.
PROGRAM = """
import os, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: print("caught", flush=True))
os.chdir(sys.argv[1])
fd = os.open("file", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
print("ready", flush=True)
input()
exec(sys.argv[2])
"""


@pytest.fixture
def outage(server, volume, mount, make_proxy, cleanup):
    """outage(code) runs the code once the server is out of reach, and waits until it is stuck."""
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy, options="actimeo=60")

    def start(code):
        command = [sys.executable, "-c", PROGRAM, mounted, code]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cleanup.enter_context(child)
        cleanup.callback(child.kill)
        cleanup.callback(start.end)
        assert child.stdout.readline() == "ready\n"
        proxy.refusing = True
        proxy.cut()
        child.stdin.write("\n")
        child.stdin.flush()
        wait_until(lambda: waits_for_fuse(child))
        return child

    start.end = lambda: setattr(proxy, "refusing", False)
    start.mount = mounted
    return start


def waits_for_fuse(child):
    """Whether it sleeps in one request for as long as two looks take."""

    def look():
        with open(f"/proc/{child.pid}/wchan") as wchan, open(f"/proc/{child.pid}/io") as io:
            return "request_wait_answer" in wchan.read() and io.read()

    first = look()
    subprocess.run(["true"], check=True)
    return first and first == look()


@pytest.mark.tsan
@pytest.mark.parametrize(
    "code",
    [
        "os.write(fd, b'x'); os.fsync(fd)",
        "os.write(fd, b'x'); os.close(fd)",
        "while True: os.write(fd, bytes(2**20))",
        "os.write(fd, b'x'); os.listdir()",
        "os.unlink('file')",
    ],
)
def test_a_fatal_signal_ends_a_program_that_waits(outage, code):
    child = outage(code)
    child.terminate()
    assert child.wait(10) == -signal.SIGTERM
    outage.end()
    (outage.mount / "later").write_text("fine")
    outage.mount.remount()
    assert (outage.mount / "later").read_text() == "fine"


def test_an_interrupted_append_that_is_tried_again_lands_once(outage):
    child = outage("for i in range(80): os.write(fd, bytes([i]) * 2**19)\nos.close(fd)")
    wait_until(lambda: outage.mount.status()["unwritten_bytes"] >= 15 * 2**20)
    child.send_signal(signal.SIGUSR1)
    assert child.stdout.readline() == "caught\n"
    outage.end()
    assert child.wait(60) == 0
    assert (outage.mount / "file").read_bytes() == b"".join(bytes([i]) * 2**19 for i in range(80))


def test_a_lock_lost_with_the_lease_gives_eio_on_its_descriptor(
    private_server, make_volume, mount, make_proxy
):
    volume = make_volume(server=private_server)
    proxy = make_proxy(private_server)
    away, present = mount(volume, via=proxy), mount(volume)
    with open(away / "file", "w+b", buffering=0) as loser:
        fcntl.lockf(loser, fcntl.LOCK_EX)
        proxy.refusing = True
        proxy.cut()
        wait_until((present / "file").exists)
        with open(present / "file", "r+b", buffering=0) as winner:
            fcntl.lockf(winner, fcntl.LOCK_EX)
            winner.write(b"the winner's")
            proxy.refusing = False
            os.listdir(away)
            assert error_of(loser.write, b"the loser's") == "EIO"
            assert error_of(os.fsync, loser.fileno()) == "EIO"
        assert error_of(loser.close) == "EIO"
    assert (away / "file").read_bytes() == b"the winner's"
