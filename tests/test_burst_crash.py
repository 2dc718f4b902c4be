"""Kills, power cuts and cut links in mid-burst, on either side."""

import fcntl
import itertools
import multiprocessing
import os
import random
import struct
import subprocess

import pytest

from support.bursts import Burst
from support.commands import rtnfs, run
from support.disk import EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH
from support.waiting import wait_until

pytest_plugins = ["support.disk_fixtures"]

FORK = multiprocessing.get_context("fork")
LONG_ROUNDS = 200


def _work(burst, stop, done, results):
    error = None
    try:
        while not stop.is_set():
            burst.step()
            done.value += 1
    except OSError as caught:
        error = str(caught)
    results.send((burst, error))


class Trial:
    def __init__(self, volume, mount, seed, sync_share=0.0):
        self.volume, self.mount, self.random = volume, mount, random.Random(seed)
        self.burst = Burst(seed, mount / "burst", sync_share)
        self.in_mid_burst = 0

    def rounds(self, count):
        """Go on until so many crashes have come while the spool had undelivered operations."""
        for tries in itertools.count():
            if self.in_mid_burst >= count:
                return
            assert tries < 3 * count + 20, "the bursts do not run behind"
            yield

    def crash(self, crash, mend=None):
        """Call crash() amid a burst, and then mend(). Give the error that stopped the work."""
        stop, done = FORK.Event(), FORK.Value("i", lock=False)
        results, sender = FORK.Pipe(duplex=False)
        self.mount.begin_burst(self.burst.root)
        worker = FORK.Process(target=_work, args=(self.burst, stop, done, sender))
        worker.start()
        try:
            goal = self.random.randint(1, 200)
            wait_until(lambda: done.value >= goal or results.poll(), 60)
            self.in_mid_burst += self.mount.status()["spooled_operations"] > 0
            crash()
            stop.set()
            if mend:
                mend()
            assert results.poll(60), "the burst does not end"
            self.burst, error = results.recv()
        except BaseException:
            self.mount.kill()
            raise
        finally:
            worker.kill()
            worker.join()
        return error

    def check(self, at_least=None):
        self.mount.remount()
        self.burst.check(at_least)
        status = self.mount.status()
        assert (status["conflicts"], status["spooled_operations"]) == ([], 0)
        rtnfs("verify", self.volume.share, *self.volume.quick_access())


@pytest.fixture
def rounds(long):
    return LONG_ROUNDS if long else 2


@pytest.mark.time_limit(180)
@pytest.mark.parametrize("how", ["kill", "cut_power"])
def test_a_server_that_crashes_loses_nothing(disk_server, make_volume, mount, rounds, how):
    volume = make_volume(server=disk_server)
    trial = Trial(volume, mount(volume), how)
    for _ in trial.rounds(rounds):
        assert not trial.crash(getattr(disk_server, how), disk_server.start)
        trial.check()
    assert disk_server.recovered()


@pytest.mark.ceph
@pytest.mark.time_limit(300)
def test_a_server_on_ceph_that_is_killed_loses_nothing(private_server, make_volume, mount, long):
    volume = make_volume(server=private_server)
    trial = Trial(volume, mount(volume), "ceph")
    for _ in trial.rounds(20 if long else 3):
        assert not trial.crash(private_server.kill, private_server.start)
        trial.check()


def test_a_link_that_is_cut_loses_nothing(volume, mount, make_proxy, rounds):
    link = make_proxy(volume.server, delay=0.004)
    trial = Trial(volume, mount(volume, via=link), "link")
    for _ in trial.rounds(rounds):
        assert not trial.crash(link.cut)
        trial.check()
        link.clear()


def test_a_daemon_that_is_killed_loses_nothing_that_was_closed(volume, mount, make_proxy, rounds):
    link = make_proxy(volume.server, delay=0.004)
    trial = Trial(volume, mount(volume, via=link), "daemon")
    for _ in trial.rounds(rounds):
        trial.crash(trial.mount.kill)
        trial.check()
        link.clear()


class StateDisk:
    """A machine's own disk, whose power can be cut."""

    def __init__(self, folder):
        self.image, self.path = folder / "image", folder / "disk"
        self.path.mkdir()
        run("mkfs.ext4", "-q", "-b", 4096, self.image, "256M")
        self.mount()

    def mount(self):
        run("mount", "-o", "loop,commit=600", self.image, self.path)

    def cut_power(self, daemon):
        fd = os.open(self.path, os.O_RDONLY)
        daemon.process.kill()
        fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(fd)
        daemon.kill()

    def power_on(self):
        run("umount", self.path)
        # Another test's mount namespace may keep the dead file system, and so its device.
        run("cp", "--sparse=always", self.image, self.image.with_suffix(".new"))
        self.image.with_suffix(".new").replace(self.image)
        self.mount()


@pytest.mark.time_limit(180)
def test_a_client_that_loses_power_leaves_a_prefix_with_all_that_was_synced(
    private_server, make_volume, mount, make_proxy, new_folder, cleanup, rounds
):
    disk, volume = StateDisk(new_folder("machine")), make_volume(server=private_server)
    cleanup.callback(run, "umount", "--lazy", disk.path)
    link = make_proxy(private_server, delay=0.004)
    trial = Trial(volume, mount(volume, via=link, state=disk.path), "power", sync_share=0.01)

    def cut_power():
        if trial.random.random() < 0.7:  # so that some of the spool is on the disk
            run("sync", "--file-system", disk.path)
        disk.cut_power(trial.mount)

    for _ in trial.rounds(max(rounds // 2, 2)):
        trial.crash(cut_power)
        disk.power_on()
        trial.check(trial.burst.synced)
        link.clear()


@pytest.mark.time_limit(180)
@pytest.mark.long
def test_a_lost_reply_is_no_trouble_however_many_have_written_since(
    private_server, make_volume, mount, make_proxy
):
    volume, link = make_volume(server=private_server), make_proxy(private_server)
    first, other = mount(volume, via=link), mount(volume, options="actimeo=0")
    (first / "log").write_text("start\n")
    script = 'exec 3>>"$0"; echo; read go; echo mine >&3; sync "$0"'
    command = ["sh", "-ec", script, first / "log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            link.on_received = lambda data: b""
            os.write(writer.stdin.fileno(), b"\n")
            wait_until(lambda: "mine" in (other / "log").read_text())
            link.refusing = True
            private_server.kill()
            private_server.start()
            for n in range(12):
                other.remount()
                with open(other / "log", "a") as theirs:
                    theirs.write(f"{n}\n")
        finally:
            link.on_received, link.refusing = None, False
    assert writer.returncode == 0
    assert (other / "log").read_text().split() == ["start", "mine", *map(str, range(12))]
