"""Three mounts at different delays, all in bursts, held to the guarantees for sharing."""

import fcntl
import multiprocessing
import os
import random
from contextlib import suppress

import pytest

from support.bursts import Burst
from support.commands import rtnfs

FORK = multiprocessing.get_context("fork")
DELAYS = (0, 0.004, 0.02)
PATIENCE_S = 60


class Client:
    """One mount's part. Each round has a new folder, so that contention has not ended its leases.

    `closed` is shared. For each client it counts the lines of this round whose close has returned.
    """

    def __init__(self, number, root, seed, closed, barrier):
        self.number, self.root, self.closed, self.barrier = number, root, closed, barrier
        self.random = random.Random(f"{seed}.{number}")
        self.noise = Burst(f"{seed}.{number}", root / f"noise{number}")
        self.won = []

    def meet(self):
        self.barrier.wait(PATIENCE_S)

    def keep_busy(self, steps):
        for _ in range(steps):
            self.noise.step()

    def append(self, folder):
        line = f"{self.number} {self.closed[self.number]}\n"
        for name in (f"log{self.number}", "all"):
            with open(folder / name, "a") as file:
                file.write(line)
        self.closed[self.number] += 1

    def read(self, folder):
        """Close-to-open: every line that was closed is there, once, and in its writer's order."""
        writer = self.random.randrange(len(DELAYS))
        at_least = self.closed[writer]
        lines = (folder / self.random.choice([f"log{writer}", "all"])).read_text().splitlines()
        found = [int(line.split()[1]) for line in lines if line.startswith(f"{writer} ")]
        assert found == list(range(len(found))), f"lines of {writer} are lost or doubled: {found}"
        assert len(found) >= at_least, f"{self.number} sees {len(found)} of {at_least} closed lines"

    def race(self, folder):
        name = folder / f"prize{self.random.randrange(4)}"
        with suppress(FileExistsError):
            if self.random.random() < 0.5:
                name.mkdir()
            else:
                name.touch(exist_ok=False)
            self.won.append(str(name.relative_to(self.root)))

    def grab(self, folder):
        with suppress(FileNotFoundError):
            (folder / "token").rename(folder / f"token{self.number}")
            self.won.append(f"{folder.name}/token")

    def count(self, folder):
        """Under a lock, the names that the last holder made are there."""
        with open(folder / "lock", "a") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            (folder / f"counted/{len(os.listdir(folder / 'counted'))}").touch(exist_ok=False)

    def play(self, number):
        folder = self.root / f"round{number}"
        self.closed[self.number] = 0
        self.keep_busy(20)
        if number % len(DELAYS) == self.number:
            (folder / "counted").mkdir(parents=True)
            for name in ("all", "log0", "log1", "log2", "token", "lock"):
                (folder / name).touch()
            self.append(folder)
        self.meet()
        with open(self.root / "gate", "a") as gate:  # after which new names show
            fcntl.lockf(gate, fcntl.LOCK_EX)
        for _ in range(12):
            acts = [self.append, self.read, self.read, self.race, self.grab, self.count]
            self.random.choice(acts)(folder)
            self.keep_busy(self.random.randrange(4))
        self.meet()
        for _ in range(4):
            self.read(folder)
        self.meet()


def run_client(arguments, rounds, results):
    try:
        client = Client(*arguments)
        for number in range(rounds):
            client.play(number)
        client.noise.check()
        results.put(client.won)
    except BaseException as error:
        results.put(error)
        arguments[-1].abort()
        raise


@pytest.mark.tsan
@pytest.mark.time_limit(180)
@pytest.mark.compresses
def test_bursts_on_three_mounts_keep_every_guarantee(volume, mount, make_proxy, long):
    mounts = [mount(volume, via=make_proxy(volume.server, delay)) for delay in DELAYS]
    for seed in range(5 if long else 1):
        (mounts[0] / f"seed{seed}").mkdir()
        (mounts[0] / f"seed{seed}/gate").touch()
        for each in mounts:
            each.remount()
        closed, barrier = FORK.Array("i", len(DELAYS), lock=False), FORK.Barrier(len(DELAYS))
        results = FORK.Queue()
        for number, each in enumerate(mounts):
            arguments = (number, each / f"seed{seed}", seed, closed, barrier)
            FORK.Process(
                target=run_client, args=(arguments, 12 if long else 3, results), daemon=True
            ).start()
        outcomes = [results.get(timeout=10 * PATIENCE_S) for _ in mounts]
        assert not [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        won = [name for outcome in outcomes for name in outcome]
        assert len(won) == len(set(won)) > 0, "two clients have won one race"
        assert [each.status()["conflicts"] for each in mounts] == [[], [], []]
    rtnfs("verify", volume.share, *volume.quick_access())
