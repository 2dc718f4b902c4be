"""The daemon's life: mount, status and unmount."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.account import fuse_mounts
from support.commands import refusal, rtnfs, run
from support.server import kill_and_wait
from support.waiting import has_ended, wait_until


def status_of(path, **options):
    return json.loads(rtnfs("status", path, "--json", **options).stdout)


@pytest.fixture
def mount_detached(server, scratch):
    """mount_detached(name, *options) mounts /plain in the background, and gives the path."""

    def make(name="mnt", *options):
        (scratch / name).mkdir(parents=True, exist_ok=True)
        plain = ["-o", f"plain,sec=sys,port={server.port}"]
        rtnfs("mount", f"{server.host}:/plain", name, *plain, *options, cwd=scratch)
        return scratch / name

    return make


def test_the_daemon_lets_go_of_everything(volume, scratch, server):
    point = scratch / "mnt"
    point.mkdir()
    reader, writer = os.pipe()
    with volume.passfile.open() as passfile, open(reader) as inherited:
        source = ["--passfile", f"/dev/fd/{passfile.fileno()}"]
        arguments = [volume.share, "mnt", *volume.access()[:2], *source]
        result = rtnfs("mount", *arguments, cwd=scratch, pass_fds=[writer, passfile.fileno()])
        os.close(writer)
        assert (result.stdout, result.stderr, inherited.read()) == ("", "", "")
    (point / "file").write_text("kept")

    status = status_of(point, env={"XDG_STATE_HOME": "/nowhere", "HOME": "/nowhere"})
    pid = status["pid"]
    assert os.getsid(pid) == pid
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    assert re.search(r"Max core file size +0 +0", Path(f"/proc/{pid}/limits").read_text())
    assert re.search(r"VmLck:\s+1024 kB", Path(f"/proc/{pid}/status").read_text())
    assert Path(status["log"]).is_relative_to(os.environ["XDG_STATE_HOME"])
    assert f"mounted {volume.share} at {point}" in Path(status["log"]).read_text()
    assert status["volume_id"] in volume.output
    assert status["principal"] == server.users["alice"].principal
    assert status["ticket_expiry"] > time.time()
    assert (status["share"], status["security"]) == (volume.share, "krb5rt")
    assert (status["connected"], status["last_error"]) == (True, None)
    assert re.search(rf"(?m)^Process +{pid}$", rtnfs("status", point).stdout)

    rtnfs("unmount", point)
    assert has_ended(pid)
    assert os.listdir(point) == []


def test_the_counters_follow_the_traffic(mounted):
    before = mounted.status()
    with open(mounted / "file", "wb") as file:
        file.write(bytes(range(256)) * 4096)
        assert mounted.status()["open_files"] == 1
        os.fsync(file.fileno())
    after = mounted.status()
    assert after["calls"] > before["calls"]
    assert after["bytes_received"] > before["bytes_received"]
    assert after["bytes_sent"] - before["bytes_sent"] > 1 << 20
    assert after["unwritten_bytes"] == 0


def test_a_full_log_is_set_aside(mount_detached):
    log = Path(status_of(point := mount_detached())["log"])
    rtnfs("unmount", point)
    log.write_bytes(bytes(1 << 20))
    rtnfs("unmount", mount_detached())
    assert log.stat().st_size < 4096
    assert Path(f"{log}.1").stat().st_size == 1 << 20


def test_options_reach_the_kernel(mount_detached):
    flags = os.ST_RDONLY | os.ST_NODEV | os.ST_NOSUID | os.ST_NOEXEC
    for options, expected in [
        (["-o", "ro,noexec", "-o", "rw,exec"], os.ST_NODEV | os.ST_NOSUID),
        (["-oro,dev,hard", "-o", "suid,noexec,actimeo=0.5,cache=1g"], os.ST_RDONLY | os.ST_NOEXEC),
    ]:
        point = mount_detached("mnt", *options)
        assert os.statvfs(point).f_flag & flags == expected
        rtnfs("unmount", point)


def test_any_path_finds_a_mount_whose_daemon_is_stopped(mount_detached, scratch):
    name = os.fsdecode(b'a b\\040,\n"\xff')
    point = mount_detached(f"real/{name}", "-o", "actimeo=0")
    (scratch / "parent").symlink_to("real")
    (scratch / "link").symlink_to(point)
    for path in [f"parent/{name}//", f"./real/../real/{name}/.", "link", f"{point}/below/.."]:
        status = status_of(path, cwd=scratch)
        assert status["mount_point"] == f'{scratch}/real/a b\\040,\\x0a"\\xff'

    os.kill(status["pid"], signal.SIGSTOP)
    result = rtnfs("unmount", "link/", "--force", cwd=scratch)
    assert "does not answer" in result.stderr
    assert has_ended(status["pid"])
    assert point not in fuse_mounts()


def test_a_busy_mount_needs_force(mount_detached, server, scratch):
    point = mount_detached()
    file = os.open(point / scratch.name, os.O_WRONLY | os.O_CREAT)
    os.write(file, b"still buffered")
    assert f"'{point}' is busy" in refusal("unmount", point)
    assert (server.plain / scratch.name).read_bytes() == b"still buffered"
    pid = status_of(point)["pid"]
    assert rtnfs("unmount", point, "--force").stderr == ""
    assert has_ended(pid)
    assert point not in fuse_mounts()
    with pytest.raises(OSError, match="not connected"):
        os.close(file)


def test_a_dead_daemon_is_cleaned_up_after(mount_detached):
    point = mount_detached()
    kill_and_wait(status_of(point)["pid"])
    assert "has died" in refusal("status", point)
    assert "no daemon" in rtnfs("unmount", point).stderr
    rtnfs("unmount", mount_detached())


def test_a_second_path_keeps_the_daemon(mount_detached, new_folder):
    point, twin = mount_detached(), new_folder("twin")
    run("mount", "--bind", point, twin)
    rtnfs("unmount", point)
    pid = status_of(twin)["pid"]
    rtnfs("unmount", twin)
    assert has_ended(pid)


def test_a_signal_unmounts(mount_plain):
    mount = mount_plain()
    os.listdir(mount)
    os.kill(mount.pid, signal.SIGTERM)
    mount.await_exit()
    assert mount.path not in fuse_mounts()


def test_a_signal_ends_a_daemon_that_is_waiting(mount_plain, make_proxy, server, cleanup):
    proxy = make_proxy(server)
    mount = mount_plain(via=proxy)
    os.listdir(mount)
    proxy.refusing = True
    proxy.cut()
    waiter = subprocess.Popen(["mkdir", mount / "never"], stderr=subprocess.DEVNULL)
    cleanup.callback(waiter.kill)
    wait_until(lambda: "request_wait_answer" in Path(f"/proc/{waiter.pid}/wchan").read_text())
    os.kill(mount.pid, signal.SIGTERM)
    mount.await_exit()
    assert waiter.wait(30) == 1


def test_with_the_server_away(mount_plain, make_proxy, server, scratch, cleanup):
    proxy = make_proxy(server)
    mount = mount_plain(via=proxy, options="actimeo=600")
    # In another process: a descriptor of ours would be flushed by every command that we start.
    writer = subprocess.Popen(
        ["dd", f"of={mount / scratch.name}", "bs=4096", "status=none"], stdin=subprocess.PIPE
    )
    cleanup.callback(writer.kill)
    wait_until(lambda: "pipe_read" in Path(f"/proc/{writer.pid}/wchan").read_text())
    proxy.refusing = True
    proxy.cut()
    writer.stdin.write(b"12345")
    writer.stdin.flush()
    wait_until(lambda: mount.status()["unwritten_bytes"])

    assert "5 bytes unwritten" in refusal("unmount", mount.path, code=5)
    status = mount.status()
    assert not status["connected"]
    assert status["last_error"]

    proxy.refusing = False
    writer.stdin.close()
    assert writer.wait(30) == 0
    assert mount.status()["reconnects"] > 0
    assert (server.plain / scratch.name).read_bytes() == b"12345"


def test_an_ordinary_user_mounts_and_others_are_kept_out(mount_plain, make_account):
    account = make_account()
    mount = mount_plain(account=account)
    assert mount.status()["pid"] == mount.pid
    assert str(mount.pid) in account.run(account.rtnfs, "status", mount.path, root=True).stdout
    stranger = ["setpriv", f"--reuid={account.uid + 1}", account.rtnfs]
    for command in ("status", "unmount"):
        result = account.run(*stranger, command, mount.path, root=True, code=7)
        assert f"mounted by user {account.uid}" in result.stderr
    inside = ["env", f"--chdir={mount.path}", account.rtnfs, "unmount", "."]
    assert "is busy" in account.run(*inside, code=1).stderr
    mount.unmount()
