"""What volumes use: as the server says, and counted from docs/reference/quotas.md alone."""

import json
import os
import struct

from support.commands import rtnfs
from support.stored import BLOCK, HEADER_XATTR, place

KIB, MIB = 1 << 10, 1 << 20
SIZE_XATTR = "user.rtnfs.size"


def listing(folder, *options):
    """Map each volume's name to its item in `rtnfs server volumes`."""
    output = rtnfs("server", "volumes", folder, "--json", *options).stdout
    return {item["name"]: item for item in json.loads(output)["volumes"]}


def reported(folder, name, *options):
    item = listing(folder, *options)[name]
    return item["bytes"], item["files"]


def set_quota(volume, size):
    rtnfs("server", "quota", volume.server.dir, volume.name, size)


def _body_blocks(path):
    noted = os.getxattr(path, SIZE_XATTR) if SIZE_XATTR in os.listxattr(path) else bytes(16)
    since, from_then, before = struct.unpack(">QII", noted)
    try:
        header = os.getxattr(path, HEADER_XATTR)
    except OSError:
        return -(-os.path.getsize(path) // BLOCK) + from_then
    generation, blocks, spill = struct.unpack_from(">QQI", header, 68 + header[67])
    directory = from_then if generation >= since else before
    return (place(0, blocks - 1) + 1 if blocks else 0) + -(-spill // BLOCK) + directory


def recount(stored):
    """Give the bytes and files of the volume in this folder."""
    total, seen = 0, set()
    for folder, _, names in os.walk(stored):
        if folder.endswith("/rtnfs.ledger") or "/rtnfs.snapshots" in folder:
            continue
        total += BLOCK
        for path in (f"{folder}/{name}" for name in names if name != "rtnfs.volume"):
            inode = os.stat(path).st_ino
            total += 128 if inode in seen else BLOCK * (1 + _body_blocks(path))
            seen.add(inode)
    return total, len(seen)


def check_count(volume):
    """Require the server's count to be right, and give it."""
    counted = recount(volume.stored)
    assert reported(volume.server.dir, volume.name) == counted
    return counted
