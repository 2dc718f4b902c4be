"""Random operations, made alike in a mount and in a local directory."""

import os
import random
import stat

from support.filling import filling

NAMES = ["a", "b", "c", "d" * 255]
NOISE = filling(400_000, random.Random(7))
OPEN_FLAGS = [os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND, 0]


def describe(status):
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    return status.st_mode, status.st_nlink, status.st_uid, status.st_gid, size


class Side:
    """A directory, with the descriptors that are open in it."""

    def __init__(self, root):
        self.root = root
        self.descriptors = {}

    def path(self, name):
        return os.path.join(self.root, name)

    def close_all(self):
        while self.descriptors:
            os.close(self.descriptors.popitem()[1])

    def open(self, name, slot, flags):
        fd = os.open(self.path(name), flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o664)
        if slot in self.descriptors:
            os.close(self.descriptors[slot])
        self.descriptors[slot] = fd

    def read_whole(self, name):
        self.open(name, "whole", os.O_RDONLY)
        return os.read(self.descriptors["whole"], 2**21)

    def fd(self, slot):
        return self.descriptors.get(slot, 2**20)

    def attempt(self, operation):
        try:
            return operation(self)
        except OSError as error:
            return type(error), error.errno


class LocalSide(Side):
    def open(self, name, slot, flags):
        """In a sticky folder, Linux refuses even root O_CREAT of another's link or socket.

        FUSE hides the sticky bit from that check, so a mount gives the open's own error.
        """
        try:
            super().open(name, slot, flags)
        except PermissionError:
            assert os.stat(os.path.dirname(self.path(name))).st_mode & stat.S_ISVTX
            super().open(name, slot, flags & ~os.O_CREAT)


def random_operation(chance):
    """Give a name and a function of a Side. Every random choice is made here."""
    one, two = ("/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3]))) for _ in "12")
    slot = chance.randrange(4)
    flags = chance.choice(OPEN_FLAGS) | chance.choice([os.O_RDWR, os.O_RDWR, os.O_WRONLY])
    offset = chance.randrange(chance.choice([10, 10_000, 700_000]))
    data = NOISE[offset % 1000 :][: chance.randrange(chance.choice([10, 10_000, 300_000]))]
    mode, owner = chance.randrange(0o10000), chance.randrange(3)
    xattr = f"user.{slot % 2}"
    operations = {
        "open": (6, lambda s: s.open(one, slot, flags)),
        "write": (4, lambda s: os.write(s.fd(slot), data)),
        "pwrite": (4, lambda s: os.pwrite(s.fd(slot), data, offset)),
        "pread": (4, lambda s: os.pread(s.fd(slot), len(data), offset)),
        "ftruncate": (1, lambda s: os.ftruncate(s.fd(slot), offset)),
        "fallocate": (1, lambda s: os.posix_fallocate(s.fd(slot), offset, 1 + len(data))),
        "fstat": (2, lambda s: describe(os.fstat(s.fd(slot)))),
        "fchmod": (1, lambda s: os.fchmod(s.fd(slot), mode)),
        "read whole": (2, lambda s: s.read_whole(one)),
        "truncate": (1, lambda s: os.truncate(s.path(one), offset)),
        "mkdir": (4, lambda s: os.mkdir(s.path(one), mode)),
        "mknod": (1, lambda s: os.mknod(s.path(one), stat.S_IFSOCK | 0o640)),
        "symlink": (1, lambda s: os.symlink(two, s.path(one))),
        "link": (2, lambda s: os.link(s.path(one), s.path(two), follow_symlinks=False)),
        "rename": (6, lambda s: os.rename(s.path(one), s.path(two))),
        "unlink": (4, lambda s: os.unlink(s.path(one))),
        "rmdir": (3, lambda s: os.rmdir(s.path(one))),
        "listdir": (2, lambda s: sorted(os.listdir(s.path(one)))),
        "lstat": (3, lambda s: describe(os.lstat(s.path(one)))),
        "readlink": (1, lambda s: os.readlink(s.path(one))),
        "chmod": (1, lambda s: os.chmod(s.path(one), mode)),
        "chown": (1, lambda s: os.lchown(s.path(one), owner, slot)),
        "utime": (
            1,
            lambda s: (os.utime(s.path(one), ns=(1, offset)), os.stat(s.path(one)).st_mtime_ns),
        ),
        "setxattr": (1, lambda s: os.setxattr(s.path(one), xattr, data[:1800])),
        "getxattr": (1, lambda s: os.getxattr(s.path(one), xattr)),
        "removexattr": (1, lambda s: os.removexattr(s.path(one), xattr)),
    }
    (name,) = chance.choices(list(operations), [weight for weight, _ in operations.values()])
    return f"{name} {one[:20]} {two[:20]} slot {slot}", operations[name][1]


def play(chance, local, remote, steps, between=lambda: None):
    """Give the number of operations that succeeded."""
    succeeded = 0
    try:
        for _ in range(steps):
            between()
            description, operation = random_operation(chance)
            expected, found = local.attempt(operation), remote.attempt(operation)
            same = expected == found
            assert same, f"{description}: {found!r:.100} instead of {expected!r:.100}"
            succeeded += not (isinstance(expected, tuple) and isinstance(expected[0], type))
    finally:
        local.close_all()
        remote.close_all()
    return succeeded
