"""A volume in which each person has a slot of their own, and what each can get from its disk."""

import uuid

from support.acl import BLOCK
from support.bag import Bag
from support.commands import rtnfs
from support.stored import ClearObject, stored_root


class Slots:
    """The Volume's creator is its admin, and goes by its recovery key. Others have identities."""

    def __init__(self, volume, folder):
        self.volume = volume
        self.folder = folder
        self.identities = {}
        self.volume_id = ClearObject(volume.stored).volume_id.hex()

    def key(self, verb, *arguments):
        rtnfs("key", verb, self.volume.share, *arguments, *self.volume.quick_access())

    def add(self, name):
        self.identities[name] = self.folder / f"{uuid.uuid4().hex}.identity"
        public_key = rtnfs("identity", "new", self.identities[name]).stdout.strip()
        self.key("add", name, "--recipient", public_key)

    def rotate(self):
        """Start a new epoch."""
        self.add("visitor")
        self.key("remove", "visitor")

    def access(self, user):
        if user == self.volume.user:
            return self.volume.quick_access()
        profile = self.volume.server.users[user].profile
        identity = self.identities[user]
        return ["--profile", profile, "--identity", identity, "--volume-id", self.volume_id]

    def bag(self, user):
        """Give all that the user can learn from the server's disk now."""
        if user == self.volume.user:
            bag = Bag(passphrases=[self.volume.recovery_key])
        else:
            bag = Bag(identities=[self.identities[user]])
        bag.harvest(self.volume.stored)
        return bag

    def is_logged(self, data):
        """Whether the server's redo log holds these bytes."""
        return data in (self.volume.server.dir / "journal/log").read_bytes()

    def stored(self, *names):
        found = stored_root(self.volume)
        for name in names:
            found /= name
        return found


def oldest_epoch(stored):
    return min(stored.epoch, *(key.epoch for key in stored.data_keys.values()))


def filled(text, blocks=1):
    return (text * (blocks * BLOCK // len(text) + 1))[: blocks * BLOCK]
