"""Power cuts and kills of the server, under a real mount."""

import multiprocessing
import os
import random
from contextlib import closing

import pytest

from support.ceph import PrivateFileSystem
from support.commands import rtnfs
from support.disk import SYNCS
from support.waiting import wait_until
from support.workload import MIB, Workload

pytest_plugins = ["support.disk_fixtures"]

WORKERS = 3
FORK = multiprocessing.get_context("fork")
_shared = []


def _share(*objects):
    _shared[:] = objects


def _work(workload):
    """Give the workload back, with the error that stopped it if there was one."""
    stop, done = _shared
    try:
        while not stop.is_set():
            workload.step()
            with done.get_lock():
                done.value += 1
    except OSError as error:
        return workload, f"{workload.pending}: {error}"
    return workload, None


class Trial:
    """Workloads on one mount of one volume, which last through many crashes."""

    def __init__(self, volume, mount, scratch, seed):
        self.server, self.volume, self.mount = volume.server, volume, mount
        self.random = random.Random(seed)
        self.workloads = [
            Workload(f"{seed}.{n}", mount / str(n), scratch / f"twin{n}") for n in range(WORKERS)
        ]

    def crash(self, crash, client_too):
        """Call crash() amid the work. A mount that lives must finish its steps with no error."""
        stop, done = FORK.Event(), FORK.Value("i")
        goal = self.random.randint(1, 30)
        # Processes, since starting a command closes our files, which waits for a server.
        with FORK.Pool(WORKERS, _share, (stop, done)) as pool:
            results = [pool.apply_async(_work, (workload,)) for workload in self.workloads]
            try:
                wait_until(lambda: done.value >= goal or any(r.ready() for r in results), 60)
                assert not [result.get()[1] for result in results if result.ready()]
                # So that the export is not always as far behind the log as it can be.
                if self.random.random() < 0.3 and not self.server.file_system:
                    self.server.sync()
                crash()
                stop.set()
                if client_too:
                    self.mount.kill()
                    self.server.forget_clients()
                self.server.start()
                self.workloads, errors = zip(*(result.get(60) for result in results), strict=True)
            except BaseException:
                self.mount.kill()
                raise
        if client_too:
            self.mount.start()
        else:
            assert not any(errors), errors

    def check(self):
        for workload in self.workloads:
            workload.check()
        rtnfs("verify", self.volume.share, *self.volume.quick_access())
        assert "integrity" not in self.mount.log()


@pytest.fixture
def make_trial(disk_server, make_volume, mount, scratch):
    def make(seed):
        volume = make_volume(server=disk_server)
        return Trial(volume, mount(volume), scratch, seed)

    return make


@pytest.mark.parametrize("client_too", [False, True])
def test_power_cuts_lose_nothing_acknowledged(make_trial, long, client_too):
    trial = make_trial(f"cut {client_too}")
    for _ in range(100 if long else 1 + client_too):
        trial.crash(trial.server.cut_power, client_too)
        trial.check()
    assert trial.server.recovered()


def test_kills_lose_nothing_acknowledged(make_trial, long):
    trial = make_trial("kill")
    for number in range(100 if long else 2):
        trial.crash(trial.server.kill, client_too=number % 2)
        trial.check()
    assert trial.server.recovered()


@pytest.mark.ceph
@pytest.mark.time_limit(300)
def test_kills_of_server_and_mds_lose_nothing_acknowledged(
    make_server, make_volume, mount, scratch, cleanup, long
):
    file_system = cleanup.enter_context(closing(PrivateFileSystem(scratch / "cephfs")))
    server = make_server(options=(), file_system=file_system)
    server.configure(lease=4)
    server.add_user("alice")
    server.start()
    volume = make_volume(server=server)
    trial = Trial(volume, mount(volume), scratch, "ceph")
    for number in range(20 if long else 2):
        trial.crash(file_system.prepare_crash(server), client_too=number % 2)
        trial.check()
    assert server.recovered()


def test_the_power_cut_test_fails_without_the_syncs(make_trial):
    trial = make_trial("no sync")
    trial.server.sync()
    with trial.server.traced(SYNCS, inject="retval=0") as made:
        for _ in range(10):
            trial.workloads[0].step()
        trial.server.cut_power()
    assert "fdatasync" in made
    trial.mount.kill()
    trial.server.forget_clients()
    trial.server.start()
    trial.mount.remount(forget=True)
    with pytest.raises(AssertionError):
        trial.workloads[0].check()


def test_checkpoints_bound_the_log_and_keep_what_it_held(disk_server, make_volume, mount):
    mounted = mount(make_volume(server=disk_server))
    expected = bytearray(8 * MIB)
    (mounted / "file").write_bytes(expected)
    with disk_server.traced("syncfs") as made, open(mounted / "file", "r+b", 0) as file:
        for size in (8, 8, 8, 8, 2):
            expected[: size * MIB] = os.urandom(size * MIB)
            os.pwrite(file.fileno(), expected[: size * MIB], 0)
            os.fsync(file.fileno())
    assert made == ["syncfs"]
    mounted.unmount()
    disk_server.cut_power()
    disk_server.forget_clients()
    disk_server.start()
    mounted.start()
    assert (mounted / "file").read_bytes() == expected
