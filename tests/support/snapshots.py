"""What the tests of snapshots share."""

import json
import os

from support.commands import rtnfs
from support.waiting import wait_until

HISTORY = "rtnfs.snapshots"


def take(mounted, name, *options):
    """Give the new snapshot's folder."""
    mounted.rtnfs("snapshot", "create", mounted, name, *options)
    return mounted / ".snapshots" / name


def listed(mounted):
    """Map each snapshot's name to its item in `rtnfs snapshot list`, the oldest first."""
    output = mounted.rtnfs("snapshot", "list", mounted, "--json").stdout
    return {item["name"]: item for item in json.loads(output)["snapshots"]}


def refused(mounted, verb, *arguments, code):
    """Give the one line with which `rtnfs snapshot` fails."""
    (line,) = mounted.rtnfs("snapshot", verb, mounted, *arguments, code=code).stderr.splitlines()
    return line


def as_root(verb, volume, *arguments, **options):
    return rtnfs("server", "snapshot", verb, volume.server.dir, volume.name, *arguments, **options)


def stored_files(volume):
    """Name what the server keeps for snapshots, apart from the catalog."""
    # Unlike rglob, os.walk passes over a folder that the server removes meanwhile.
    found = (name for _, dirs, files in os.walk(volume.stored / HISTORY) for name in dirs + files)
    return [name for name in found if not name.startswith("catalog")]


def await_room_back(volume, mounted):
    wait_until(lambda: not listed(mounted) and not stored_files(volume), 60, "the room")
    wait_until(lambda: not listed(mounted) and not mounted.status()["snapshots"]["bytes"])
