"""The fixtures themselves: a check that cannot fail would hide every other fault."""

import os
import socket

import pytest

from support.commands import CHECKOUT, run
from support.server import kill_and_wait

HANGS_IN_A_MOUNT = """
import ctypes, os, pytest

@pytest.mark.time_limit(0.3)
def test_hangs(scratch):
    fd = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={fd},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"silent", bytes(scratch), b"fuse", 0, options) == 0
    os.listdir(scratch)
"""


def test_time_limit_frees_a_hung_mount(scratch):
    (scratch / "test_inner.py").write_text(HANGS_IN_A_MOUNT)
    command = ["/usr/bin/python3", "-m", "pytest", "-p", "conftest", "test_inner.py"]
    result = run(*command, cwd=scratch, env={"PYTHONPATH": CHECKOUT / "tests"}, code=1)
    assert "timed out after 0.3 s" in result.stdout


def test_dead_daemon_is_noticed(private_server):
    kill_and_wait(private_server.pids()["nfs"])
    with pytest.raises(AssertionError, match="died"):
        private_server.check()


def test_sanitizer_report_is_noticed(private_server):
    with (private_server.dir / "log" / "nfs.log").open("a") as log:
        log.write("x.c:1:2: runtime error: signed integer overflow\n")
    with pytest.raises(AssertionError, match="sanitizer report"):
        private_server.check()


def test_account_is_an_ordinary_user_with_fuse(make_account):
    account = make_account()
    assert account.call(os.getuid) == account.uid
    assert account.call(os.access, "/dev/fuse", os.R_OK | os.W_OK)
    assert account.run("id", "-un").stdout.strip() == account.name
    assert account.run(account.rtnfs, "--version").stdout.startswith("rtnfs ")
    with pytest.raises(PermissionError):
        account.call(open, "/etc/shadow")


def test_proxy_records_and_cuts(server, make_proxy):
    proxy = make_proxy(server)
    null_call = bytes.fromhex("80000028 0000abcd 00000000 00000002 000186a3 00000004") + bytes(20)
    with socket.create_connection((server.host, proxy.port), timeout=20) as client:
        client.sendall(null_call)
        reply = client.recv(28, socket.MSG_WAITALL)
        assert reply[4:8] == null_call[4:8]
        assert (proxy.sent, proxy.received) == (null_call, reply)
        proxy.cut()
        assert client.recv(1) == b""


def test_ordinary_user_mounts_through_a_proxy(server, volume, mount, make_account, make_proxy):
    account, proxy = make_account(), make_proxy(server)
    mounted = mount(volume, account=account, via=proxy)
    account.call((mounted / "note").write_text, "hello")
    mounted.kill()
    mounted.remount(forget=True)
    assert account.call((mounted / "note").read_text) == "hello"
    assert not (mounted / "note").exists()
    assert proxy.sent


def test_dead_mount_daemon_is_noticed(mounted):
    mounted.process.kill()
    mounted.process.wait()
    with pytest.raises(AssertionError, match="died"):
        mounted.close()
