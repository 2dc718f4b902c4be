"""What the tests of ledgers share."""

from support.commands import refusal, rtnfs
from support.published import FOLDER, INDEX, Published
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
