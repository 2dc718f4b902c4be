"""A mount outlives its server, its connection and its tickets. A volume outlives its client."""

import os
import random
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support import workloads
from support.commands import rtnfs, run
from support.rpc import read_profile, write_kerberos_files
from support.waiting import wait_until
from support.workloads import Workload, files_of, is_locked, line_of, read_tree

SEED = 5
SERVICE_KEYTAB = "kdc/nfs.keytab"


def verify(volume):
    rtnfs("verify", volume.share, *volume.quick_access(), timeout=300)


@pytest.fixture
def start(cleanup, new_folder):
    def make(program, folder, pause=0):
        workload = Workload(program, folder, new_folder("work") / "rounds", pause)
        cleanup.callback(workload.kill)
        return workload

    return make


class Office:
    """A copy, an appender and a lock holder, all at work on one mount."""

    def __init__(self, start, mounted, pause=0):
        self.copy = start(workloads.copy, mounted, pause)
        self.append = start(workloads.append, mounted, pause / 10)
        self.hold = start(workloads.hold, mounted, max(pause / 10, 0.01))
        self.await_work()

    def await_work(self):
        """The wait is shorter than the usual grace period, which must therefore end early."""
        for workload in (self.append, self.hold):
            workload.await_round()

    def check_from(self, other):
        self.copy.await_round()
        self.await_work()
        assert is_locked(other / "locked")
        for workload in (self.copy, self.append, self.hold):
            workload.stop()
        wait_until(lambda: not is_locked(other / "locked"))
        last = self.copy.rounds - 1
        assert os.listdir(other / "copy") == [str(last)]
        assert read_tree(other / f"copy/{last}") == files_of(last)
        lines = (other / "lines").read_bytes().splitlines(keepends=True)
        assert lines == [line_of(number) for number in range(10 * self.append.rounds)]
        print(f"{self.copy.rounds} copies, {len(lines)} lines, {self.hold.rounds} lock rounds")


def await_piece(proxy, direction, chance, change):
    """Let a random number of pieces pass. Those that follow on this connection are changed."""
    connections = len(proxy.connections)
    left = [chance.randrange(1, 60)]
    done = threading.Event()

    def count(data):
        left[0] -= 1
        if left[0] > 0 or len(proxy.connections) > connections:
            return data
        done.set()
        return change(data)

    setattr(proxy, f"on_{direction}", count)
    assert done.wait(20)


def kill_the_server(server, proxy, chance):
    await_piece(proxy, "sent", chance, bytes)
    connections = len(proxy.connections)
    server.kill()
    server.start()
    if chance.random() < 0.2:  # again, in the middle of the recovery
        wait_until(lambda: len(proxy.connections) > connections)
        server.kill()
        server.start()


def cut_the_connection(_, proxy, chance):
    await_piece(proxy, chance.choice(["sent", "received"]), chance, bytes)
    proxy.cut()


def drop_replies(_, proxy, chance):
    await_piece(proxy, "received", chance, lambda _: b"")
    proxy.cut()


@pytest.mark.parametrize("blow", [kill_the_server, cut_the_connection, drop_replies])
def test_programs_see_no_outage(closed_server, make_volume, mount, make_proxy, start, long, blow):
    volume = make_volume(server=closed_server)
    proxy = make_proxy(closed_server)
    mounted = mount(volume, via=proxy)
    office = Office(start, mounted)
    chance = random.Random(SEED)
    blows = 100 if long else 2
    for _ in range(blows):
        connections = len(proxy.connections)
        blow(closed_server, proxy, chance)
        wait_until(lambda before=connections: len(proxy.connections) > before)
        office.await_work()
        proxy.clear()
    office.check_from(mount(volume))
    assert mounted.status()["reconnects"] >= blows
    assert "integrity" not in mounted.log()
    verify(volume)


@pytest.mark.long
def test_a_killed_client_loses_nothing_that_was_synced(volume, mounted, start, long):
    chance = random.Random(SEED)
    slowest = 0
    for number in range(100 if long else 2):
        folder = mounted / str(number)
        folder.mkdir()
        saver = start(workloads.save, folder)
        goal = mounted.status()["calls"] + chance.randrange(30, 150)
        saver.await_round()
        wait_until(lambda goal=goal: mounted.status()["calls"] > goal)
        os.kill(mounted.pid, signal.SIGKILL)
        saver.kill()
        mounted.kill()
        saver.process.wait(20)

        began = time.monotonic()
        mounted.start()
        (folder / "writable").touch()
        slowest = max(slowest, time.monotonic() - began)
        for saved in range(saver.rounds):
            assert read_tree(folder / str(saved)) == files_of(saved)
        written = {saved % 255 + 1 for saved in range(saver.rounds + 1)}
        assert set((folder / "unsynced").read_bytes()) <= written
        verify(volume)
        shutil.rmtree(folder)
    print(f"the slowest mount and first write took {slowest:.1f} s")


def test_a_client_stopped_beyond_its_lease_delivers_its_data(
    make_server, make_volume, mount, make_proxy, start
):
    server = make_server()
    server.configure(lease=2)
    server.add_user("alice")
    server.start()
    volume = make_volume(server=server)
    proxy = make_proxy(server)
    mounted, other = mount(volume, via=proxy), mount(volume)
    (mounted / "lines").touch()
    holder = start(workloads.hold, mounted, 3600)
    wait_until(lambda: holder.rounds and (other / "locked").exists())
    assert is_locked(other / "locked")
    appender = start(workloads.append, mounted)
    appender.await_round()

    # So that there is something left to deliver.
    def lose_from_next_write(data):
        if len(data) > 4096:
            proxy.on_sent = lambda _: b""
            return b""
        return data

    proxy.on_sent = lose_from_next_write
    wait_until(lambda: proxy.on_sent != lose_from_next_write)
    assert mounted.status()["unwritten_bytes"]
    os.kill(mounted.pid, signal.SIGSTOP)
    try:
        proxy.cut()
        wait_until(lambda: not is_locked(other / "locked"), 40, "the lease to run out")
    finally:
        proxy.on_sent = None
        os.kill(mounted.pid, signal.SIGCONT)
    appender.await_round()
    appender.stop()
    holder.kill()
    holder.process.wait(20)
    lines = (other / "lines").read_bytes().splitlines(keepends=True)
    assert lines == [line_of(number) for number in range(10 * appender.rounds)]
    assert "no longer holds a file lock" in mounted.log()


def kadmin(server, *words):
    settings = server.dir / "run" / "krb5.conf"
    env = {"KRB5_CONFIG": settings, "KRB5_KDC_PROFILE": settings}
    run("kadmin.local", "-p", "rtnfs/admin", *words, cwd=server.dir, env=env)


def limit_tickets(server, seconds):
    kadmin(server, "modprinc", "-maxlife", f"{seconds}s", server.users["alice"].principal)


def test_short_tickets_are_renewed_under_load(
    closed_server, make_volume, mount, start, scratch, long
):
    life, duration = (120, 600) if long else (4, 5)
    volume = make_volume(server=closed_server)
    limit_tickets(closed_server, life)
    mounted = mount(volume, by_passphrase=True, env={"KRB5_TRACE": scratch / "trace"})
    volume.passfile.rename(scratch / "away")
    first_expiry = mounted.status()["ticket_expiry"]
    office = Office(start, mounted, pause=1 if long else 0.1)
    while time.time() < first_expiry - life + duration:
        office.await_work()
    wait_until(lambda: mounted.status()["ticket_expiry"] > time.time() > first_expiry)
    (scratch / "away").rename(volume.passfile)
    office.check_from(mount(volume))
    status = mounted.status()
    assert (status["reconnects"], status["last_error"], mounted.log()) == (0, None, "")
    # The library must never look for a KDC itself, since that would go through DNS.
    trace = (scratch / "trace").read_text()
    assert trace.count("Creating authenticator") > 2 * (duration // life)
    assert "Sending request" not in trace


def test_a_new_ticket_from_kinit_is_picked_up(closed_server, make_volume, mount_share, scratch):
    volume, service = make_volume(server=closed_server), f"nfs/{closed_server.host}"
    kadmin(closed_server, "addprinc", "-randkey", service)
    kadmin(closed_server, "ktadd", "-k", SERVICE_KEYTAB, service)
    profile = closed_server.users["alice"].profile
    settings, keytab = write_kerberos_files(profile, closed_server.host, scratch)
    env = {"KRB5_CONFIG": settings, "KRB5CCNAME": scratch / "tickets"}
    run("kinit", "-kt", keytab, "-l", "6s", "alice", env=env)
    arguments = ["--passfile", volume.recovery_file]
    mounted = mount_share(volume.share, arguments, f"port={closed_server.port}", env=env)
    assert mounted.status()["ticket_expiry"] < time.time() + 7
    # A later login has a cache of its own, so the mount says which is to be renewed.
    cache = mounted.status()["ticket_cache"]
    wait_until(lambda: f"kinit -c {cache} alice@" in (mounted.status()["last_error"] or ""))
    later = env | {"KRB5CCNAME": scratch / "later"}
    run("kinit", "-c", cache, "-kt", keytab, "-l", "1h", "alice", env=later)
    wait_until(lambda: mounted.status()["ticket_expiry"] > time.time() + 3000)
    (mounted / "file").write_bytes(b"data")


def stop_the_kdc(server, _):
    server.kill("kdc")
    return server.start


def skew_the_clock(server, cleanup):
    """Run a KDC that is an hour ahead."""
    server.kill("kdc")
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    settings = str(server.dir / "run" / "krb5.conf")
    env = {"KRB5_CONFIG": settings, "KRB5_KDC_PROFILE": settings}
    env |= {"LD_PRELOAD": str(library), "FAKETIME": "+1h"}
    kdc = subprocess.Popen([shutil.which("krb5kdc"), "-n"], cwd=server.dir, env=env)
    cleanup.callback(kdc.kill)

    def put_right():
        kdc.kill()
        kdc.wait()
        server.start()

    return put_right


def change_the_service_key(server, _):
    service = read_profile(server.users["alice"].profile)["service"]
    kadmin(server, "cpw", "-randkey", service)
    return lambda: kadmin(server, "ktadd", "-norandkey", "-k", SERVICE_KEYTAB, service)


def test_trouble_with_kerberos_is_named_and_outlasted(
    closed_server, make_volume, mount, start, cleanup, long
):
    volume = make_volume(server=closed_server)
    limit_tickets(closed_server, 3)
    mounted = mount(volume)
    appender = start(workloads.append, mounted, 0.05)
    for cause, name in (
        (stop_the_kdc, "the KDC at"),
        (skew_the_clock, "clock skew"),
        (change_the_service_key, "service key"),
    ):
        if long:  # The server honours a context for as long past its end as clocks may differ.
            settings = closed_server.dir / "run" / "krb5.conf"
            settings.write_text(settings.read_text() + "[libdefaults]\nclockskew = 2\n")
            expiry = mounted.status()["ticket_expiry"]
            wait_until(lambda old=expiry: mounted.status()["ticket_expiry"] > old + 1)
        put_right = cause(closed_server, cleanup)
        wait_until(lambda name=name: name in (mounted.status()["last_error"] or ""), what=name)
        wait_until(lambda name=name: name in mounted.log(), what=name)
        if long:
            wait_until(lambda: not mounted.status()["connected"], what="the context to expire")
        put_right()
        appender.await_round()
    wait_until(lambda: mounted.log().endswith("is answering again\n"))
    appender.stop()
    lines = (mounted / "lines").read_bytes().splitlines(keepends=True)
    assert lines == [line_of(number) for number in range(10 * appender.rounds)]
