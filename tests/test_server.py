"""Starting, stopping and watching a server."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.commands import RTNFS, copy_of_the_build, refusal, rtnfs, run
from support.server import kill_and_wait
from support.transactions import Writer
from support.waiting import wait_until

STOPPED = {"nfs": None, "kdc": None, "policy": None}


def listening(pids):
    """Give the protocol and address of every socket that these processes listen on."""
    rows = [line.split() for line in run("ss", "-Hltunp").stdout.splitlines()]
    ours = [row for row in rows if any(f"pid={pid}," in row[-1] for pid in pids.values())]
    return {(row[0], re.sub(r"\[::ffff:(.*)\]", r"\1", row[4])) for row in ours}


def plain_url(server, name=""):
    return f"nfs://{server.host}/plain{name}?version=4&nfsport={server.port}"


def create_through_nfs(server, name, code=0):
    """Write a file with libnfs, a client that is not ours."""
    source = server.home / "source"
    source.write_text("sample")
    return run("nfs-cp", source, plain_url(server, f"/{name}"), code=code)


def test_listens_only_where_asked(server):
    nfs, kdc = f"127.0.0.1:{server.port}", f"127.0.0.1:{server.kdc_port}"
    policy = f"127.0.0.1:{server.port + 2}"
    assert listening(server.pids()) == {("tcp", nfs), ("tcp", kdc), ("udp", kdc), ("tcp", policy)}


@pytest.mark.parametrize(
    ("address", "setup", "shown"),
    [
        ("127.0.0.1", "true", "127.0.0.1]"),
        ("127.0.0.1", "ip address add 127.0.0.2/8 dev lo", "127.0.0.1]"),
        ("::1", "true", "[::1]"),
        ("0.0.0.0", "true", "0.0.0.0]"),
    ],
)
@pytest.mark.local_disk
def test_address_is_obeyed_on_a_machine_with_only_loopback(make_server, address, setup, shown):
    server = make_server(options=["--listen", address])
    start = shlex.join([str(RTNFS), "server", "start", str(server.dir)])
    script = f"ip link set lo up && {setup} && {start} && ss -Hltn"
    assert f"{shown}:{server.port} " in run("unshare", "--net", "sh", "-c", script).stdout


@pytest.mark.local_disk
def test_wider_address_than_asked_is_refused(make_server, scratch):
    server = make_server()
    command = copy_of_the_build(scratch / "copy")
    (scratch / "copy/ganesha-fsal/hook/librtnfs-bind.so").write_bytes(b"")
    start = shlex.join([str(command), "server", "start", str(server.dir)])
    script = f"ip link set lo up && ip address add 127.0.0.2/8 dev lo && {start}"
    assert "every address" in run("unshare", "--net", "sh", "-c", script, code=1).stderr
    assert server.pids() == STOPPED


def test_missing_or_unloadable_fsal_fails_the_start(make_server, scratch):
    server = make_server()
    command = copy_of_the_build(scratch / "copy")
    fsal = scratch / "copy/ganesha-fsal/libfsalrtp.so"
    fsal.write_bytes(b"")
    assert "log/nfs.log" in run(command, "server", "start", server.dir, code=1).stderr
    fsal.unlink()
    assert "libfsalrtp.so is missing" in run(command, "server", "start", server.dir, code=1).stderr
    assert server.pids() == STOPPED


def test_first_start_serves_at_once_and_a_restart_waits_for_clients(make_server):
    server = make_server()
    server.start()
    create_through_nfs(server, "first")
    assert (server.plain / "first").read_text() == "sample"
    assert (server.plain / "first").stat().st_uid == 0
    server.kill()
    server.start()
    refused = create_through_nfs(server, "second", code=None)
    assert "NFS4ERR_GRACE" in refused.stdout + refused.stderr
    server.kill()
    server.configure(lease=2)
    server.start()
    wait_until(lambda: create_through_nfs(server, "second", code=None).returncode == 0)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.local_disk
def test_large_writes_pass_the_page_cache_unless_it_is_wanted(make_server, server, cached):
    if cached:
        server = make_server(options=())
        server.configure(page_cache="yes")
        server.add_user("alice")
        server.start()
    with Writer(server) as alice:
        file = alice.make_file(alice.make_volume(), "a" * 200)
    resident = int(run("fincore", "--noheadings", "--output=PAGES", file.path).stdout)
    assert (resident > 0) == cached


def test_plain_is_exported_only_on_request(make_server):
    server = make_server(options=[])
    server.start()
    assert run("nfs-ls", plain_url(server), code=None).returncode != 0
    server.configure(plain="yes")
    assert "stop the server" in refusal("server", "start", server.dir)
    server.restart()
    run("nfs-ls", plain_url(server))
    assert server.plain.stat().st_mode & 0o7777 == 0o1777


@pytest.mark.tsan
@pytest.mark.parametrize(
    ("dead", "other"),
    [pytest.param("nfs", "kdc", marks=pytest.mark.local_disk), ("kdc", "nfs"), ("policy", "nfs")],
)
def test_start_restarts_only_what_has_died(private_server, dead, other):
    before = private_server.pids()
    private_server.start()
    assert private_server.pids() == before
    private_server.kill(dead)
    assert private_server.pids() == before | {dead: None}
    assert f"{dead}: stopped" in rtnfs("server", "status", private_server.dir, code=5).stdout
    private_server.start()
    assert private_server.pids()[other] == before[other]
    assert rtnfs("server", "status", private_server.dir).stdout.count("running") == len(before)


def test_concurrent_starts_make_one_server(make_server):
    server = make_server()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: rtnfs("server", "start", server.dir), range(4)))
    assert None not in server.pids().values()
    assert server.log().count("Starting: Ganesha") == 1


def test_start_returns_only_once_ganesha_is_wholly_up(make_server):
    server = make_server()
    server.start()
    assert "General fridge was started" in server.log()  # the last of its threads


def test_start_lets_go_of_the_callers_descriptors(make_server):
    server = make_server()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    rtnfs("server", "start", server.dir, pass_fds=[writer])
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_stale_pids_never_reach_a_stranger(private_server, cleanup):
    stranger = cleanup.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    for daemon in ("kdc", "policy", "nfs"):
        private_server.kill(daemon)
    for name in ("ganesha.pid", "nfs.lock", "kdc.lock"):
        (private_server.dir / "run" / name).write_text(f"{stranger.pid}\n")
    assert private_server.pids() == STOPPED
    private_server.restart()
    assert stranger.poll() is None


@pytest.mark.parametrize(
    ("offset", "kind"), [(0, socket.SOCK_STREAM), (1, socket.SOCK_STREAM), (1, socket.SOCK_DGRAM)]
)
def test_port_in_use(make_server, offset, kind):
    server = make_server()
    with socket.socket(type=kind) as squatter:
        squatter.bind((server.host, server.port + offset))
        line = refusal("server", "start", server.dir)
    assert f"port {server.port + offset} on 127.0.0.1 is in use" in line
    assert "server.conf" in line
    assert server.pids() == STOPPED


def test_folder_may_move_and_have_any_name(private_server):
    private_server.stop()
    private_server.dir = private_server.dir.rename(private_server.home / "a \"b' \\n;#$%s:é}")
    private_server.start()
    create_through_nfs(private_server, "moved")
    assert (private_server.plain / "moved").read_text() == "sample"


@pytest.mark.local_disk
def test_nothing_is_written_outside_the_folder(scratch, make_server):
    server = make_server()
    shutil.rmtree(server.dir)
    trace = scratch / "trace"
    steps = [
        ["init", server.dir, "--plain", "--port", server.port],
        ["add-user", server.dir, "alice", "--profile", server.dir / "profile"],
        ["start", server.dir],
        ["stop", server.dir],
    ]
    script = " && ".join(shlex.join(map(str, [RTNFS, "server", *step])) for step in steps)
    command = ["strace", "--seccomp-bpf", "-fo", trace, "-e", "%file,connect", "sh", "-c", script]
    run(*command, env={"ASAN_OPTIONS": "detect_leaks=0"})  # the leak check needs ptrace itself
    calls = trace.read_text()
    changes = r"(?m)^\d+ +(?:(?:mkdir|rename|unlink|mknod|chmod).*|open.*O_(?:CREAT|WRONLY|RDWR).*)"
    paths = {p for call in re.findall(changes, calls) for p in re.findall(r'"(/[^"]*)"', call)}
    outside = {p for p in map(Path, paths) if not p.is_relative_to(server.dir)}
    assert server.dir / "profile" in map(Path, paths)
    outside -= {*server.dir.parents, scratch.parent / "reports"}
    # Ganesha tries a lock on a file of this name, and removes it at once.
    assert [p for p in outside if p.exists() or not p.match("/tmp/ganesha.nfsd.locktest*")] == []
    assert not re.search(r"/etc/krb5|/etc/mtab|rpcbind|system_bus|htons\((53|88|111)\)", calls)


@pytest.fixture
def foreground(make_server, cleanup):
    """A server under `rtnfs server run`, and that process."""
    server = make_server()
    command = [RTNFS, "server", "run", server.dir]
    process = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    cleanup.callback(process.kill)
    assert "serving" in process.stderr.readline()
    return server, process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_run_stops_on_a_signal(foreground, number):
    server, process = foreground
    server.add_user("dave")
    assert "already running" in refusal("server", "run", server.dir)
    process.send_signal(number)
    assert process.wait() == 0
    assert server.pids() == STOPPED


def test_run_ends_well_on_stop(foreground):
    server, process = foreground
    server.stop()
    assert process.wait() == 0


def test_run_fails_when_a_daemon_dies(foreground):
    server, process = foreground
    kill_and_wait(server.pids()["nfs"])
    assert process.wait() == 1
    assert "nfs daemon died" in process.stderr.read()
    assert server.pids() == STOPPED


def test_run_revives_the_policy_service(foreground):
    server, process = foreground
    before = server.pids()
    kill_and_wait(before["policy"])
    wait_until(lambda: server.pids()["policy"] not in (None, before["policy"]))
    assert server.pids()["nfs"] == before["nfs"]
    process.terminate()
    assert process.wait() == 0
    assert server.pids() == STOPPED


def test_daemons_do_not_outlive_a_killed_run(foreground):
    server, process = foreground
    process.kill()
    wait_until(lambda: server.pids() == STOPPED)
