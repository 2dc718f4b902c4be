"""Seeded bursts of small changes, and a model of what they leave."""

import copy
import os
import random
import stat
from dataclasses import dataclass

from support.filling import filling

FILES_MAX = 40


@dataclass(eq=False)
class Inode:
    kind: int
    data: bytes = b""
    mode: int = 0o644


class Model:
    """A tree in memory. Its methods are the steps that a crash cannot divide."""

    def __init__(self):
        self.names = {}

    def make(self, path, kind, data=b""):
        mode = {stat.S_IFREG: 0o644, stat.S_IFDIR: 0o755, stat.S_IFLNK: 0o777}[kind]
        self.names[path] = Inode(kind, data, mode)

    def append(self, path, data):
        self.names[path].data += data

    def cut(self, path, size):
        self.names[path].data = self.names[path].data[:size]

    def chmod(self, path, mode):
        self.names[path].mode = mode

    def link(self, path, new):
        self.names[new] = self.names[path]

    def remove(self, path):
        del self.names[path]

    def rename(self, path, new):
        if self.names.get(new) is self.names[path]:
            return
        for name in [name for name in self.names if f"{name}/".startswith(f"{path}/")]:
            self.names[new + name[len(path) :]] = self.names.pop(name)

    def do(self, step):
        getattr(self, step[0])(*step[1:])

    def of_kind(self, *kinds):
        return sorted(name for name, inode in self.names.items() if inode.kind in kinds)

    def view(self):
        first = {}
        return {
            name: (inode.kind | inode.mode, inode.data, first.setdefault(inode, name))
            for name, inode in sorted(self.names.items())
        }


def view_of(root):
    """Give what Model.view would for this folder."""
    paths = sorted(
        os.path.relpath(f"{top}/{name}", root)
        for top, folders, files in os.walk(root, onerror=lambda error: throw(error))
        for name in folders + files
    )
    first, found = {}, {}
    for name in paths:
        status, data = os.lstat(root / name), b""
        if stat.S_ISLNK(status.st_mode):
            data = os.readlink(os.fsencode(root / name))
        elif stat.S_ISREG(status.st_mode):
            data = (root / name).read_bytes()
        found[name] = (status.st_mode, data, first.setdefault(status.st_ino, name))
    return found


def throw(error):
    raise error


def _write(path, flags, data):
    fd = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        os.write(fd, data)
    finally:
        os.close(fd)


def _sync(root):
    fd = os.open(root, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class Burst:
    """Changes one folder. `steps` has all that was begun since the last check.

    The first `done` of them have returned, and the first `synced` were followed by an fsync.
    """

    def __init__(self, seed, root, sync_share=0.0):
        self.random, self.root, self.sync_share = random.Random(seed), root, sync_share
        self.model, self.checked = Model(), Model()
        self.steps, self.done, self.synced, self.count = [], 0, 0, 0
        root.mkdir()
        _sync(root)

    def _new_name(self):
        self.count += 1
        folder = self.random.choice(["", *self.model.of_kind(stat.S_IFDIR)])
        return os.path.join(folder, f"n{self.count}")

    def _bytes(self):
        return filling(self.random.choice([1, 100, 4096, 9000, 70000]), self.random)

    def _for_file(self, file, files):
        path, data, new = self.root / file, self._bytes(), self._new_name()
        target = self.random.choice([new, self.random.choice(files)])
        size = self.random.randrange(len(self.model.names[file].data) + 1)
        mode = self.random.choice([0o600, 0o644, 0o755])
        yield [("append", file, data[:200])], lambda: _write(path, os.O_APPEND, data[:200])
        yield [("cut", file, 0), ("append", file, data)], lambda: _write(path, os.O_TRUNC, data)
        yield [("cut", file, size)], lambda: os.truncate(path, size)
        yield [("chmod", file, mode)], lambda: os.chmod(path, mode)
        yield [("link", file, new)], lambda: os.link(path, self.root / new)
        yield [("rename", file, target)], lambda: os.rename(path, self.root / target)
        for _ in range(2 if len(files) < FILES_MAX else 12):
            yield [("remove", file)], path.unlink

    def _for_folder(self, folder):
        path, new = self.root / folder, self._new_name()
        beside = os.path.join(os.path.dirname(folder), os.path.basename(new))
        if not any(name.startswith(f"{folder}/") for name in self.model.names):
            yield [("remove", folder)], path.rmdir
        if self.random.random() < 0.1 and not new.startswith(f"{folder}/"):
            beside = new
        yield [("rename", folder, beside)], lambda: os.rename(path, self.root / beside)

    def _choices(self):
        new, data = self._new_name(), self._bytes()
        path = self.root / new
        made = [("make", new, stat.S_IFREG), ("append", new, data)]
        yield from [(made, lambda: _write(path, os.O_CREAT | os.O_EXCL, data))] * 4
        if len(links := self.model.of_kind(stat.S_IFLNK)) < 4:
            yield [("make", new, stat.S_IFLNK, b"target")], lambda: os.symlink("target", path)
        else:
            yield [("remove", links[0])], (self.root / links[0]).unlink
        if len(folders := self.model.of_kind(stat.S_IFDIR)) < 8:
            yield [("make", new, stat.S_IFDIR)], path.mkdir
        if folders:
            yield from self._for_folder(self.random.choice(folders))
        if files := self.model.of_kind(stat.S_IFREG):
            yield from self._for_file(self.random.choice(files), files)

    def step(self):
        steps, action = self.random.choice(list(self._choices()))
        self.steps += steps
        action()
        for step in steps:
            self.model.do(step)
        self.done = len(self.steps)
        if self.random.random() < self.sync_share:
            _sync(self.root)
            self.synced = self.done

    def check(self, at_least=None, root=None):
        """Require the folder to show a prefix of the steps: by default, all that have returned."""
        found = view_of(root or self.root)
        at_least = self.done if at_least is None else at_least
        model = self.checked
        for step in self.steps[:at_least]:
            model.do(step)
        expected, later = model.view(), iter(self.steps[at_least:])
        while model.view() != found:
            step = next(later, None)
            wrong = sorted(n for n in found | expected if found.get(n) != expected.get(n))
            assert step, f"no prefix from step {at_least} on fits; then these differ: {wrong}"
            model.do(step)
        self.model = copy.deepcopy(model)
        self.steps, self.done, self.synced = [], 0, 0
