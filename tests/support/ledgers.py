"""What the tests of ledgers share."""

import os

from support import wire
from support.commands import refusal, rtnfs
from support.published import FOLDER, INDEX, Entry, Published
from support.stored import stored_root


def ledger(verb, volume, state, *arguments, access=None, **options):
    command = ["ledger", verb, volume.share, *arguments, *(access or volume.quick_access())]
    return rtnfs(*command, env={"XDG_STATE_HOME": state}, **options)


def refused_mount(volume, state, point, *arguments, access=None, code=6):
    command = ["mount", volume.share, point, *(access or volume.quick_access()), *arguments]
    return refusal(*command, env={"XDG_STATE_HOME": state}, code=code)


def alarms(mounted):
    return [(alarm["kind"], alarm["path"]) for alarm in mounted.status()["alarms"]]


def index_path(volume):
    return volume.stored / FOLDER / INDEX


def published(volume):
    return Published(stored_root(volume).keys, volume.stored)


def strangers(count):
    return sorted(Entry(os.urandom(16), bytes(16), 1, 1, 1, 1, 0) for _ in range(count))


def sending(volume, data, key, value=b""):
    pieces = [
        wire.setxattr("rtnfs.record", data[at : at + 8000]) for at in range(0, len(data), 8000)
    ]
    return [*wire.walk(f"/rtnfs/{volume.name}"), *pieces, wire.setxattr(key, value)]
