"""Power cuts and kills of the server, under a real mount."""

import os
from contextlib import closing

import pytest

from support.ceph import PrivateFileSystem
from support.disk import SYNCS
from support.trial import Trial
from support.workload import MIB

pytest_plugins = ["support.disk_fixtures"]


@pytest.fixture
def make_trial(disk_server, make_volume, mount, scratch):
    def make(seed):
        volume = make_volume(server=disk_server)
        return Trial(volume, mount(volume), scratch, seed)

    return make


@pytest.mark.parametrize("client_too", [False, True])
@pytest.mark.compresses
def test_power_cuts_lose_nothing_acknowledged(make_trial, long, client_too):
    trial = make_trial(f"cut {client_too}")
    for _ in range(100 if long else 1 + client_too):
        trial.crash(trial.server.cut_power, client_too)
        trial.check()
    assert trial.server.recovered()


@pytest.mark.compresses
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
