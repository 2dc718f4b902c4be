"""Damaging a stored volume behind the server's back, and running verify and repair on it."""

import json
import os
import random
import shutil

from support.commands import rtnfs
from support.mount import settle_spools
from support.stored import BLOCK, HEADER_XATTR

QUARANTINE = "0" * 32
DATA = random.Random(7).randbytes(300 * BLOCK + 100)
END = len(DATA) - 1
HOME = "/lost+found/alice"


def blocks(first, last):
    return first * BLOCK, (last + 1) * BLOCK - 1


def at(mount, path):
    return mount / path.lstrip("/")


def spoil(stored, place):
    stored.overwrite(place * BLOCK + 9, bytes([stored.stored(place)[9] ^ 1]))


def spoil_header(stored):
    set_header(stored, stored.header[:-1] + bytes([stored.header[-1] ^ 1]))


def set_header(stored, header):
    settle_spools()
    os.setxattr(stored.body, HEADER_XATTR, header)


def swap(one, other):
    settle_spools()
    aside = one.with_name("aside")
    one.rename(aside)
    other.rename(one)
    aside.rename(other)


def header_of(path):
    return os.getxattr(path, HEADER_XATTR) if HEADER_XATTR in os.listxattr(path) else None


class Snapshot:
    """A stored file as it is now. restore() puts it back, also after it has been deleted."""

    def __init__(self, path):
        settle_spools()
        self.path = path
        self.status = path.stat()
        self.header, self.body = header_of(path), path.read_bytes()

    def restore(self, path=None):
        settle_spools()
        path = path or self.path
        path.write_bytes(self.body)
        os.setxattr(path, HEADER_XATTR, self.header)
        os.chown(path, self.status.st_uid, self.status.st_gid)
        path.chmod(self.status.st_mode)


def delete(stored):
    settle_spools()
    (shutil.rmtree if stored.path.is_dir() else os.unlink)(stored.path)


def stored_files(folder):
    """Give the header and the bytes of every stored file below a folder, but a published ledger."""
    paths = (path for path in folder.rglob("*") if not path.name.startswith("rtnfs.ledger"))
    return {(header_of(path), path.read_bytes()) for path in paths if path.is_file()}


def report(volume, *more, code=0, user=None, access=None, state=None):
    """Run verify --json. `state` is that of a Mount whose ledger it should use.

    `code` is what the volume's final state calls for. A repair that loses anything must give 6.
    """
    arguments = ["verify", volume.share, "--json", *(access or volume.quick_access(user)), *more]
    env = {"XDG_STATE_HOME": state} if state else None
    result = rtnfs(*arguments, code=None, env=env, timeout=600)
    assert result.stdout, result.stderr
    outcome = json.loads(result.stdout)
    has_lost = any(event["lost"] or event["lost_ranges"] for event in outcome["repairs"])
    assert result.returncode == (6 if has_lost else code), result.stdout + result.stderr
    if has_lost and code == 0:
        assert outcome["error"].startswith("paths of which something was lost")
    return outcome


def ranges_of(listed):
    return [(each["first"], each["last"]) for each in listed]


def repair(volume, **options):
    """Run verify --repair, and give each event as (action, path, saved_as, ranges, losses)."""
    return [
        (e["action"], e["path"], e["saved_as"], ranges_of(e["lost_ranges"]), e["lost"])
        for e in report(volume, "--repair", **options)["repairs"]
    ]


def with_zeros(data, ranges):
    data = bytearray(data)
    for first, last in ranges:
        data[first : last + 1] = bytes(last + 1 - first)
    return bytes(data)
