"""Many processes on many mounts, all in one directory."""

import fcntl
import hashlib
import os
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest

from support.trees import error_of, snapshot

SHARED_NAMES = 12
# What a race for a shared name may give. ESTALE is for a name replaced twice during one call.
RACE_ERRORS = {None, "ENOENT", "EEXIST", "ESTALE"}


def sealed(chance):
    data = chance.randbytes(chance.choice([0, 100, 5000, 5000, 200_000]))
    return hashlib.sha256(data).digest() + data


def read_sealed(path):
    data = path.read_bytes()
    assert data[:32] == hashlib.sha256(data[32:]).digest(), path


class Worker:
    """Files are written under a name of the worker's own, and then moved or linked into sight."""

    def __init__(self, folder, number):
        self.folder = folder
        self.number = number
        self.chance = random.Random(number)
        self.own = folder / f"own{number}"
        self.tally = Counter()

    def shared(self, kind="file"):
        return self.folder / f"{kind}{self.chance.randrange(SHARED_NAMES)}"

    def race(self, function, *arguments):
        outcome = error_of(function, *arguments)
        assert outcome in RACE_ERRORS, (function, arguments, outcome)
        self.tally[outcome or "won"] += 1

    def publish(self):
        data = sealed(self.chance)
        self.own.write_bytes(data)
        assert self.own.read_bytes() == data
        self.race(self.chance.choice([os.rename, os.link]), self.own, self.shared())
        self.own.unlink(missing_ok=True)

    def shuffle(self):
        function, *arguments = self.chance.choice(
            [
                (os.rename, self.shared(), self.shared()),
                (os.unlink, self.shared()),
                (os.mkdir, self.shared("folder")),
                (os.rename, self.shared("folder"), self.shared("folder")),
                (os.rmdir, self.shared("folder")),
                (os.chmod, self.shared(), 0o600),
            ]
        )
        self.race(function, *arguments)

    def look(self):
        self.race(read_sealed, self.shared())
        names = os.listdir(self.folder)
        assert len(names) == len(set(names))
        assert {"counter", "log"} <= set(names)

    def append(self):
        with open(self.folder / "log", "ab", buffering=0) as log:
            log.write(b"%d\n" % self.number)
        self.tally["lines"] += 1

    def count(self):
        with open(self.folder / "counter", "r+b", buffering=0) as counter:
            fcntl.lockf(counter, fcntl.LOCK_EX)
            os.pwrite(counter.fileno(), b"%d" % (int(counter.read()) + 1), 0)
        self.tally["counted"] += 1


def work(folder, number, seconds):
    worker = Worker(folder, number)
    deadline = time.monotonic() + seconds
    actions = [worker.publish, worker.shuffle, worker.look, worker.append, worker.count]
    for action in actions:
        action()
    while time.monotonic() < deadline:
        worker.chance.choices(actions, [4, 6, 4, 2, 1])[0]()
    return worker.tally


@pytest.mark.tsan
def test_many_processes_share_one_directory(volume, mount, long):
    clients, processes, seconds = (8, 96, 300) if long else (3, 12, 4)
    mounts = [mount(volume) for _ in range(clients)]
    (mounts[0] / "counter").write_text("0")
    (mounts[0] / "log").touch()
    for each in mounts:
        assert len(os.listdir(each)) == 2

    with ProcessPoolExecutor(processes) as pool:
        folders = [mounts[number % clients].path for number in range(processes)]
        tallies = list(pool.map(work, folders, range(processes), [seconds] * processes))
    total = sum(tallies, Counter())
    print(f"{total}; races won by one process: at least {min(t['won'] for t in tallies)}")

    newcomer = mount(volume)
    for path in snapshot(newcomer):
        if path.startswith(b"/file"):
            read_sealed(newcomer / os.fsdecode(path[1:]))
    assert int((newcomer / "counter").read_text()) == total["counted"]
    lines = Counter(map(int, (newcomer / "log").read_text().split()))
    assert lines == {number: tally["lines"] for number, tally in enumerate(tallies)}
    assert [each.log() for each in mounts if "error" in each.log()] == []
