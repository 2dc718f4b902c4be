"""The cluster that ci/ceph runs, and a mount of the tests' own through which to see into it."""

import os
import subprocess
import tempfile
from pathlib import Path

from support.account import force_unmount, fuse_mounts
from support.commands import run
from support.waiting import wait_until

# With --ceph, the FileSystem that servers use.
session = None


def is_test_cluster():
    """Tests evict clients and kill daemons, which they must not do to anybody's real cluster."""
    return Path(os.environ.get("CEPH_CONF", "/")).parent.name.startswith("rtnfs-ceph-")


def ceph(*arguments):
    """Run Ceph's own command, and give its output."""
    return run("ceph", *arguments, timeout=120).stdout


class FileSystem:
    """A CephFS, mounted at `point`. `options` are what `server init` needs to use it."""

    def __init__(self, point, name="cephfs"):
        self.point, self.name = point, name
        self.options = [] if name == "cephfs" else ["--ceph-fs", name]
        point.mkdir()
        # The kernel's caches would learn of a server's changes only a moment later.
        command = ["ceph-fuse", "-f", f"--client_fs={name}", "--fuse_disable_pagecache=true"]
        command += ["--client_try_dentry_invalidate=true", point]
        log = point.with_suffix(".log")
        with log.open("wb") as file:
            self._daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )

        def is_mounted():
            assert self._daemon.poll() is None, log.read_text()
            return point in fuse_mounts()

        wait_until(is_mounted, timeout=60, what="ceph-fuse")
        # A killed Ganesha blocks changes in the folders above its own, so workers keep apart.
        self._home = tempfile.mkdtemp(prefix="worker", dir=point)

    def new_folder(self):
        """Make an empty folder, and give its path in CephFS."""
        return f"/{Path(tempfile.mkdtemp(prefix='server', dir=self._home)).relative_to(self.point)}"

    def view(self, path):
        return self.point / path.lstrip("/")

    def evict(self, value, by="root"):
        """Throw out the clients that have this metadata, as Ceph would after a time."""
        ceph("tell", f"mds.{self.name}:0", "client", "evict", f"client_metadata.{by}={value}")

    def close(self):
        force_unmount(self.point)
        try:
            self._daemon.wait(20)
        finally:
            self._daemon.kill()
