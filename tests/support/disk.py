"""A server on a disk of its own, whose power can be cut."""

import errno
import fcntl
import os
import select
import signal
import struct
import uuid

import pytest

from support.commands import run
from support.server import Server

BLOCK = 4096
SYNCS = "fsync,fdatasync,syncfs"
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


def fill(path, spare_blocks=0):
    """Take all but some blocks of the disk with a new file."""
    with open(path, "wb", buffering=0) as filler:
        for size in (1 << 18, BLOCK):
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), size)
        filler.truncate(filler.seek(0, os.SEEK_END) - spare_blocks * BLOCK)
        os.fsync(filler.fileno())


def use_up_inodes(folder):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        while True:
            os.mknod(folder / uuid.uuid4().hex)


class DiskServer(Server):
    """A running Server with the user alice, whose whole folder is on ext4 on a loop device."""

    def __init__(self, home, size="256M", inodes=None):
        self.image, self.disk = home / "image", home / "disk"
        self.disk.mkdir()
        run(
            "mkfs.ext4",
            "-q",
            "-b",
            BLOCK,
            "-m",
            "0",
            *(["-N", inodes] if inodes else []),
            self.image,
            size,
        )
        self._mount()
        try:
            super().__init__(home, "disk/server", options=())
            self.configure(lease=2)
            self.add_user("alice")
            self.start()
        except BaseException:
            run("umount", "--lazy", self.disk)
            raise
        self.sync()

    def _mount(self):
        # Or else ext4 would save, every few seconds, what a test needs the cut to lose.
        run("mount", "-o", "loop,commit=600", self.image, self.disk)

    def sync(self):
        run("sync", "--file-system", self.disk)

    def cut_power(self):
        """Lose all that is not yet on the disk, and leave the server stopped."""
        fd, pidfd = os.open(self.disk, os.O_RDONLY), os.pidfd_open(self._expected.pop("nfs"))
        try:
            # First, or it would answer with the errors of a disk that has gone.
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
            assert select.select([pidfd], [], [], 20)[0], "Ganesha does not die"
        finally:
            os.close(fd)
            os.close(pidfd)
        for daemon in [name for name, pid in self._expected.items() if pid]:
            self.kill(daemon)
        run("umount", self.disk)
        # Another test's mount namespace may keep the dead file system, and so its device.
        if run("losetup", "--associated", self.image).stdout:
            run("cp", "--sparse=always", self.image, self.home / "copy")
            (self.home / "copy").replace(self.image)
        self._mount()

    def close(self):
        try:
            super().close()
        finally:
            run("umount", "--lazy", self.disk)
