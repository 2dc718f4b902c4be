"""An ordinary local user who may use FUSE, whatever the mode of this machine's /dev/fuse."""

import ctypes
import os
import pickle
import re
import shutil
import stat
from pathlib import Path

from support.commands import BUILD, run

CLONE_NEWNS = 0x20000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_FORCE, MNT_DETACH = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)


def _system(function, *arguments):
    encoded = (os.fsencode(a) if isinstance(a, str | Path) else a for a in arguments)
    if getattr(_libc, function)(*encoded) != 0:
        raise OSError(ctypes.get_errno(), f"{function}{arguments}")


def fuse_mounts(pid="self"):
    """List the FUSE mount points that a process sees, without touching any of them."""
    points = []
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines():
        if re.search(rb" - fuse[. ]", line):
            point = re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), line.split(b" ")[4])
            points.append(Path(os.fsdecode(point)))
    return points


def force_unmount(folder):
    """Abort and detach every FUSE mount at or below the folder. Never blocks."""
    for point in reversed(fuse_mounts()):
        if point.is_relative_to(folder):
            _libc.umount2(os.fsencode(point), MNT_FORCE | MNT_DETACH)


def in_child(function):
    """Call function() in a forked process. Return its result, or raise what it raised."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            try:
                outcome = function(), None
            except BaseException as error:
                outcome = None, error
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result, error = pickle.load(pipe)
    os.waitpid(pid, 0)
    if error:
        raise error
    return result


class Account:
    """A uid with a `home`, in a private mount namespace that has a usable /dev/fuse.

    Its mounts are visible only in there, so reach them with call() and run(). `rtnfs` is a path to
    the command that this user can reach, wherever the checkout is.
    """

    def __init__(self, folder, uid):
        self.uid = self.gid = uid
        self.name = f"tester{uid}"
        self.home = folder / "home"
        self.rtnfs = folder / "build" / "cli" / "rtnfs"
        self._folder = folder
        for name in ("home", "build", "private"):
            (folder / name).mkdir(parents=True)
        os.chown(self.home, uid, uid)
        # Entering a namespace leaves a chroot, so the root is entered as well.
        self._namespace, self._root = self._make_namespace()

    def _make_namespace(self):
        ready, done = os.pipe(), os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                self._furnish()
                os.write(ready[1], b"y")
                os.read(done[0], 1)
            except OSError as error:
                os.write(ready[1], str(error).encode())
            finally:
                os._exit(0)
        os.close(ready[1])
        try:
            answer = os.read(ready[0], 4096)
            assert answer == b"y", f"cannot make a mount namespace: {answer}"
            return [os.open(f"/proc/{pid}/{name}", os.O_RDONLY) for name in ("ns/mnt", "root")]
        finally:
            os.write(done[1], b"y")
            os.waitpid(pid, 0)
            for fd in (ready[0], *done):
                os.close(fd)

    def _furnish(self):
        private = self._folder / "private"
        _system("unshare", CLONE_NEWNS)
        _system("mount", None, "/", None, MS_REC | MS_PRIVATE, None)
        # Copies of other tests' mounts would keep their daemons alive after unmounting.
        for point in reversed(fuse_mounts()):
            _libc.umount2(os.fsencode(point), MNT_DETACH)
        _system("mount", "tmpfs", private, "tmpfs", 0, "mode=755")
        os.mknod(private / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
        (private / "fuse").chmod(0o666)
        _system("mount", private / "fuse", "/dev/fuse", None, MS_BIND, None)
        _system("mount", BUILD, self._folder / "build", None, MS_BIND, None)
        # fusermount3 and sudo want to know the user's name.
        rows = {
            "passwd": f"{self.name}:*:{self.uid}:{self.gid}::{self.home}:/bin/sh\n",
            "group": f"{self.name}:*:{self.gid}:\n",
        }
        for name, row in rows.items():
            (private / name).write_text(Path("/etc", name).read_text() + row)
            _system("mount", private / name, f"/etc/{name}", None, MS_BIND, None)

    def command(self, *command, root=False):
        """Wrap a command line so that it runs in the namespace, as this user or as root."""
        namespace, top = (f"/proc/{os.getpid()}/fd/{fd}" for fd in (self._namespace, self._root))
        enter = ["nsenter", f"--mount={namespace}", f"--root={top}", f"--wd={top}"]
        become = ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        settle = ["env", f"--chdir={self.home}", f"HOME={self.home}", f"USER={self.name}"]
        return [*enter, *([] if root else become + settle), *command]

    def run(self, *command, root=False, **options):
        """Run a command in the namespace. The options are those of commands.run()."""
        return run(*self.command(*command, root=root), **options)

    def call(self, function, *arguments, uid=None):
        """Call a function in the namespace, as this user or as `uid`, in a forked process.

        Its result or its exception comes back pickled.
        """
        uid = self.uid if uid is None else uid

        def enter_and_call():
            _system("setns", self._namespace, CLONE_NEWNS)
            os.fchdir(self._root)
            os.chroot(".")
            os.setgroups([])
            os.setgid(uid)
            os.setuid(uid)
            return function(*arguments)

        return in_child(enter_and_call)

    def allow_sudo(self):
        """Let this user run anything through sudo, in the namespace only."""
        rules = self._folder / "sudoers"
        rules.write_text(f"Defaults !fqdn, !syslog\n{self.name} ALL=(ALL) NOPASSWD: ALL\n")
        rules.chmod(0o440)
        self.run("mount", "--bind", rules, "/etc/sudoers", root=True)

    def own_copy(self, path):
        """Copy a private file, such as a profile, into the home folder. Return the copy."""
        copy = Path(shutil.copy(path, self.home))
        os.chown(copy, self.uid, self.gid)
        return copy

    def close(self):
        self.call(force_unmount, self._folder.parent, uid=0)
        os.close(self._namespace)
        os.close(self._root)
