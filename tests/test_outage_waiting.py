"""What programs, status and unmount do while the server is away."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid

import pytest

from support.metrics import of_mount
from support.trees import error_of
from support.waiting import wait_until
from support.workloads import is_locked

# So that a buffered write never has to ask the server for attributes first.
CACHED = "actimeo=600"
# Two seconds, which the calls that must succeed have to stay well within.
SOFT = f"soft,timeo=20,{CACHED}"


def pytest_generate_tests(metafunc):
    """It takes many seconds to be sure that a server is silent."""
    if "silently" in metafunc.fixturenames:
        metafunc.parametrize("silently", [False, True] if metafunc.config.option.long else [False])


@pytest.fixture
def proxy(server, make_proxy):
    return make_proxy(server)


def go_away(proxy, silently=False):
    if silently:
        proxy.pause()
    else:
        proxy.refusing = True
        proxy.cut()


def come_back(proxy):
    proxy.refusing = False
    proxy.resume()


@pytest.fixture
def strand(proxy, cleanup):
    """strand(mount, silently) gives a program that waits to sync 1,000 bytes to "file"."""
    program = """
import os, sys
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
os.write(fd, b"a")
os.fsync(fd)
print(flush=True)
input()
os.pwrite(fd, b"w" * 1000, 0)
os.fsync(fd)
"""

    def make(mounted, silently):
        command = [sys.executable, "-c", program, mounted / "file"]
        writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(writer.kill)
        writer.stdout.readline()
        go_away(proxy, silently)
        writer.stdin.write(b"\n")
        writer.stdin.close()
        wait_until(lambda: mounted.status()["unwritten_bytes"] == 1000)
        return writer

    return make


def test_hard_waits_and_unmount_refuses_to_lose_data(volume, mount, proxy, strand, silently):
    mounted = mount(volume, options=f"timeo=10,{CACHED}", via=proxy)
    writer = strand(mounted, silently)
    began = time.monotonic()
    refusal = mounted.rtnfs("unmount", mounted, code=5).stderr
    assert re.search("1000 bytes unwritten.*--force", refusal)
    wait_until(lambda: not mounted.status()["connected"], 30 - (time.monotonic() - began))
    print(f"the loss was noticed within {time.monotonic() - began:.1f} s")
    status = mounted.status()
    assert status["ticket_expiry"] > time.time()
    assert "check" in status["last_error"]
    assert writer.poll() is None

    come_back(proxy)
    assert writer.wait(30) == 0
    mounted.remount()
    assert (mounted / "file").read_bytes() == b"w" * 1000


def test_force_says_what_it_gives_up(volume, mount, proxy, strand, silently):
    mounted = mount(volume, options=CACHED, via=proxy)
    writer = strand(mounted, silently)
    assert "1000 bytes unwritten" in mounted.rtnfs("unmount", mounted, "--force").stderr
    assert writer.wait(20) != 0
    assert not os.path.ismount(mounted)
    mounted.kill()


def test_a_signal_ends_the_daemon_without_the_server(volume, mount, proxy, strand, silently):
    mounted = mount(volume, options=CACHED, via=proxy)
    writer = strand(mounted, silently)
    began = time.monotonic()
    os.kill(mounted.pid, signal.SIGTERM)
    mounted.await_exit(5)
    print(f"the daemon left after {time.monotonic() - began:.1f} s")
    assert writer.wait(20) != 0
    assert "kept in this machine's spool" in mounted.log()
    come_back(proxy)
    mounted.kill()
    mounted.start()
    assert (mounted / "file").read_bytes() == b"w" * 1000


@pytest.mark.parametrize("is_away", [False, True])
def test_a_signal_saves_mapped_pages_or_the_daemon_fails(volume, mount, proxy, cleanup, is_away):
    program = """
import mmap, os, sys
view = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
view[:3] = b"new"
print(flush=True)
input()
"""
    mounted = mount(volume, options=CACHED, via=proxy)
    (mounted / "file").write_text("old data")
    command = [sys.executable, "-c", program, mounted / "file"]
    mapper = cleanup.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    cleanup.callback(mapper.kill)
    mapper.stdout.readline()
    if is_away:
        go_away(proxy)
        wait_until(lambda: not mounted.status()["connected"])
    os.kill(mounted.pid, signal.SIGTERM)
    mounted.await_exit(5 if is_away else 0)
    assert (mount(volume) / "file").read_text() == ("old data" if is_away else "new data")


def test_soft_fails_and_then_works_again(volume, mount, proxy):
    mounted = mount(volume, options=SOFT, via=proxy)
    with open(mounted / "file", "wb", buffering=0) as file:
        file.write(b"old")
        os.fsync(file.fileno())
        go_away(proxy)
        os.pwrite(file.fileno(), b"new", 0)
        assert error_of(os.fsync, file.fileno()) == "ETIMEDOUT"
        assert of_mount(mounted)("mount_writeback_errors_total") == 1
        come_back(proxy)
        wait_until(lambda: error_of(os.chmod, mounted, 0o755) is None)
        file.write(b" and more")
    assert (mounted / "file").read_bytes() == b"old and more"


def test_a_call_that_was_given_up_never_overtakes_a_later_one(volume, mount, proxy, server):
    mounted = mount(volume, options=SOFT, via=proxy)
    (mounted / "a").mkdir()
    held = []
    proxy.on_sent = lambda data: data if proxy.connections[1:] else held.append(data) or b""
    assert error_of(os.chmod, mounted / "a", 0o700) == "ETIMEDOUT"
    assert "did not answer in time" in mounted.log()  # though its other connection does
    wait_until(lambda: error_of(os.mkdir, mounted / "b") in (None, "EEXIST"))

    with socket.create_connection((server.host, server.port), timeout=20) as late:
        late.sendall(b"".join(held))
        assert late.recv(4)
    assert mount(volume).path.joinpath("a").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("given_up", [fcntl.LOCK_EX, fcntl.LOCK_UN], ids=["lock", "unlock"])
def test_a_lock_call_that_was_given_up_leaves_no_lock(mount_plain, proxy, given_up):
    name = f"lock{uuid.uuid4().hex}"
    here, there = mount_plain(options=SOFT, via=proxy), mount_plain()
    with open(here / name, "wb") as file:
        if given_up == fcntl.LOCK_UN:
            fcntl.lockf(file, fcntl.LOCK_EX)
            go_away(proxy)
        else:
            proxy.refusing = True
            proxy.on_received = lambda _: b""
        error = error_of(fcntl.lockf, file, given_up)
        assert error == ("ETIMEDOUT" if given_up == fcntl.LOCK_EX else None)
        assert is_locked(there / name)
        proxy.on_received = None
        come_back(proxy)
        wait_until(lambda: not is_locked(there / name))
