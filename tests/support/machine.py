"""A mount namespace that looks like a machine with rtnfs installed, to mount(8) and syslog."""

import json
import os
import socket
import stat
from contextlib import suppress

from support.account import fuse_mounts

HELPERS = ("mount.rtnfs", "mount.fuse.rtnfs", "umount.fuse.rtnfs")
DEVICES = ("fuse", "null", "tty", "random", "urandom")


class Machine:
    """An Account's namespace, with an /etc/fstab, /run, /sbin, /root and /dev/log of its own.

    `point` is a folder of the account's to mount on, in one of root's. `root_home` and
    `run_folder` are the folders behind /root and /run.
    """

    def __init__(self, account, folder):
        self.account = account
        self.point = account.home.parent / "mnt"
        self.point.mkdir()
        os.chown(self.point, account.uid, account.gid)
        self.fstab, self.root_home, self.run_folder, sbin, dev = (
            folder / name for name in ("fstab", "root", "run", "sbin", "dev")
        )
        self.fstab.touch()
        for each in (self.root_home, self.run_folder, sbin, dev):
            each.mkdir()
        for name in HELPERS:
            (sbin / name).symlink_to(account.rtnfs)
        self.syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.syslog.bind(str(folder / "log"))
        (folder / "log").chmod(0o666)

        self.root("mount", "-t", "tmpfs", "-o", "mode=755", "dev", dev)
        account.call(self._fill_dev, dev, folder / "log", uid=0)
        for source, target in [
            (self.fstab, "/etc/fstab"),
            (self.root_home, "/root"),
            (self.run_folder, "/run"),
            (sbin, "/sbin"),
            (dev, "/dev"),
        ]:
            self.root("mount", "--bind", source, target)

    @staticmethod
    def _fill_dev(dev, log):
        os.umask(0)
        for name in DEVICES:
            os.mknod(dev / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
        (dev / "log").symlink_to(log)

    def root(self, *command, **options):
        """Run a command as root, with no HOME and no XDG variable, as at boot."""
        bare = ["env", "-u", "HOME", "-u", "XDG_STATE_HOME", "-u", "XDG_CACHE_HOME"]
        return self.account.run(*bare, *command, root=True, **options)

    def user(self, *command, **options):
        return self.account.run(
            "env", "-u", "XDG_STATE_HOME", "-u", "XDG_CACHE_HOME", *command, **options
        )

    def refusal(self, *command, code):
        (line,) = self.root(*command, code=code).stderr.splitlines()
        return line

    def list_in_fstab(self, share, options):
        """Make this the one entry, on line 3."""
        self.fstab.write_text(f"# a comment\n\n{share} {self.point} rtnfs {options} 0 0\n")

    def mounts(self):
        return self.account.call(fuse_mounts, uid=0).count(self.point)

    def status(self):
        return json.loads(self.root(self.account.rtnfs, "status", self.point, "--json").stdout)

    def logged(self):
        """Take the messages that syslog has been sent."""
        messages = []
        with suppress(BlockingIOError):
            while True:
                messages.append(self.syslog.recv(65536).decode())
        return messages

    def close(self):
        self.syslog.close()
