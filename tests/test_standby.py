"""Servers on Ceph: the lease, taking over, and sharing a cluster. See docs/reference/ceph.md."""

import fcntl
import json
import os
import random
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest

from support.acl import BLOCK, Person, pattern
from support.ceph import PrivateFileSystem, cut_off
from support.commands import RTNFS, refusal, rtnfs
from support.snapshots import take
from support.trees import error_of, random_tree, snapshot
from support.waiting import wait_until

on_ceph = pytest.mark.ceph
SILENCE_S, TAKE_OVER_S = 30, 60


@pytest.fixture
def standby(make_server, private_server):
    return make_server(standby_of=private_server)


@pytest.fixture
def serve_confined(make_server, server, scratch):
    """serve_confined(file_system) gives a running server, whose Ceph user is as in the guide."""

    def serve(file_system=server.file_system):
        serving = make_server(options=(), file_system=file_system.confined(scratch))
        serving.configure(lease=4)
        serving.add_user("alice")
        serving.start()
        await_heartbeats(serving)
        return serving

    return serve


@pytest.fixture
def run_server(cleanup):
    """run_server(server) starts `server run`, and gives it and a way to hear its next status."""

    def start(server):
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind("")
        listener.settimeout(420)
        address = "@" + listener.getsockname()[1:].decode()
        process = subprocess.Popen(
            [RTNFS, "server", "run", server.dir], env=os.environ | {"NOTIFY_SOCKET": address}
        )
        cleanup.callback(process.wait, 100)
        cleanup.callback(process.terminate)
        return process, lambda: listener.recv(200).decode().removeprefix("READY=1\nSTATUS=")

    return start


def status_of(server):
    return json.loads(rtnfs("server", "status", server.dir, "--json").stdout)


def fuse_pid(server):
    with (server.dir / "run/ceph.lock").open("r+b") as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, bytes([fcntl.F_WRLCK]).ljust(32, b"\0"))
    return int.from_bytes(answer[24:28], "little")


def heartbeat_of(server):
    """Give the offset of the keeper's lock, or None."""
    with (server.store / "lease").open("rb") as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, bytes([fcntl.F_WRLCK]).ljust(32, b"\0"))
    return None if answer[0] == fcntl.F_UNLCK else answer[8:16]


def await_heartbeats(server):
    """Return once the keeper has been seen to move its lock twice."""
    places = set()

    def look():
        places.add(heartbeat_of(server))
        return len(places - {None}) > 2

    wait_until(look, what="heartbeats")


def signaller(server, cleanup):
    """Give a function that sends a signal to all that the server's machine runs for it."""
    pidfds = [os.pidfd_open(pid) for pid in (*server.pids().values(), fuse_pid(server))]

    def send(number):
        for pidfd in pidfds:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, number)

    for pidfd in pidfds:
        cleanup.callback(os.close, pidfd)
    cleanup.callback(send, signal.SIGCONT)
    server.expect_to_end()
    return send


def is_gone(server):
    return not any(server.pids().values()) and not fuse_pid(server)


def write_synced(path, data):
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file)


@on_ceph
@pytest.mark.time_limit(400)
def test_a_copy_finishes_on_the_standby(private_server, standby, make_volume, mount):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    contents = [random.Random(n).randbytes(3 << 20 if n % 4 == 0 else 9000) for n in range(60)]
    copied, may_end = [], threading.Event()

    def copy():
        while not (may_end.is_set() and len(copied) >= len(contents)):
            number = len(copied)
            (mounted / f"{number}.part").write_bytes(contents[number % len(contents)])
            (mounted / f"{number}.part").rename(mounted / str(number))
            copied.append(number)

    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(copy)
        try:
            for serving, waiting in ((private_server, standby), (standby, private_server)):
                enough = len(copied) + 6
                wait_until(lambda n=enough: len(copied) >= n or copying.done(), 100, "progress")
                serving.kill(evict=False)
                waiting.start()
        finally:
            may_end.set()
        copying.result()

    assert mounted.status()["reconnects"] >= 2
    mounted.remount()
    assert sorted(map(int, os.listdir(mounted))) == copied
    for number in copied:
        assert (mounted / str(number)).read_bytes() == contents[number % len(contents)]
    rtnfs("verify", volume.share, *volume.quick_access())
    assert is_gone(standby)


@on_ceph
def test_locks_rules_and_users_pass_to_the_standby(private_server, standby, make_volume, mount):
    # A lock is lost if its client is slower than the grace period.
    for server in (private_server, standby):
        server.configure(lease=30)
    private_server.restart()
    volume = make_volume(server=private_server)
    alice, bob = (Person(mount(volume, name), ".", "file") for name in ("alice", "bob"))
    alice.path.write_bytes(b"".join(map(pattern, range(3))))
    alice.path.chmod(0o600)
    alice.acl("set", "bob:read", blocks="1-1")
    (alice.mount / "locked").touch()
    (alice.mount / "locked").chmod(0o666)
    with (alice.mount / "locked").open("r+b") as held:
        fcntl.lockf(held, fcntl.LOCK_EX, BLOCK)
        private_server.kill(evict=False)
        standby.start()

        assert bob.rights(0, 1, 2) == "-r-"
        with (bob.mount / "locked").open("r+b") as wanted:
            found = error_of(fcntl.lockf, wanted, fcntl.LOCK_EX | fcntl.LOCK_NB, BLOCK)
        assert found in ("EAGAIN", "EACCES")
    alice.acl("grant", "bob:write", blocks="2-2")
    assert bob.rights(0, 1, 2) == "-rw"
    standby.add_user("dave")
    standby.stop()
    private_server.start()
    assert bob.rights(0, 1, 2) == "-rw"
    assert "file" in os.listdir(mount(volume, "dave"))


@on_ceph
def test_a_standby_leaves_a_healthy_server_alone(private_server, standby, make_volume, mount):
    mounted = mount(make_volume(server=private_server))
    standby.configure(listen="127.0.0.2")
    for command, *more in (["start"], ["add-user", "dave", "--profile", standby.home / "profile"]):
        line = refusal("server", command, standby.dir, *more)
        assert f"in use by {socket.gethostname()}:{private_server.dir};" in line
        assert is_gone(standby)
    assert not standby.log("nfs")
    write_synced(mounted / "file", b"still served")
    assert mounted.status()["reconnects"] == 0


@on_ceph
def test_daemons_hold_the_lease_without_their_keeper(private_server, standby):
    private_server.kill("keeper")
    private_server.kill(evict=False)
    assert "in use by" in refusal("server", "start", standby.dir)
    private_server.stop()
    standby.start()


@on_ceph
def test_a_killed_keeper_leaves_no_heartbeat_that_stands_still(private_server):
    await_heartbeats(private_server)
    private_server.kill("keeper")
    wait_until(lambda: heartbeat_of(private_server) is None)
    private_server.start()
    await_heartbeats(private_server)


@on_ceph
def test_the_heartbeat_ends_before_the_keeper_lets_go(private_server, scratch, cleanup):
    """A late beat would keep the mount busy, or lock whatever file has the lease's descriptor."""
    trace, messages = scratch / "trace", scratch / "messages"
    command = ["strace", "-fo", trace, "-p", str(private_server.pids()["keeper"])]
    command += ["--trace=fcntl,umount2", "--inject=umount2:delay_enter=2s:when=1"]
    with messages.open("wb") as file:
        tracer = subprocess.Popen(command, stderr=file)
    cleanup.callback(tracer.kill)
    wait_until(lambda: "attached" in messages.read_text() and "F_SETLK" in trace.read_text())
    private_server.kill()
    tracer.wait(60)
    assert "F_SETLK" not in trace.read_text().split("umount2(", 1)[1]
    assert is_gone(private_server)


@on_ceph
def test_run_stands_by_and_takes_over(private_server, standby, make_volume, mount, run_server):
    mounted = mount(make_volume(server=private_server))
    process, next_status = run_server(standby)
    assert next_status() == "Standing by"
    assert status_of(standby)["standby"]
    assert "standing by" in refusal("server", "status", standby.dir, code=5)
    assert "already standing by" in refusal("server", "run", standby.dir)
    standby.stop()
    assert process.wait(20) == 0
    assert is_gone(standby)

    process, next_status = run_server(standby)
    assert next_status() == "Standing by"
    private_server.kill(evict=False)
    assert next_status() == "Serving"
    assert not status_of(standby)["standby"]
    write_synced(mounted / "file", b"served again")
    mounted.unmount()
    process.terminate()
    assert process.wait(100) == 0
    assert is_gone(standby)


@on_ceph
@pytest.mark.time_limit(300)
def test_one_of_two_standbys_evicts_a_frozen_server(
    serve_confined, make_server, make_volume, mount, run_server, cleanup
):
    frozen = serve_confined()
    volume = make_volume(server=frozen)
    old = mount(volume, options="soft,timeo=20")
    write_synced(old / "before", b"acknowledged")
    standbys = [make_server(standby_of=frozen) for _ in range(2)]
    for standby in standbys:
        standby.configure(listen="127.0.0.2")
        assert run_server(standby)[1]() == "Standing by"
    mounts = list(map(fuse_pid, standbys))
    send = signaller(frozen, cleanup)
    write_synced(old / "last", b"still held by its Ganesha")

    send(signal.SIGSTOP)
    began = time.monotonic()
    (serving,) = wait_until(lambda: [each for each in standbys if each.pids().get("keeper")], 100)
    print("took over after", seconds := time.monotonic() - began)
    assert SILENCE_S - 2 < seconds < TAKE_OVER_S
    volume.share = f"127.0.0.2:/{volume.name}"
    new = mount(volume)
    assert (new / "before").read_bytes() == b"acknowledged"
    write_synced(new / "after", b"from the standby")

    send(signal.SIGCONT)
    assert error_of(write_synced, old / "after", b"from the fenced server")
    old.kill()
    wait_until(lambda: is_gone(frozen), 60, "the fenced server to end")
    assert "the lease is lost" in frozen.log("keeper")
    new.remount()
    assert (new / "after").read_bytes() == b"from the standby"
    rtnfs("verify", volume.share, *volume.quick_access())
    assert "in use by" in refusal("server", "start", frozen.dir)
    assert [status_of(each)["standby"] for each in standbys] == [
        each is not serving for each in standbys
    ]
    assert list(map(fuse_pid, standbys)) == mounts


@on_ceph
@pytest.mark.time_limit(300)
def test_a_server_that_is_cut_off_is_evicted(
    serve_confined, make_server, make_volume, mount, run_server
):
    lonely = serve_confined()
    volume = make_volume(server=lonely)
    old = mount(volume, options="soft,timeo=20")
    write_synced(old / "file", b"acknowledged")
    standby = make_server(standby_of=lonely)
    standby.configure(listen="127.0.0.2")
    _, next_status = run_server(standby)
    assert next_status() == "Standing by"
    lonely.expect_to_end()

    with cut_off([lonely.pids()["nfs"], fuse_pid(lonely)]):
        began = time.monotonic()
        assert next_status() == "Serving"
        print("took over after", seconds := time.monotonic() - began)
    assert seconds < TAKE_OVER_S
    assert error_of(write_synced, old / "file", b"from the fenced server")
    old.kill()
    wait_until(lambda: is_gone(lonely), 60, "the fenced server to end")
    volume.share = f"127.0.0.2:/{volume.name}"
    assert (mount(volume) / "file").read_bytes() == b"acknowledged"


@on_ceph
@pytest.mark.parametrize("command", ["start", "run"])
def test_a_machine_that_has_crashed_takes_over_from_itself(
    serve_confined, make_volume, mount, run_server, cleanup, command
):
    crashed = serve_confined()
    mounted = mount(make_volume(server=crashed))
    write_synced(mounted / "file", b"acknowledged")
    send = signaller(crashed, cleanup)
    send(signal.SIGSTOP)
    send(signal.SIGKILL)
    wait_until(lambda: is_gone(crashed))
    began = time.monotonic()
    if command == "start":
        assert "evicting it" in rtnfs("server", "start", crashed.dir, timeout=100).stderr
    else:
        _, next_status = run_server(crashed)
        assert [next_status(), next_status()] == ["Standing by", "Serving"]
    print("took over after", seconds := time.monotonic() - began)
    assert seconds < TAKE_OVER_S
    mounted.remount()
    assert (mounted / "file").read_bytes() == b"acknowledged"


@on_ceph
@pytest.mark.time_limit(300)
@pytest.mark.parametrize("outage", [PrivateFileSystem.stalled_data, PrivateFileSystem.frozen_mds])
def test_a_server_that_waits_for_ceph_is_not_evicted(
    serve_confined, make_server, make_volume, mount, run_server, scratch, cleanup, outage
):
    file_system = cleanup.enter_context(closing(PrivateFileSystem(scratch / "cephfs")))
    serving = serve_confined(file_system)
    mounted = mount(make_volume(server=serving))
    standby = make_server(standby_of=serving)
    standby.configure(listen="127.0.0.2")
    assert run_server(standby)[1]() == "Standing by"
    pids = serving.pids()
    with ThreadPoolExecutor(1) as pool:
        with outage(file_system):
            writing = pool.submit(write_synced, mounted / "file", b"late")
            assert not wait([writing], timeout=SILENCE_S + 10).done
        writing.result()
    assert "in use by" in refusal("server", "start", make_server(standby_of=serving).dir)
    assert serving.pids() == pids
    assert status_of(standby)["standby"]
    mounted.remount()
    assert (mounted / "file").read_bytes() == b"late"


@on_ceph
def test_servers_share_a_cluster(server, private_server, volume, make_volume, mount):
    ours, theirs = mount(make_volume(server=private_server)), mount(volume)
    private_server.kill(evict=False)
    private_server.start()
    for mounted in (ours, theirs):
        write_synced(mounted / "file", str(mounted).encode())
    assert theirs.status()["reconnects"] == 0
    assert volume.name not in os.listdir(private_server.export)


@on_ceph
@pytest.mark.time_limit(300)
def test_a_local_server_moves_onto_ceph(private_server, make_volume, mount, scratch, cleanup):
    volume = make_volume(server=private_server)
    mounted = mount(volume)
    random_tree(mounted.path, seed=9, count=30)
    expected = snapshot(mounted.path)
    past = take(mounted, "local")
    mounted.unmount()
    local, moved = scratch / "local", scratch / "moved"
    rtnfs("server", "backup", private_server.dir, local)
    private_server.stop()
    assert not (local / "export").is_symlink()

    as_admin = ["--ceph-user", "admin"]
    taken = ["--ceph", private_server.ceph_path, *as_admin]
    assert "already holds a server" in refusal("server", "restore", local, moved, *taken)
    path = private_server.file_system.new_folder() + "/made as needed"
    rtnfs("server", "restore", local, moved, "--ceph", path, *as_admin)
    cleanup.callback(rtnfs, "server", "stop", moved)
    rtnfs("server", "start", moved)
    mounted.start()
    assert snapshot(mounted.path) == snapshot(past) == expected
    (mounted / "new").touch()
    mounted.remount()
    assert snapshot(past) == expected
    mounted.unmount()
    assert os.listdir(private_server.file_system.view(path) / "export" / volume.name)


@on_ceph
def test_init_names_what_is_wrong_with_ceph(server, scratch):
    folder = scratch / "new"
    empty, used = server.file_system.new_folder(), server.file_system.new_folder()
    (server.file_system.view(used) / "photo").touch()
    for words, options, code in (
        ("--standby", [server.ceph_path], 1),
        ("is not empty", [used], 1),
        ("holds no server", [empty, "--standby"], 1),
        ("has no folder", [empty + "/absent", "--standby"], 1),
        ("cannot mount", [empty], 5),
    ):
        user = "client.nobody" if words == "cannot mount" else "admin"
        init = ["server", "init", folder, "--ceph-user", user, "--ceph"]
        assert words in refusal(*init, *options, code=code)
        assert not folder.exists()
    assert os.listdir(server.file_system.view(used)) == ["photo"]
    assert os.listdir(server.file_system.view(empty)) == []


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--ceph", "relative"], 2, "absolute path"),
        (["--ceph", "/"], 2, "below /"),
        (["--ceph", "/a#b"], 2, "without #"),
        (["--ceph", "/" + "x" * 200], 2, "up to 160 bytes"),
        (["--ceph", "/a", "--ceph-user", 'x"; y'], 2, "letters, digits"),
        (["--ceph", "/a", "--standby", "--port", "4000"], 2, "takes its settings"),
        (["--ceph", "/a", "--no-ganesha"], 2, "a Ganesha that rtnfs runs"),
        (["--ceph", "/a", "--ceph-user", "a", "--ceph-config", "/none"], 1, "cannot read /none"),
        (["--ceph", "/a", "--ceph-config", "/none"], 2, "needs --ceph-user"),
        (["--ceph", "/a", "--ceph-config", "/none", "--standby"], 2, "needs --ceph-user"),
        (["--standby"], 2, "--ceph PATH"),
        (["--ceph-fs", "name"], 2, "--ceph PATH"),
    ],
)
def test_bad_options_for_ceph_leave_nothing(scratch, options, code, words):
    assert words in refusal("server", "init", scratch / "new", *options, code=code)
    assert not (scratch / "new").exists()


@pytest.mark.local_disk
def test_a_setting_does_not_move_a_server_to_ceph(make_server):
    server = make_server()
    with (server.dir / "server.conf").open("a") as settings:
        settings.write("ceph = /elsewhere\n")
    assert "`restore`" in refusal("server", "start", server.dir)


def test_run_tells_systemd_once_it_serves(make_server, run_server):
    server = make_server()
    process, next_status = run_server(server)
    assert next_status() == "Serving"
    rtnfs("server", "status", server.dir)
    process.terminate()
    assert process.wait(60) == 0
