"""A program that waits for an absent server can be interrupted, and the mount carries on."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
print("going", flush=True)
exec(sys.argv[3])
"""


@pytest.fixture
def outage(server, volume, mount, make_proxy, cleanup):
    """outage(code, first="") runs both without the server, and waits until `code` is stuck."""
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy, options="actimeo=60")

    def start(code, first=""):
        command = [sys.executable, "-c", PROGRAM, mounted, first, code]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cleanup.enter_context(child)
        cleanup.callback(child.kill)
        cleanup.callback(start.end)
        assert child.stdout.readline() == "ready\n"
        proxy.refusing = True
        proxy.cut()
        child.stdin.write("\n")
        child.stdin.flush()
        assert child.stdout.readline() == "going\n"
        wait_until(lambda: waits_for_fuse(child))
        return child

    start.end = lambda: setattr(proxy, "refusing", False)
    start.mount = mounted
    return start


def waits_for_fuse(child):
    """Whether it stays asleep in one request, which no answer from the daemon's cache takes."""
    looks = []
    for _ in range(2):
        status = Path(f"/proc/{child.pid}/status").read_text()
        looks.append(status[status.index("voluntary_ctxt_switches") :])
        time.sleep(0.05)
    asleep_in = Path(f"/proc/{child.pid}/wchan").read_text()
    return looks[0] == looks[1] and asleep_in == "request_wait_answer"


@pytest.mark.tsan
@pytest.mark.parametrize(
    "code",
    [
        "os.write(fd, b'x'); os.fsync(fd)",
        "os.write(fd, b'x'); os.close(fd)",
        "while True: os.write(fd, bytes(2**20))",
        "os.write(fd, b'x'); os.mkdir('folder')",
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
    assert outage.mount.status()["unwritten_bytes"] >= 2**19
    child.send_signal(signal.SIGUSR1)
    assert child.stdout.readline() == "caught\n"
    outage.end()
    assert child.wait(60) == 0
    assert (outage.mount / "file").read_bytes() == b"".join(bytes([i]) * 2**19 for i in range(80))


def test_a_write_that_is_sent_in_pieces_can_be_interrupted(outage):
    child = outage(
        "with open(fd, 'wb') as file: file.writelines(bytes([i]) * 2**20 for i in range(40))",
        first="import fcntl; fcntl.fcntl(fd, fcntl.F_SETFL, 0)",
    )
    child.send_signal(signal.SIGUSR1)
    assert child.stdout.readline() == "caught\n"
    outage.end()
    assert child.wait(60) == 0
    assert (outage.mount / "file").read_bytes() == b"".join(bytes([i]) * 2**20 for i in range(40))


def test_a_killed_open_leaves_no_old_pages(outage, volume, mount):
    (outage.mount / "cached").write_text("old")
    assert (outage.mount / "cached").read_text() == "old"
    with open(mount(volume) / "cached", "r+") as file:
        file.write("new")
    child = outage("os.open('cached', os.O_RDONLY)")
    child.kill()
    child.wait(10)
    outage.end()
    wait_until(lambda: outage.mount.status()["connected"])
    wait_until(lambda: outage.mount.status()["open_files"] == 0)
    assert (outage.mount / "cached").read_text() == "new"


@pytest.mark.parametrize("buffered", ["os.write(fd, b'first')", "pass"])
def test_a_killed_truncate_does_not_land_over_a_later_write(outage, buffered):
    with open(outage.mount / "file", "wb", buffering=0) as survivor:
        child = outage("os.ftruncate(fd, 0)", first=buffered)
        child.kill()
        child.wait(10)
        with ThreadPoolExecutor(1) as pool:
            written = pool.submit(survivor.write, b"second")
            outage.end()
            assert written.result() == 6
    outage.mount.remount()
    assert (outage.mount / "file").read_bytes() == b"second"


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
            assert error_of(loser.truncate, 0) == "EIO"
            assert error_of(os.posix_fallocate, loser.fileno(), 0, 99) == "EIO"
            assert error_of(os.fsync, loser.fileno()) == "EIO"
        assert error_of(loser.close) == "EIO"
    assert (away / "file").read_bytes() == b"the winner's"
