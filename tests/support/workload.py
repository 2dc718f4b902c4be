"""A seeded workload that repeats on a local folder each step that a mount has acknowledged."""

import os
import random
from dataclasses import dataclass
from pathlib import Path

from support.filling import filling
from support.trees import snapshot

KIB, MIB = 1 << 10, 1 << 20
FILE_BYTES_MAX, FILES_MAX, DIRECTORIES_MAX = 8 * MIB, 8, 6
NOISE = filling(5 * MIB, random.Random(5))


def _synced(path, change, flags=0):
    fd = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        change(fd)
        os.fsync(fd)
    finally:
        os.close(fd)


def _write(path, offset, data):
    _synced(path, lambda fd: os.pwrite(fd, data, offset))


def _create(path):
    _synced(path, lambda _: None, os.O_CREAT | os.O_EXCL)


def _truncate(path, size):
    _synced(path, lambda fd: os.ftruncate(fd, size))


def _set_xattr(path, value):
    _synced(path, lambda fd: os.setxattr(fd, "user.note", value))


def _chmod(path, mode):
    _synced(path, lambda fd: os.fchmod(fd, mode))


@dataclass(frozen=True)
class Step:
    """A call whose Path arguments are relative. All but a write are atomic."""

    function: object
    arguments: tuple

    def run(self, root):
        self.function(*(root / each if isinstance(each, Path) else each for each in self.arguments))

    def __str__(self):
        shown = [len(each) if isinstance(each, bytes) else str(each) for each in self.arguments]
        return f"{self.function.__name__}{shown}"


def _assert_old_or_new(old, new, found):
    assert len(old) <= len(found) <= len(new)
    old = old.ljust(len(new), b"\0")
    for at in range(0, len(found), 4 * KIB):
        pieces = [each[at : min(at + 4 * KIB, len(found))] for each in (found, old, new)]
        if pieces[0] not in pieces[1:]:
            assert all(byte in either for byte, *either in zip(*pieces, strict=True)), at


class Workload:
    """Works in `mounted`. `twin` holds what was acknowledged, and `pending` is the step after."""

    def __init__(self, seed, mounted, twin):
        self.mounted, self.twin, self.pending = mounted, twin, None
        self._random = random.Random(seed)
        for root in (mounted, twin):
            root.mkdir()

    def _bytes(self, low, high):
        start = self._random.randrange(MIB)
        return NOISE[start : start + self._random.randint(low, high)]

    def _steps_for_file(self, file, files):
        size, pick = (self.twin / file).stat().st_size, self._random
        yield _write, file, pick.randint(0, size), self._bytes(1, 16 * KIB)
        yield _write, file, size, self._bytes(1, 8 * KIB)
        yield _write, file, pick.randint(0, size // 2), self._bytes(MIB // 4, 2 * MIB)
        if size < FILE_BYTES_MAX // 2:
            yield _write, file, size, self._bytes(MIB, 4 * MIB)
        yield _truncate, file, pick.choice([0, size // 3, size + 70 * KIB])
        yield _set_xattr, file, self._bytes(1, pick.choice([100, 3000]))
        yield _chmod, file, pick.choice([0o600, 0o644, 0o755])
        yield os.unlink, file
        if not (self.twin / file).samefile(self.twin / (other := pick.choice(files))):
            yield os.rename, file, other

    def _steps(self):
        pick = self._random
        paths = sorted(path.relative_to(self.twin) for path in self.twin.rglob("*"))
        directories = [path for path in paths if (self.twin / path).is_dir()]
        files = [path for path in paths if path not in directories]
        empty = [path for path in directories if not any((self.twin / path).iterdir())]
        # So few names that each is soon used again, which is what could mislead a recovery.
        new = pick.choice([Path(), *directories]) / pick.choice("abcd")
        targets = [new] if new not in paths else []
        for target in targets:
            if len(directories) < DIRECTORIES_MAX:
                yield os.mkdir, target
            if len(files) < FILES_MAX:
                yield from [(_create, target)] * 2
            if 0 < len(files) < FILES_MAX:
                yield os.link, pick.choice(files), target
            if files:
                yield os.rename, pick.choice(files), target
        if files:
            yield from self._steps_for_file(pick.choice(files), files)
        if empty:
            yield os.rmdir, pick.choice(empty)
        if directories and targets + empty:
            source, target = pick.choice(directories), pick.choice(targets + empty)
            if not target.is_relative_to(source):
                yield os.rename, source, target

    def step(self):
        while not (steps := list(self._steps())):
            pass
        function, *arguments = self._random.choice(steps)
        self.pending = Step(function, tuple(arguments))
        self.pending.run(self.mounted)
        self.pending.run(self.twin)
        self.pending = None

    def _settle(self, step):
        """Require the step to have happened or not, and then finish it."""
        found, old = snapshot(self.mounted, times=False), snapshot(self.twin, times=False)
        path = step.arguments[0]
        old_bytes = (self.twin / path).read_bytes() if step.function is _write else None
        step.run(self.twin)
        if found == snapshot(self.twin, times=False):
            return
        if old_bytes is None:
            assert found == old, f"{step} is half done, or an earlier step is lost"
        else:
            new_bytes = (self.twin / path).read_bytes()
            _assert_old_or_new(old_bytes, new_bytes, (self.mounted / path).read_bytes())
        step.run(self.mounted)

    def check(self):
        """Require all that was acknowledged, and for the rest the old state or the new."""
        step, self.pending = self.pending, None
        if step:
            self._settle(step)
        assert snapshot(self.mounted, times=False) == snapshot(self.twin, times=False), str(step)
