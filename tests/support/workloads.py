"""Programs that use a mount while a test takes its server away.

Each is a process of its own, so that it can block. Any error ends it, and so fails the test. It
prints a line for each round that it has finished, and stops when its standard input is closed.
"""

import fcntl
import itertools
import os
import random
import select
import shutil
import subprocess
import sys
from pathlib import Path

from support.trees import error_of
from support.waiting import wait_until

SIZES = (0, 1, 4096, 5000, 70_000, 1_500_000)


def files_of(seed):
    """Map the names of a small tree to their contents."""
    chance = random.Random(seed)
    return {f"{n % 2}/{n}": chance.randbytes(chance.choice(SIZES)) for n in range(6)}


def write_tree(root, files, sync=False):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with open(root / name, "wb") as file:
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if not p.is_dir()}


def line_of(number):
    return f"{number} {'x' * (number * 37 % 300)}\n".encode()


def copy(folder, rounds):
    """Leave files_of(N) in copy/N, and nothing else there."""
    (folder / "copy").mkdir()
    for number in rounds:
        write_tree(folder / "copy/new", files_of(number))
        os.link(folder / "copy/new/0/0", folder / "copy/link")
        os.rename(folder / "copy/new", folder / f"copy/{number}")
        os.unlink(folder / "copy/link")
        assert read_tree(folder / f"copy/{number}") == files_of(number)
        if number:
            shutil.rmtree(folder / f"copy/{number - 1}")


def append(folder, rounds):
    """Add ten lines a round."""
    for number in rounds:
        with open(folder / "lines", "ab", buffering=0) as file:
            for line in range(10 * number, 10 * number + 10):
                file.write(line_of(line))
                if line % 7 == 0:
                    os.fsync(file.fileno())


def hold(folder, rounds):
    """Keep byte 0 locked, and take and drop byte 1. A lost lock would fail the write."""
    with open(folder / "locked", "wb", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)
        for number in rounds:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 1)
            os.pwrite(file.fileno(), line_of(number), 0)
            fcntl.lockf(file, fcntl.LOCK_UN, 1, 1)


def save(folder, rounds):
    """Sync files_of(N) into N, while rewriting one large file without."""
    with open(folder / "unsynced", "wb", buffering=0) as file:
        for number in rounds:
            os.pwrite(file.fileno(), bytes([number % 255 + 1]) * (2 << 20), 0)
            write_tree(folder / "new", files_of(number), sync=True)
            os.rename(folder / "new", folder / str(number))


def is_locked(path):
    """Whether someone holds a lock on the file's first byte."""
    with open(path, "rb+") as file:
        return error_of(fcntl.lockf, file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0) == "EAGAIN"


class Workload:
    """One of the programs above, at work in `folder`, resting `pause` seconds between rounds."""

    def __init__(self, program, folder, output, pause=0):
        self._output = output
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, program.__name__, folder, str(pause)],
                cwd=Path(__file__).parents[1],
                stdin=subprocess.PIPE,
                stdout=file,
            )

    @property
    def rounds(self):
        return self._output.stat().st_size

    def await_round(self, timeout=20):
        """Wait until another round has ended."""
        before = self.rounds
        wait_until(
            lambda: self.rounds > before or self.process.poll() is not None,
            timeout,
            f"a round of {self.process.args}",
        )
        assert self.process.poll() is None, f"{self.process.args} failed"

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, f"{self.process.args} failed"

    def kill(self):
        """Does not wait, since it may be stuck in a mount that is yet to be cleared."""
        self.process.kill()
        self.process.stdin.close()


def _rounds(pause):
    for number in itertools.count():
        yield number
        print(flush=True)
        if select.select([sys.stdin], [], [], pause)[0]:
            return


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), _rounds(float(sys.argv[3])))
