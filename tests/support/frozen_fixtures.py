"""A copy of a frozen set for a test to open and change."""

import json
import os
import shutil
import sqlite3
import struct
import time
from contextlib import closing

import pytest

from support.commands import assert_no_report, rtnfs
from support.frozen import FIXTURES, TEAM, access, describe, describe_tree, unpack
from support.mount import Mount
from support.network import Host
from support.snapshots import HISTORY
from support.trees import differences

SCHEDULE_XATTR = "user.rtnfs.schedule"


class Thawed:
    """A copy of a frozen set in `dir`. Its ports are free, since the test has its own network."""

    def __init__(self, frozen, new_folder, cleanup):
        self._new_folder, self._cleanup = new_folder, cleanup
        self.dir = new_folder("thawed")
        self.server, self.backup, self.state = (self.dir / x for x in ("server", "backup", "state"))
        for path in frozen.iterdir():
            if path.name.endswith(".tar.gz"):
                unpack(path, self.dir)
            else:
                os.chmod(shutil.copy(path, self.dir), 0o600)
        self.manifest = json.loads((frozen / "manifest.json").read_text())
        self.env = {"XDG_STATE_HOME": self.state, "XDG_CONFIG_HOME": self.dir / "config"}

    def set_age(self, seconds):
        """Make the snapshots so old, whatever the date is, and give how far their times moved.

        They end by the server's clock, which a test cannot set. This knows only version 1 of the
        catalog, and so must come before the server starts.
        """
        shift = int(time.time()) - seconds - self.manifest["time"]
        volume = self.server / "export/past"
        with closing(sqlite3.connect(volume / HISTORY / "catalog")) as catalog, catalog:
            catalog.execute("UPDATE snapshots SET time = time + ?", [shift])
            catalog.execute("UPDATE snapshots SET ends = ends + ? WHERE ends", [shift])
            catalog.execute("UPDATE counters SET last_run = last_run + ? WHERE last_run", [shift])
        schedule = bytearray(os.getxattr(volume, SCHEDULE_XATTR))
        for offset in (0, *range(17, len(schedule), 16)):
            (moment,) = struct.unpack_from(">q", schedule, offset)
            struct.pack_into(">q", schedule, offset, moment and moment + shift)
        os.setxattr(volume, SCHEDULE_XATTR, schedule)
        return shift

    def start(self, folder):
        self._cleanup.callback(self.stop, folder)
        rtnfs("server", "start", folder)

    def stop(self, folder):
        rtnfs("server", "stop", folder)
        for log in folder.glob("log/*"):
            assert_no_report(log.read_text(errors="backslashreplace"), log)

    def access(self, user, key):
        return access(self.dir, user, key)

    def rtnfs(self, *arguments, user="alice", key="team.recovery", state=None, **options):
        env = self.env | {"XDG_STATE_HOME": state or self.state}
        return rtnfs(*arguments, *self.access(user, key), env=env, **options)

    def mount(self, share=TEAM, user="alice", key="team.recovery", state=None, **options):
        """A saved share has a user of None."""
        arguments = self.access(user, key) if user else []
        options |= {"state": state or self.state, "env": {"XDG_CONFIG_HOME": self.dir / "config"}}
        mount = Mount(self._new_folder("mount"), share, arguments, **options)
        self._cleanup.callback(mount.close)
        mount.start()
        return mount

    def compare(self, root, volume):
        assert not differences(describe(root), self.manifest[volume])

    def compare_tree(self, tree, name):
        assert not differences(describe_tree(tree), self.manifest[name])


@pytest.fixture
def thawed(frozen, new_folder, cleanup):
    """A test names its sets by the parameter `frozen`."""
    cleanup.enter_context(Host(cleanup).entered())
    return Thawed(FIXTURES / frozen, new_folder, cleanup)
