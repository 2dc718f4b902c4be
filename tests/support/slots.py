"""A volume in which each person has a slot of their own, and what each can get from its disk."""

import subprocess
import uuid

from support.acl import BLOCK, USERS, Team
from support.bag import Bag
from support.commands import RTNFS, rtnfs
from support.stored import ClearObject, stored_root
from support.waiting import wait_until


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


class KeyedTeam(Team):
    """A Team whose members each have a slot."""

    def __init__(self, slots, mount_share):
        self.slots = slots
        for user in USERS[1:]:
            slots.add(user)
        self.mount = lambda user: mount_share(slots.volume.share, slots.access(user), "actimeo=0")
        super().__init__(slots.volume, [self.mount(user) for user in USERS])
        self.bags = {user: slots.bag(user) for user in USERS}

    def stored(self, name="file"):
        return self.slots.stored(self.folder, name)

    def missed(self, user, name="file"):
        """The blocks on the disk that none of the keys the user has ever had will decrypt."""
        return self.bags[user].loot(self.volume.stored).missed[self.stored(name).body]


def kill_halfway(mount, proxy, body, *arguments):
    """Run a command that rewrites a file, and kill the daemon with some blocks done and some not.

    The proxy loses all once the first have landed. At most 12 MiB are in flight, so use more.
    """

    def written():
        return sum(key.uses for key in ClearObject(body).data_keys.values())

    before = written()
    proxy.on_sent = lambda data: data if written() == before else b""
    with subprocess.Popen([RTNFS, *arguments]) as command:
        try:
            wait_until(lambda: written() > before, 60)
        finally:
            mount.kill()
    assert command.returncode == 1
    assert written() - before < ClearObject(body).blocks
    proxy.cut()
    proxy.on_sent = None
    mount.start()


def oldest_epoch(stored):
    return min(stored.epoch, *(key.epoch for key in stored.data_keys.values()))


def filled(text, blocks=1):
    return (text * (blocks * BLOCK // len(text) + 1))[: blocks * BLOCK]
