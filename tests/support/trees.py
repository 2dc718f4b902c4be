"""Comparing directory trees, and catching errnos."""

import errno
import hashlib
import os
import stat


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
