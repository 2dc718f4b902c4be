"""Whatever happens to a volume, each of its snapshots stays exactly as it was."""

import itertools
import random
import threading

import pytest

from support.backups import RestoredServer
from support.commands import rtnfs, run
from support.filling import note_runs
from support.ledgers import ledger
from support.operations import LocalSide, Side, play
from support.snapshots import HISTORY, as_root, await_room_back, listed, take
from support.trees import differences, snapshot
from support.trial import Trial
from support.usage import check_count

pytest_plugins = ["support.disk_fixtures"]


class History:
    """Takes and ends snapshots at random, and knows what each must hold."""

    def __init__(self, volume, mounted, seed):
        self.volume, self.mounted, self.random = volume, mounted, random.Random(seed)
        self.expected = {}
        self._names = (f"s{number}" for number in itertools.count())

    def take(self):
        name = next(self._names)
        # It expires amid later work, and its rows go to the one before it.
        if self.random.random() < 0.25:
            take(self.mounted, f"brief-{name}", "--keep", "1s")
            return
        take(self.mounted, name)
        self.expected[name] = snapshot(self.mounted)

    def delete(self, name=None):
        name = name or self.random.choice(sorted(self.expected))
        self.mounted.rtnfs("snapshot", "delete", self.mounted, name)
        del self.expected[name]

    def now_and_then(self, gap):
        note_runs(self.volume)
        if self.random.randrange(gap) == 0:
            self.take()
        if self.random.randrange(2 * gap) == 0 and len(self.expected) > 3:
            self.delete()

    def check(self):
        for name, expected in self.expected.items():
            assert differences(snapshot(self.mounted / ".snapshots" / name), expected) == [], name
        assert self.expected

    def end(self):
        """Delete them all, checking the rest on the way."""
        while len(self.expected) > 1:
            self.delete()
            if len(self.expected) % 3 == 1:
                self.mounted.remount()
                self.check()
        self.delete()
        await_room_back(self.volume, self.mounted)
        check_count(self.volume)
        assert int(run("du", "-sk", self.volume.stored / HISTORY).stdout.split()[0]) < 4500


@pytest.fixture
def local(scratch):
    (scratch / "local").mkdir()
    return LocalSide(scratch / "local")


def played(volume, mounted, local, seed, steps):
    history = History(volume, mounted, seed)
    chance = random.Random(seed)
    assert play(chance, local, Side(mounted), steps, lambda: history.now_and_then(60)) > steps / 6
    mounted.remount(forget=True)
    assert differences(snapshot(mounted, times=False), snapshot(local.root, times=False)) == []
    history.check()
    return history


@pytest.mark.tsan
@pytest.mark.parametrize("options", ["", "nowritebehind"])
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3))])
@pytest.mark.compresses
def test_random_operations_leave_snapshots_alone(volume, mount, local, seed, options, long):
    mounted = mount(volume, options=options)
    history = played(volume, mounted, local, f"{seed}{options}", 6000 if long else 900)
    history.end()


@pytest.mark.local_disk
@pytest.mark.compresses
def test_snapshots_pass_through_a_backup(
    private_server, make_volume, mount, local, scratch, new_folder, cleanup, long
):
    volume = make_volume(server=private_server)
    history = played(volume, mount(volume), local, "backup", 3000 if long else 600)
    rtnfs("server", "backup", private_server.dir, scratch / "backup")
    history.mounted.unmount()
    users = {"alice": private_server.users["alice"]}
    volume.server = RestoredServer(new_folder("restored"), scratch / "backup", users)
    cleanup.callback(volume.server.close)
    volume.server.start()
    history.mounted = mounted = mount(volume)
    history.check()
    play(history.random, local, Side(mounted), 400, lambda: history.now_and_then(60))
    mounted.remount()
    history.check()
    history.end()


@pytest.mark.compresses
def test_a_rollback_brings_one_back_and_leaves_all_alone(volume, mounted, local, long):
    history = played(volume, mounted, local, "rollback", 3000 if long else 700)
    names = list(history.expected)
    chosen = history.random.sample(names, len(names)) if long else (names[1], names[-1])
    for turn, name in enumerate(chosen):
        present, known = snapshot(mounted), set(listed(mounted))
        mounted.unmount()
        as_root("rollback", volume, name, "--yes")
        ledger("accept", volume, mounted.state, "--yes")
        mounted.start()
        assert differences(snapshot(mounted), history.expected[name]) == []
        (undo,) = set(listed(mounted)) - known
        # Accepting the first has begun an epoch, which the second takes away again.
        assert listed(mounted)[undo]["readable"] == (turn == 0)
        if turn == 0:
            assert differences(snapshot(mounted / ".snapshots" / undo), present) == []
        as_root("delete", volume, undo)
        history.check()
        rtnfs("verify", volume.share, *volume.quick_access())
    history.end()


class Photographer(threading.Thread):
    """Takes snapshots, and deletes most again, amid the work and until the crash."""

    def __init__(self, mounted, prefix):
        super().__init__()
        self.mounted, self.prefix, self.stop, self.taken = mounted, prefix, threading.Event(), []

    def run(self):
        for number in itertools.takewhile(lambda _: not self.stop.is_set(), itertools.count()):
            name = f"{self.prefix}-{number}"
            if self.mounted.rtnfs("snapshot", "create", self.mounted, name, code=None).returncode:
                return
            self.taken.append(name)
            if len(self.taken) > 2:
                gone = self.taken.pop(number % 2)
                self.mounted.rtnfs("snapshot", "delete", self.mounted, gone, code=None)


def survive(trial, crash, rounds):
    history = History(trial.volume, trial.mount, "crashes")
    for number in range(rounds):
        for workload in trial.workloads * 6:
            workload.step()
        while len(history.expected) <= min(number, 4):
            history.take()
        photographer = Photographer(trial.mount, f"amid{number}")
        photographer.start()
        trial.crash(lambda p=photographer: (crash(), p.stop.set()), client_too=number % 2)
        photographer.join()
        trial.check()
        amid = [name for name in listed(trial.mount) if name.startswith("amid")]
        assert set(photographer.taken) <= set(amid)
        for name in amid:
            rtnfs("verify", trial.volume.share, "--snapshot", name, *trial.volume.quick_access())
            history.expected.setdefault(name, snapshot(trial.mount / ".snapshots" / name))
        trial.mount.remount()
        history.check()
        while len(history.expected) > 4:
            history.delete()
    history.end()


@pytest.mark.time_limit(180)
@pytest.mark.parametrize("how", [pytest.param("kill", marks=pytest.mark.long), "cut_power"])
@pytest.mark.compresses
def test_crashes_leave_snapshots_alone(disk_server, make_volume, mount, scratch, how, long):
    volume = make_volume(server=disk_server)
    survive(
        Trial(volume, mount(volume), scratch, how), getattr(disk_server, how), 40 if long else 2
    )


@pytest.mark.ceph
@pytest.mark.time_limit(300)
def test_kills_on_ceph_leave_snapshots_alone(private_server, make_volume, mount, scratch, long):
    volume = make_volume(server=private_server)
    survive(Trial(volume, mount(volume), scratch, "ceph"), private_server.kill, 10 if long else 2)
