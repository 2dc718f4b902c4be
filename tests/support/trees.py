"""Making and comparing directory trees, and catching errnos."""

import ctypes
import errno
import hashlib
import os
import random
import stat
import struct

from support.filling import filling

RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT, AT_FDCWD = 1, 2, 4, -100

_libc = ctypes.CDLL(None, use_errno=True)


def rename_with(flags, source, target):
    if _libc.renameat2(AT_FDCWD, os.fsencode(source), AT_FDCWD, os.fsencode(target), flags) != 0:
        raise OSError(ctypes.get_errno(), "renameat2")


def error_of(function, *arguments, **options):
    """Give the name of the errno with which a call fails, or None if it succeeds."""
    try:
        function(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def _describe(path, times):
    status = os.lstat(path)
    facts = {"mode": oct(status.st_mode), "owner": (status.st_uid, status.st_gid)}
    facts["links"] = status.st_nlink
    facts["xattrs"] = {
        name: os.getxattr(path, name, follow_symlinks=False)
        for name in os.listxattr(path, follow_symlinks=False)
    }
    if times:
        facts["mtime"] = status.st_mtime_ns
    if stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            facts["contents"] = (status.st_size, hashlib.file_digest(file, "sha256").hexdigest())
    elif stat.S_ISLNK(status.st_mode):
        facts["target"] = os.readlink(path)
    elif not stat.S_ISDIR(status.st_mode):
        facts["device"] = status.st_rdev
    return status, facts


def differences(found, expected):
    """List where two snapshots differ, briefly."""
    return [
        (path, fact, found.get(path, {}).get(fact), expected.get(path, {}).get(fact))
        for path in sorted(found | expected)
        for fact in found.get(path, {}) | expected.get(path, {})
        if found.get(path, {}).get(fact) != expected.get(path, {}).get(fact)
    ]


def snapshot(root, times=True):
    """Map each path below the root to all that a backup would keep of it."""
    root = os.fsencode(root)
    found = {}
    first_name = {}
    pending = [b""]
    while pending:
        folder = pending.pop()
        for name in sorted(os.listdir(root + folder)):
            path = folder + b"/" + name
            status, found[path] = _describe(root + path, times)
            found[path]["same as"] = first_name.setdefault(status.st_ino, path)
            if stat.S_ISDIR(status.st_mode):
                pending.append(path)
    return found


def acl_with_reader(uid, owner_bits):
    """Give an ACL in Linux's xattr form."""
    entries = [(1, owner_bits, -1), (2, 4, uid), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def _random_name(pick, number):
    stem = pick.choice(
        [b"plain", b"a b\n\x1b", b"-rf", "\u00e9\u4e16".encode(), b"\xff", b"x" * 255]
    )
    return os.fsdecode((b"%d" % number + stem)[:255])


def _random_file(pick, path):
    with path.open("wb") as file:
        for _ in range(pick.randrange(4)):
            file.seek(pick.choice([0, 0, 1, 5000, 70_000, 600_000]), os.SEEK_CUR)
            file.write(filling(pick.choice([1, 100, 4096, 4097, 66_000]), pick))
        file.truncate(file.tell() + pick.choice([0, 0, 9000]))
    for number in range(pick.randrange(3)):
        os.setxattr(path, f"user.{number}", pick.randbytes(pick.choice([0, 20, 1700])))


def random_tree(root, seed, count):
    """Fill a folder with all that needs no root to make. Only the owners need root."""
    pick = random.Random(seed)
    folders, leaves = [root], []
    kinds = ["file", "folder", "file", "symlink", "link", "file", "special", "link"]
    for number in range(count):
        kind, path = kinds[number % len(kinds)], pick.choice(folders) / _random_name(pick, number)
        if kind == "folder":
            path.mkdir()
            os.setxattr(path, "user.folder", pick.randbytes(9))
        elif kind == "file":
            _random_file(pick, path)
        elif kind == "symlink":
            path.symlink_to(pick.choice(["..", "/etc", "nowhere", "long/" * 800]))
        elif kind == "link":
            os.link(pick.choice(leaves), path, follow_symlinks=False)
        else:
            os.mknod(path, pick.choice([stat.S_IFIFO, stat.S_IFSOCK]) | 0o644)
        (folders if kind == "folder" else leaves).append(path)
    for path in leaves + folders[:0:-1]:
        os.lchown(path, pick.choice([0, 1000, 70000]), pick.choice([0, 50]))
        if not path.is_symlink():
            sticky = pick.choice([0, stat.S_ISVTX]) * path.is_dir()
            path.chmod(pick.choice([0, 0o400, 0o555, 0o644, 0o750]) | sticky)
        times = (pick.randrange(-(10**18), 4 * 10**18) for _ in range(2))
        os.utime(path, ns=tuple(times), follow_symlinks=False)
